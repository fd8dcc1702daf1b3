//! Seeded random filters on random and damaged JSON: the fast path must give what the jq library gives.

use fastrand::Rng;

use super::texts;
use crate::{Document, Filter, Format};

const SEEDS: u64 = 600;
const RECORDS: usize = 50;

const OPERATORS: &[&str] = &["+", "-", "*", "/", "%"];
const NAMES: &[&str] =
    &[r#""a""#, r#""b""#, r#""c""#, r#""é""#, r#""""#, r#""a\"b""#, r#""\u0061""#];
#[rustfmt::skip]
const NUMBERS: &[&str] = &[
    "0", "-0", "1", "-1", "2", "1.0", "1.50", "-0.0", "1e0", "1E+2", "100", "1e400", "1e-400", "2147483648",
    "9007199254740992", "9007199254740993", "9007199254740992.0", "-9223372036854775808", "9223372036854775808",
    "0.1", "0.10000000000000000001", "0.000001", "0.0000001", "0.0000000",
];
#[rustfmt::skip]
const STRINGS: &[&str] = &[
    r#""""#, r#""a""#, r#""ab""#, r#""\u0061""#, r#""é""#, r#""\u00E9""#, r#""a\/b\n""#, r#""\\\"""#, "\"\x7f\"",
    r#""\u0001\t""#, r#""a text of more than eight bytes""#, r#""exactly8\\n""#,
];

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn list(rng: &mut Rng, mut item: impl FnMut(&mut Rng) -> String) -> String {
    (0..rng.usize(..4)).map(|_| item(rng)).collect::<Vec<_>>().join(",")
}

fn scalar(rng: &mut Rng) -> String {
    let choices = [NUMBERS, STRINGS, &["null", "true", "false"]][rng.usize(..3)];
    pick(rng, choices).to_owned()
}

fn json(rng: &mut Rng, depth: u32) -> String {
    let value = match rng.u32(..2 + 3 * depth) {
        0 | 1 => scalar(rng),
        2 | 5 => format!("[{}]", list(rng, |rng| json(rng, depth - 1))),
        _ => format!("{{{}}}", list(rng, |rng| format!("{}:{}", name(rng), json(rng, depth - 1)))),
    };
    if rng.u8(..8) == 0 { format!(" {value}\r\n\t") } else { value }
}

/// Mostly an object with the names that filters ask for, or most filters would end in an error.
fn record(rng: &mut Rng) -> String {
    if rng.u8(..4) == 0 {
        return json(rng, 3);
    }
    format!(r#"{{"a":{},"b":{},"c":{}}}"#, json(rng, 2), json(rng, 1), scalar(rng))
}

/// Mostly a plain one, or few objects would be open to the fast path.
fn name(rng: &mut Rng) -> &'static str {
    let count = if rng.u8(..8) == 0 { NAMES.len() } else { 3 };
    pick(rng, &NAMES[..count])
}

fn damage(rng: &mut Rng, text: &mut Vec<u8>) {
    const BYTES: &[u8] = b"\"\\,:{}[]0123456789.eE+-#utnN \0\x1f\x7f\x80\xc3\xff";
    let (at, byte) = (rng.usize(..text.len()), BYTES[rng.usize(..BYTES.len())]);
    match rng.u8(..5) {
        0 => text.truncate(at),
        1 => _ = text.remove(at),
        2 => text.insert(at, byte),
        3 => {
            _ = text.splice(
                at..at,
                pick(rng, &[r"\ud83d", r"\ude00", r"\ud83d\ude00", r"\u+123", "NaN"]).bytes(),
            )
        }
        _ => text[at] = byte,
    }
}

fn path(rng: &mut Rng) -> String {
    let step = |rng: &mut Rng| {
        let index =
            if rng.u8(..3) == 0 { pick(rng, &["", "", "0", "1", "-1", "-5"]) } else { name(rng) };
        format!("[{index}]{}", pick(rng, &["", "?"]))
    };
    (0..rng.usize(1..3)).fold(".".to_owned(), |path, _| path + &step(rng))
}

fn filter(rng: &mut Rng, depth: u32) -> String {
    if depth == 0 {
        return match rng.u8(..10) {
            0..3 => scalar(rng),
            3 => pick(
                rng,
                &[
                    "empty",
                    "not",
                    "tostring",
                    "$input",
                    "length",
                    "floor",
                    "tombstone",
                    "007",
                    "{a, b}",
                    "{$input}",
                ],
            )
            .to_owned(),
            4..8 => pick(rng, &[".", ".a", ".b", ".c", ".c", ".a.b?"]).to_owned(),
            _ => path(rng),
        };
    }
    let [a, b, c] = [(); 3].map(|()| {
        let depth = rng.u32(..depth);
        filter(rng, depth)
    });
    let (first, second) = (name(rng), name(rng));
    // Without brackets, the two parsers must agree on which operator binds more.
    let (open, close) = if rng.bool() { ("(", ")") } else { ("", " # a comment\n") };
    match rng.u8(..18) {
        0..3 => format!("{open}{a} {} {b}{close}", pick(rng, &["==", "!=", "<", "<=", ">", ">="])),
        7 => format!("{open}{a} {} {b}{close}", pick(rng, OPERATORS)),
        3..7 => {
            format!("{open}{a} {} {b}{close}", pick(rng, &["|", "|", ",", "//", "and", "or", "+"]))
        }
        8 | 9 => {
            format!("{}({a})", pick(rng, &["select", "select", "map", "startswith", "endswith"]))
        }
        10 => {
            format!("if {a} then {b} {} end", pick(rng, &["", "else 1", "elif .a then 2 else ."]))
        }
        11 => format!("[{a}, {b}]"),
        12 | 13 => format!("{{{first}: {open}{a}{close}, {second}: ({b}), c}}"),
        14 => format!(r#""<\({a})\n\({b})""#),
        15 => format!("{open}.{first} = {a}{close}"),
        16 => format!("({a} | has({first}), del(.[{first}], .[{second}]))"),
        _ => format!("{open}try {c}{}{close}", pick(rng, &["", " catch 1"])),
    }
}

/// Whether the text is JSON, by independent parsers. The first ignores the range of numbers, and what escapes mean.
fn is_json(text: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(text) else { return false };
    let has_lone_surrogate = |error: serde_json::Error| {
        ["surrogate", "hex escape"].iter().any(|cause| error.to_string().contains(cause))
    };
    // A number that is out of range would keep the second from reaching the escapes after it.
    let in_range = text.replace("e400", "e0");
    serde_json::from_str::<&serde_json::value::RawValue>(text).is_ok()
        && !serde_json::from_str::<serde_json::Value>(&in_range).is_err_and(has_lone_surrogate)
}

#[test]
fn the_fast_path_equals_the_jq_library() {
    let (mut fast, mut left_to_jq, mut malformed) = (0, 0, 0);
    let from_json = Filter::new("fromjson").unwrap();
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let code = filter(rng, 1 + seed as u32 % 3);
        // Some operators cannot follow each other without brackets.
        let Ok(filter) = Filter::new(&code) else { continue };
        let mut document = Document::new([&filter]);
        for _ in 0..RECORDS {
            let mut text = record(rng).into_bytes();
            if rng.u8(..4) == 0 {
                damage(rng, &mut text);
            }
            let case = format!("seed {seed}: {code} on {}", text.escape_ascii());

            let loaded = document.load_content(Some(&text), Format::Json);
            assert_eq!(loaded.is_ok(), is_json(&text), "{case}");
            let Ok(input) = loaded else {
                malformed += 1;
                continue;
            };
            let as_string = document.add(&text, Format::Text).unwrap();
            let by_jq = from_json.at_most_one(&mut document, as_string).unwrap().unwrap();
            let by_us = document.tree.respell_numbers(input).unwrap();
            assert_eq!(texts(&document, &[by_us]), texts(&document, &[by_jq]), "{case}");

            if filter
                .plan
                .as_ref()
                .and_then(|plan| document.evaluate(plan, input, &mut Vec::new()))
                .is_none()
            {
                left_to_jq += 1;
                continue;
            }
            let (mut ours, mut jqs) = (Vec::new(), Vec::new());
            filter.run(&mut document, input, &mut ours).unwrap();
            let outcome = filter.program.run(&mut document, &filter.variables, input, &mut jqs);
            assert_eq!(
                Ok(texts(&document, &ours)),
                outcome.map(|()| texts(&document, &jqs)),
                "{case}"
            );
            fast += 1;
        }
    }
    assert!(
        fast > 8000 && left_to_jq > 2000 && malformed > 3000,
        "{fast} {left_to_jq} {malformed}"
    );
}

/// The scanner has a way of its own for compact members, which looks at sixteen bytes at a time and guesses lengths.
#[test]
fn names_and_values_of_every_length_are_read_as_jq_reads_them() {
    let (rng, from_json) = (&mut Rng::with_seed(1), Filter::new("fromjson").unwrap());
    let mut document = Document::new([&from_json]);
    for _ in 0..10_000 {
        let member = |rng: &mut Rng| {
            let letters = |rng: &mut Rng, most| pick(rng, &["a", "b"]).repeat(rng.usize(..most));
            let value = match rng.u8(..8) {
                0 => scalar(rng),
                1..4 => "7".repeat(rng.usize(1..20)),
                _ => format!(r#""{}""#, letters(rng, 50)),
            };
            format!(r#""{}":{value}"#, letters(rng, 20))
        };
        let members = Vec::from_iter((0..rng.usize(..12)).map(|_| member(rng)));
        let mut text = format!("{{{}}}", members.join(",")).into_bytes();
        if rng.u8(..3) == 0 {
            damage(rng, &mut text);
        }
        let loaded = document.load_content(Some(&text), Format::Json);
        assert_eq!(loaded.is_ok(), is_json(&text), "{}", text.escape_ascii());
        let Ok(input) = loaded else { continue };
        let as_string = document.add(&text, Format::Text).unwrap();
        let by_jq = from_json.at_most_one(&mut document, as_string).unwrap().unwrap();
        let by_us = document.tree.respell_numbers(input).unwrap();
        let members = |value| Vec::from_iter(document.tree.children(value));
        assert_eq!(texts(&document, &[by_us]), texts(&document, &[by_jq]));
        assert_eq!(texts(&document, &members(by_us)), texts(&document, &members(by_jq)));
    }
}

/// Up to 18 digits, with the point anywhere. Some are fractions of a power of two, which doubles hold exactly.
fn number(rng: &mut Rng) -> String {
    let length = rng.u32(1..19);
    let (sign, digits) = (pick(rng, &["", "", "-"]), rng.u64(..10u64.pow(length)));
    match rng.u8(..6) {
        0 => pick(rng, NUMBERS).to_owned(),
        1 => format!("{sign}{}", 0.5f64.powi(rng.i32(-4..12))),
        2 | 3 => format!("{sign}{digits}"),
        _ => {
            let places = rng.u32(1..=length);
            let (unit, width) = (10u64.pow(places), places as usize);
            format!("{sign}{}.{:0width$}", digits / unit, digits % unit)
        }
    }
}

#[test]
fn arithmetic_on_the_fast_path_equals_the_jq_library() {
    let mut fast = 0;
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let [first, second] = [(); 2].map(|()| pick(rng, OPERATORS));
        let last = pick(rng, &["", "", "| floor", "| tostring", "< .c", "== .a", "// 1", "-1"]);
        let code = format!(".a {first} .b {second} .c {last}");
        let filter = Filter::new(&code).unwrap();
        let mut document = Document::new([&filter]);
        for _ in 0..300 {
            let [a, b, c] = [(); 3].map(|()| number(rng));
            let text = format!(r#"{{"a":{a},"b":{b},"c":{c}}}"#);
            let input = document.load_content(Some(text.as_bytes()), Format::Json).unwrap();
            let (mut ours, mut jqs) = (Vec::new(), Vec::new());
            if document.evaluate(filter.plan.as_ref().unwrap(), input, &mut ours).is_some() {
                filter.program.run(&mut document, &[], input, &mut jqs).unwrap();
                assert_eq!(texts(&document, &ours), texts(&document, &jqs), "{code} on {text}");
                fast += 1;
            }
        }
    }
    assert!(fast > 15_000, "{fast}");
}
