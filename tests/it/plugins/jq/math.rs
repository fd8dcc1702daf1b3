//! jq leaves math functions to the C library, so these are compared with the jq program on musl.

use std::process::Command;

use headrace_tests::{Running, cache};
use serde_json::json;

use super::Node;

const OF_ONE_NUMBER: &str = "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp10 exp2 expm1 fabs \
    floor frexp j0 j1 lgamma lgamma_r log log10 log1p log2 logb modf nearbyint rint round significand sin sinh sqrt \
    tan tanh tgamma trunc y0 y1";
const OF_TWO_NUMBERS: &str = "atan2 copysign fdim fmax fmin fmod hypot nextafter pow remainder";

#[test]
fn math_functions_give_every_digit_that_jq_on_musl_gives() {
    let rng = &mut fastrand::Rng::with_seed(1);
    let mut numbers = Vec::from_iter((-20..=200).map(|whole| whole.to_string()));
    numbers.extend((-15..=15).map(|exponent| format!("1e{exponent}")));
    numbers.extend((1..100).map(|percent| format!("0.{percent:02}")));
    numbers.extend((0..300).map(|_| format!("{}.{:02}", rng.u32(..1000), rng.u32(..100))));
    let inputs = Vec::from_iter(numbers.iter().map(|it| format!("[{it},{}]", rng.i32(-12..=36))));

    let of_one = OF_ONE_NUMBER.split(' ').map(|name| format!("{name}: (.[0] | {name})"));
    let of_two = OF_TWO_NUMBERS.split(' ').map(|name| format!("{name}: {name}(.[0]; .[1])"));
    let filter = format!("{{{}}}", Vec::from_iter(of_one.chain(of_two)).join(", "));

    let program = cache().join("jq-oracle/bin/jq-on-musl");
    assert!(program.exists(), "run scripts/setup.d/jq");
    let mut jq = Running::start(Command::new(program).args(["-c", &filter]));
    jq.send(inputs.join("\n"));
    let expected = jq.finish().succeeds().stdout;
    let outputs = Node::new("jq", json!({"filter": filter})).run(inputs.clone());
    let found = outputs.failed(&[]).records("success");
    assert_eq!((found.len(), expected.lines().count()), (inputs.len(), inputs.len()));
    for ((input, found), expected) in inputs.iter().zip(found).zip(expected.lines()) {
        assert_eq!(found["content"], expected, "on {input}");
    }
}

/// Some versions of glibc miss several of these: 2.36 gives 3.0000000000000004 for `27 | cbrt`.
#[test]
fn powers_roots_and_logarithms_of_round_numbers_are_exact() {
    let filter = r#"[
        (range(-15; 23) as $n | ("1e\($n)" | tonumber + 0) as $power
            | ($power | log10) == $n, ($n | exp10) == $power, pow(10; $n) == $power),
        (range(-50; 50) | (exp2 | log2) == ., pow(2; .) == exp2),
        (range(1000) | (. * . | sqrt) == ., (. * . * . | cbrt) == .)
    ] | indices(false)"#;
    let outputs = Node::new("jq", json!({"filter": filter})).run(["null"]);
    assert_eq!(outputs.failed(&[]).contents("success"), json!(["[]"]));
}
