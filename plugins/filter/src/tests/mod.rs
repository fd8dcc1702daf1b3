//! What filters give, whichever path runs them.

mod differential;

use crate::{Document, Filter, Format, Value};

/// Each output's JSON, or the error's message.
type Outcome = Result<Vec<String>, String>;

fn texts(document: &Document, values: &[Value]) -> Vec<String> {
    let text = |&value| {
        let mut json = Vec::new();
        document.write(value, Format::Json, &mut json);
        if value == Value::TOMBSTONE {
            "tombstone".to_owned()
        } else {
            String::from_utf8(json).unwrap()
        }
    };
    values.iter().map(text).collect()
}

fn run(code: &str, json: impl AsRef<[u8]>) -> Outcome {
    let filter = Filter::new(code)?;
    let (mut document, mut outputs) = (Document::new([&filter]), Vec::new());
    let input = document.load_content(Some(json.as_ref()), Format::Json);
    input
        .and_then(|input| filter.run(&mut document, input, &mut outputs))
        .map_err(|error| error.to_string())?;
    Ok(texts(&document, &outputs))
}

#[track_caller]
fn gives(code: &str, json: &str, expected: &str) {
    assert_eq!(run(code, json).unwrap().join(" "), expected, "{code}");
}

#[test]
fn everyday_filters_stay_on_the_fast_path() {
    let order = br#"{"id": 7, "user": {"id": "u\u00e9"}, "amount": 12.50, "tags": ["a", "b"], "status": "paid"}"#;
    for code in [
        ".id",
        "[.user.id, .tags[0]]",
        "{id, user: .user.id, amount}",
        r#"select(.amount > 10 and .status != "void") | {id, note: "\(.id)-\(.status)"}"#,
        r#"if has("coupon") then .coupon else .missing // "none" end"#,
        r#".tags[] | select(startswith("a") | not)"#,
        r#"del(.user, .tags) | .seen = true | . + {v: 2}"#,
        "if .amount < -1.5 then tombstone elif .id == 7 then try .a.b catch null else . end",
        "select(.id % 7 == 0) | {cents: (.amount * 100 | floor), each: (.amount - 1) / (.tags | length)}",
        "# The first tag.\n{\"tag\": .\"tags\" | .[0]?, $input}",
    ] {
        let filter = Filter::new(code).unwrap();
        let mut document = Document::new([&filter]);
        let input = document.load_content(Some(order), Format::Json).unwrap();
        assert!(
            filter.plan.and_then(|plan| document.evaluate(&plan, input, &mut Vec::new())).is_some(),
            "{code}"
        );
    }
}

#[test]
fn numbers_keep_every_digit() {
    let numbers = "[9007199254740993,-123456789012345678901234567890,0.10,1234567890.12345678901234567890,1E+400]";
    gives(".", numbers, numbers);
    gives("reverse | reverse", numbers, numbers);
    gives(".[0] == 9007199254740992", numbers, "false");
}

#[test]
fn big_integers_are_exact() {
    let id = "9007199254740993";
    gives(
        ". + 2, . - 1, . * 1000, . % 10, -., . - ., floor, round",
        id,
        &format!("9007199254740995 9007199254740992 9007199254740993000 3 -{id} 0 {id} {id}"),
    );
    gives("[., 1, 1] | add", id, "9007199254740995");
    gives("{a: .} | .a += 2 | .a | tostring", id, r#""9007199254740995""#);
    gives(
        "4294967297 * 4294967297, (3 + 4) * 1000000000000000001",
        "null",
        "18446744082299486209 7000000000000000007",
    );
    gives("reduce range(1; 26) as $n (1; . * $n)", "null", "15511210043330985984000000");
    // A number that is not written as an integer, or that has been rounded, makes the result a double.
    gives(
        ". * 1.0, . / 1, 1e17 + 1, pow(2; 60) + 1",
        id,
        "9007199254740992 9007199254740992 1e+17 1152921504606847000",
    );
}

#[test]
fn bytes_that_are_not_utf8_pass_through_the_jq_library() {
    let exact = |code: &str, content: &[u8]| {
        let filter = Filter::new(code).unwrap();
        let mut document = Document::new([&filter]);
        let input = document.load_content(Some(content), Format::Text).unwrap();
        let output = filter.at_most_one(&mut document, input).unwrap().unwrap();
        document.to_text(output).unwrap().into_owned()
    };
    // The last four bytes are one of the characters that stand for such bytes inside jq.
    let binary = b"A\xff\0\xc3\xa9\xc3\xf4\x8f\xbf\xbf";
    assert_eq!(exact("ascii_downcase", binary), [b"a", &binary[1..]].concat());
    assert_eq!(exact("@base64", binary), b"Qf8Aw6nD9I+/vw==");
    assert_eq!(exact("@base64 | frombase64", binary), binary);
    assert_eq!(exact("@uri", b"\xff\xfe"), b"%FF%FE");
    assert_eq!(exact("utf8bytelength", binary), b"10");
    assert_eq!(exact("md5", b"\xff"), b"00594fd4f42ba43fc1ca0427a0576295");
    assert_eq!(exact("ascii_downcase", "\u{10ffff}".as_bytes()), "\u{10ffff}".as_bytes());
}

#[test]
fn a_character_that_stands_for_a_byte_survives_beside_a_binary_value() {
    let filter = Filter::new("[.text, .binary] | add").unwrap();
    let mut document = Document::new([&filter]);
    let content =
        document.load_content(Some(br#"{"text": "\udbff\udfff"}"#), Format::Json).unwrap();
    let binary = document.add(b"\xff", Format::Text).unwrap();
    let input = document.with_member(content, "binary", binary).unwrap();
    let output = filter.at_most_one(&mut document, input).unwrap().unwrap();
    assert_eq!(*document.to_text(output).unwrap(), *b"\xf4\x8f\xbf\xbf\xff");
}

#[test]
fn a_tombstone_is_only_ever_a_whole_output() {
    gives("1, (. as $x | tombstone)", "null", "1 tombstone");
    gives(". as $x | $x", r#""tombstone""#, r#""tombstone""#);
    assert_eq!(run("[tombstone]", "null").unwrap_err(), "`tombstone` cannot be part of a value");
}

#[test]
fn halt_ends_the_outputs_and_halt_error_fails_the_record() {
    gives("1, halt, 2", "null", "1");
    assert_eq!(run("1, halt_error", r#""too large""#).unwrap_err(), "too large");
}

#[test]
fn errors_name_the_cause_and_the_place() {
    let error = |code, json: &str| run(code, json).unwrap_err();
    assert_eq!(error(r#""é" | lenght"#, "1"), "lenght/0 is not defined at character 7");
    assert_eq!(error("$input | lenght", "1"), "lenght/0 is not defined at character 10");
    assert_eq!(
        error("$key |\n  {b c}", "1"),
        "syntax error, unexpected IDENT, expecting '}' in line 2, at character 6"
    );
    assert_eq!(error("[inputs]", "1"), "inputs/0 is not defined at character 2");
    assert_eq!(error(r#"import "a" as a; ."#, "1"), "modules cannot be imported");
    assert_eq!(error(" ", "1"), "there is no filter");
    assert_eq!(
        error(".", r#"{"a":1,}"#),
        "the record is not JSON: expected a name in quotes at byte 7"
    );
    assert_eq!(error(".", r#"{"a":"#), "the record is not JSON: the text ends early at byte 5");
    assert_eq!(error(".a", "1"), r#"Cannot index number with string ("a")"#);
    assert_eq!(error(r#"error("no")"#, "1"), "no");
    assert!(error("error", &format!("[{}1]", "1,".repeat(9999))).len() < 500);
}

#[test]
fn nesting_is_limited() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    gives("keys", &nested(256), "[0]");
    assert!(run(".", nested(100_000)).unwrap_err().contains("nest more than 256 deep"));
    assert!(run("[., type]", nested(256)).unwrap_err().contains("nests more than 256 deep"));
}
