//! Seeded random filters on random inputs. `JQ_SEEDS=20000` runs more of them.

use fastrand::Rng;
use serde_json::json;

use super::{Case, agrees_with_the_oracle, case};

#[rustfmt::skip]
const SCALARS: &[&str] = &[
    "null", "true", "false", "0", "1", "2", "3", "-1", "1.0", "1.50", "-2.5", "0.1", "1e2", "1E-7", "-0", "12",
    r#""""#, r#""a""#, r#""ab""#, r#""a,b, c""#, r#""12""#, r#""1 250""#, r#"" 1.5""#, r#""Müller São""#, r#""é😀\n""#,
    r#""YQ==""#, r#""[1,{\"a\":2}]""#, r#""2024-03-01T10:00:00Z""#, r#""a\u0000\u007f""#,
];
#[rustfmt::skip]
const FUNCTIONS: &[&str] = &[
    ".", ".", ".a", ".a", ".b", ".b", ".c", ".c", ".[]", ".[]?", ".a?", ".a.b", ".[0]", ".[-1]?", ".[1:]", "..", "$x", "length",
    "keys", "add", "tostring", "tojson", "fromjson", "tonumber", "type", "not", "empty", "error", "floor", "round",
    "sqrt", "abs", "-.", "sort", "unique", "reverse", "flatten", "flatten(1)", "min", "max", "to_entries", "from_entries",
    "paths", "tostream", "any", "all", "first", "last", "ascii_upcase", "explode", "trim", "utf8bytelength", "transpose",
    "@csv", "@tsv", "@sh", "@uri", "@html", "@base64", "@base64d", "todate", "fromdate", "gmtime", "numbers", "strings",
    "infinite", "nan", "toboolean",
];
#[rustfmt::skip]
const WITH_ARGUMENT: &[&str] = &[
    "select", "select", "map", "map", "map_values", "with_entries", "sort_by", "group_by", "unique_by", "max_by", "del", "path",
    "pick", "walk", "first", "last", "isempty", "any", "has", "contains", "index", "join", "join", "split", "ltrimstr",
    "startswith", "test", "getpath", "IN", "INDEX", "add", "flatten",
];
#[rustfmt::skip]
const OPERATORS: &[&str] = &[
    "|", "|", "|", "|", ",", "//", "+", "+", "-", "*", "/", "%", "==", "<", ">=", "and", "or", "=", "|=", "+=", "//=",
];

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn seeded(usual: u64, make: fn(&mut Rng) -> Case) -> Vec<Case> {
    let seeds = std::env::var("JQ_SEEDS").map_or(usual, |seeds| seeds.parse().unwrap());
    (0..seeds).map(|seed| make(&mut Rng::with_seed(seed))).collect()
}

fn value(rng: &mut Rng, depth: u32) -> String {
    let list = |rng: &mut Rng, item: &dyn Fn(&mut Rng) -> String| {
        (0..rng.usize(..4)).map(|_| item(rng)).collect::<Vec<_>>().join(", ")
    };
    let member = |rng: &mut Rng| {
        format!(
            r#""{}": {}"#,
            pick(rng, &["a", "b", "c", "key", "value", r"\u0061"]),
            value(rng, depth - 1)
        )
    };
    match rng.u32(..=2 * depth) {
        0 => pick(rng, SCALARS).to_owned(),
        1 | 3 => format!("[{}]", list(rng, &|rng| value(rng, depth - 1))),
        2 => format!("{{{}}}", list(rng, &member)),
        _ => {
            format!(r#"{{"a": {}, "b": {}, "c": {}}}"#, value(rng, 1), value(rng, 1), value(rng, 0))
        }
    }
}

fn filter(rng: &mut Rng, depth: u32) -> String {
    if depth == 0 {
        let choices = if rng.u8(..4) == 0 { SCALARS } else { FUNCTIONS };
        return pick(rng, choices).to_owned();
    }
    let [a, b, c] = [(); 3].map(|()| {
        let depth = rng.u32(..depth);
        filter(rng, depth)
    });
    match rng.u8(..20) {
        0..7 => format!("({a} {} {b})", pick(rng, OPERATORS)),
        7..11 => format!("{}({a})", pick(rng, WITH_ARGUMENT)),
        11 => format!("if {a} then {b} else {c} end"),
        12 => format!("[({a})?, {b}]"),
        13 => format!("{{a: ({a}), b: ({b})}}"),
        14 => format!(r#""\({a})-\({b})""#),
        15 => format!("(try {a} catch {b})"),
        16 => format!("reduce ({a}) as $x ({b}; {c})"),
        17 => format!("[foreach ({a}) as $x ({b}; {c})]"),
        18 => format!("({a} as [$x] ?// {{a: $x}} ?// $x | {b})"),
        _ => format!("[limit(2; {a})]"),
    }
}

#[test]
fn random_filters_give_what_jq_gives() {
    let cases = seeded(400, |rng| {
        let depth = rng.u32(1..4);
        let filter = filter(rng, depth);
        // Only a filter that reads the variable binds it, so that the others can take the fast path.
        let binding = if filter.contains("$x") { "2 as $x | " } else { "" };
        (format!("{binding}{filter}"), (0..25).map(|_| value(rng, 2)).collect())
    });
    assert!(agrees_with_the_oracle(&cases) > 6 * cases.len());
}

/// Headrace has rewritten these functions to take linear time.
#[test]
fn regular_expressions_give_what_jq_gives() {
    let cases = seeded(100, |rng| {
        #[rustfmt::skip]
        let atoms = [
            "a", "é", r"\w", r"\W", r"\s*", ".", "", "^", "$", "b?", "(?<x>a|é)", "(?<y>b)?", "(a*)", "(?=b)", "(?<=(é))", "É+",
        ];
        let pattern = json!((0..rng.usize(1..4)).map(|_| pick(rng, &atoms)).collect::<String>());
        let flags = pick(rng, &["null", r#""g""#, r#""gi""#, r#""n""#, r#""xs""#]);
        let insert = pick(
            rng,
            &[r#""-""#, r#""[\(.x)]""#, ".y", "empty", r#"("1", "2")"#, "(.x // empty), .y", "1"],
        );
        let calls = ["match", "capture", "scan", "splits", "test"]
            .map(|name| format!("{name}({pattern}; {flags})"));
        let edits = ["sub", "gsub"].map(|name| format!("{name}({pattern}; {insert}; {flags})"));
        let all: Vec<_> =
            calls.iter().chain(&edits).map(|call| format!("[try {call} catch false]")).collect();
        let text = |rng: &mut Rng| {
            (0..rng.usize(..7)).map(|_| pick(rng, &["a", "b", "é", " ", "😀"])).collect::<String>()
        };
        case(&all.join(", "), (0..15).map(|_| text(rng)))
    });
    assert_eq!(agrees_with_the_oracle(&cases), 15 * cases.len());
}

/// jq leaves these to the C library, so Headrace has its own.
#[test]
fn times_are_written_and_read_as_jq_does_on_linux() {
    let rng = &mut Rng::with_seed(1);
    let time = |rng: &mut Rng| match rng.u8(..4) {
        0 => rng.i64(-70_000_000_000..2_000_000_000_000),
        // The days around a new year, where the numbers of weeks are delicate.
        1 => rng.i64(0..60) * 31_556_952 + rng.i64(-400_000..400_000),
        _ => rng.i64(0..2_000_000_000),
    };
    let letters = "aAbBcCdDeFgGhHIjklmMnpPrRsStTuUVwWxXyYfQ%";
    let conversions = letters.chars().flat_map(|letter| {
        ["", "-", "_", "0", "^", "#", "6", "_4", "-4", "012", "E", "O"]
            .map(|flags| format!("<%{flags}{letter}>"))
    });
    let formats: Vec<_> = conversions.chain(["%z".into(), "".into()]).collect();
    let written =
        formats.iter().flat_map(|format| [format; 3]).map(|format| json!([time(rng), format]));
    let write = case(".[1] as $format | .[0] | strftime($format), strflocaltime($format)", written);

    #[rustfmt::skip]
    let parts = [
        "%Y", "%y", "%C%y", "%m", "%b", "%B", "%d", "%e", "%-d", "%j", "%a", "%A", "%H", "%I %p", "%M", "%S", "%T", "%F", "%D",
        "%c", "%r", "%Y %U %w", "%Y %W %u", "%G %V", "%Z", "%%", "%Ed", "%OY",
    ];
    let read = (0..1500).map(|_| {
        let separator = pick(rng, &[" ", " ", "-", ""]);
        let format =
            (0..rng.usize(1..4)).map(|_| pick(rng, &parts)).collect::<Vec<_>>().join(separator);
        let change = pick(rng, &["none", "none", "lower", "cut", "extra"]);
        // Cutting 2000 gives the year 0, in whose January and February glibc's weekdays are wrong.
        let at = rng.i64(0..2_000_000_000);
        let at = if (946_684_800..978_307_200).contains(&at) { at + 366 * 86_400 } else { at };
        json!({"at": at, "format": format, "change": change})
    });
    let read = case(
        r#". as {$format, $change} | .at | strftime($format)
           | {none: ., lower: ascii_downcase, cut: .[1:], extra: (. + " x")}[$change] | strptime($format)"#,
        read,
    );
    let seconds = case(r#"strptime("%s") | todate"#, ["0", "1700000000", "x"]);
    assert!(agrees_with_the_oracle(&[write, read, seconds]) > 2500);
}

/// The last digits may differ, as they do between jq's own builds.
#[test]
fn math_functions_agree_with_jq_to_twelve_digits() {
    let functions = "acos asin atan cbrt ceil cos cosh exp exp10 exp2 expm1 fabs floor gamma lgamma log log10 log1p \
                     log2 logb nearbyint rint round significand sin sinh sqrt tan tanh tgamma trunc pow(.;1.5) \
                     atan2(.;2) fmod(.;2) drem(.;2) ldexp(.;3) scalb(.;3) fma(.;2;1) frexp[0] modf[0]";
    let calls = functions.split(' ').collect::<Vec<_>>().join(", ");
    let filter =
        format!("[{calls}] | map(if isnormal then frexp | [(.[0] * 1e12 | round), .[1]] end)");
    assert_eq!(agrees_with_the_oracle(&[case(&filter, [0.0, 0.3, -0.7, 1.0, 2.5, 8.0, 100.0])]), 7);
}
