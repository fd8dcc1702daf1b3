//! Seeded random filters on random and damaged JSON: the fast path must give what jaq gives.

use fastrand::Rng;

use super::texts;
use crate::{Document, Filter, Format, full};

const SEEDS: u64 = 800;
const RECORDS: usize = 50;

const NAMES: &[&str] =
    &[r#""a""#, r#""b""#, r#""c""#, r#""é""#, r#""""#, r#""a\"b""#, r#""\u0061""#];
#[rustfmt::skip]
const NUMBERS: &[&str] = &[
    "0", "-0", "1", "-1", "2", "1.0", "1.50", "-0.0", "1e0", "1E+2", "100", "1e400", "1e-400", "2147483648",
    "9007199254740992", "9007199254740993", "9007199254740992.0", "-9223372036854775808", "9223372036854775808",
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
                &["empty", "not", "tostring", "$input", "tombstone", "007", "{a, b}", "{$input}"],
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
    match rng.u8(..18) {
        0..3 => format!("({a} {} {b})", pick(rng, &["==", "!=", "<", "<=", ">", ">="])),
        3..8 => format!("({a} {} {b})", pick(rng, &["|", "|", ",", "//", "and", "or", "+"])),
        8 | 9 => {
            format!("{}({a})", pick(rng, &["select", "select", "map", "startswith", "endswith"]))
        }
        10 => {
            format!("if {a} then {b} {} end", pick(rng, &["", "else 1", "elif .a then 2 else ."]))
        }
        11 => format!("[{a}, {b}]"),
        12 | 13 => format!("{{{first}: ({a}), {second}: ({b}), c}}"),
        14 => format!(r#""<\({a})\n\({b})""#),
        15 => format!("(.[{first}] = {a})"),
        16 => format!("({a} | has({first}), del(.[{first}], .[{second}]))"),
        _ => format!("(try {c})"),
    }
}

/// Whether the text is JSON, by an independent parser. It does not look at the range of numbers or inside escapes.
fn is_json(text: &[u8]) -> bool {
    str::from_utf8(text)
        .is_ok_and(|text| serde_json::from_str::<&serde_json::value::RawValue>(text).is_ok())
}

#[test]
fn the_fast_path_equals_jaq() {
    let (mut fast, mut left_to_jaq, mut malformed) = (0, 0, 0);
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let code = filter(rng, 1 + seed as u32 % 3);
        let filter =
            Filter::new(&code).unwrap_or_else(|error| panic!("seed {seed}: {code}: {error}"));
        let mut document = Document::new([&filter]);
        for _ in 0..RECORDS {
            let mut text = record(rng).into_bytes();
            if rng.u8(..4) == 0 {
                damage(rng, &mut text);
            }
            let case = format!("seed {seed}: {code} on {}", text.escape_ascii());

            // jaq reads more than JSON, such as comments, so both parsers must agree that a text is good.
            let parsed = jaq_json::read::parse_single(&text).ok().filter(|_| is_json(&text));
            let loaded = document.load_content(Some(&text), Format::Json);
            assert_eq!(loaded.is_ok(), parsed.is_some(), "{case}");
            let (Ok(input), Some(parsed)) = (loaded, parsed) else {
                malformed += 1;
                continue;
            };
            let mut rewritten = Vec::new();
            full::write(&parsed, 0, &mut rewritten).unwrap();
            assert_eq!(texts(&document, &[input])[0].as_bytes(), rewritten, "{case}");

            let (mut ours, mut jaqs) = (Vec::new(), Vec::new());
            if filter
                .plan
                .as_ref()
                .and_then(|plan| document.evaluate(plan, input, &mut ours))
                .is_none()
            {
                left_to_jaq += 1;
                continue;
            }
            let outcome = filter.program.run(&mut document, &filter.variables, input, &mut jaqs);
            assert_eq!(
                Ok(texts(&document, &ours)),
                outcome.map(|()| texts(&document, &jaqs)),
                "{case}"
            );
            fast += 1;
        }
    }
    assert!(
        fast > 12_000 && left_to_jaq > 3000 && malformed > 5000,
        "{fast} {left_to_jaq} {malformed}"
    );
}
