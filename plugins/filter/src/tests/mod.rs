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
fn everyday_filters_never_reach_jaq() {
    let order = br#"{"id": 7, "user": {"id": "u\u00e9"}, "amount": 12.50, "tags": ["a", "b"], "status": "paid"}"#;
    for code in [
        ".id",
        "[.user.id, .tags[0]]",
        "{id, user: .user.id, amount}",
        r#"select(.amount > 10 and .status != "void") | {id, note: "\(.id)-\(.status)"}"#,
        r#"if has("coupon") then .coupon else .missing // "none" end"#,
        r#".tags[] | select(startswith("a") | not)"#,
        r#"del(.user, .tags) | .seen = true | . + {v: 2}"#,
        "if .amount < -1.5 then tombstone end",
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
    let numbers = "[9007199254740993,-123456789012345678901234567890,0.10,1234567890.12345678901234567890,1E400]";
    gives(".", numbers, numbers);
    gives("reverse | reverse", numbers, numbers);
    gives(
        ".[0] + 2, .[0] * 1000, .[0] == 9007199254740992",
        numbers,
        "9007199254740995 9007199254740993000 false",
    );
}

#[test]
fn outputs_are_json_as_jq_writes_it() {
    gives("6 / 2, 1 / 4, nan, -infinite", "null", "3 0.25 null -1.7976931348623157e308");
    gives(".[] | tonumber", r#"["+1.5", "01.5", "007"]"#, "1.5 1.5 7");
    gives(
        ".",
        r#" { "a" : "\u00e9\/\u007f\ud83d\ude00" , "a" : [ "\u000a" ] } "#,
        r#"{"a":["\n"]}"#,
    );
    gives(".", r#""\u00e9\/\u007f\ud83d\ude00""#, r#""é/\u007f😀""#);
    gives("@base64d", r#""/w==""#, "\"\u{fffd}\"");
    assert_eq!(run("{(1): 2}", "null").unwrap_err(), "an object's key must be a string, not 1");
}

#[test]
fn the_prelude_behaves_as_jq_does() {
    let json = r#"{"a":1,"b":{"x":1,"y":2,"z":3},"c":[1,2,3],"d":4}"#;
    gives("del(.a, .b.x, .c[0], .c[2], .no.such)", json, r#"{"b":{"y":2,"z":3},"c":[2],"d":4}"#);
    gives(".c | del(.[] | select(. > 1)), del(.[1:])", json, "[1] [1]");
    gives(".c | del(.[-1], .[-2]), del(.[-1], .[2])", json, "[1] [1,2]");
    gives(".c | del(.[-9]), del(.[3], .[0])", json, "[1,2,3] [2,3]");
    gives(
        r#"join("-"), ([] | join("-")), (.[0] | IN(1, 2))"#,
        r#"[1,null,"x"]"#,
        r#""1--x" "" true"#,
    );
    gives("@csv, @tsv", r#"[1,null,"a\"\tb"]"#, r#""1,,\"a\"\"\tb\"" "1\t\ta\"\\tb""#);
    gives("1, (. as $x | tombstone)", "null", "1 tombstone");
    assert_eq!(run("[tombstone]", "null").unwrap_err(), "`tombstone` cannot be part of a value");
}

#[test]
fn errors_name_the_cause_and_the_place() {
    let error = |code, json: &str| run(code, json).unwrap_err();
    assert_eq!(error(".a | lenght", "1"), "undefined filter `lenght` at character 6");
    assert_eq!(
        error(".a |\n  {b c}", "1"),
        "expected comma or right brace in line 2, at character 6"
    );
    assert_eq!(error("[.a", "1"), "expected closing bracket at the end");
    assert_eq!(
        error(".", r#"{"a":1,}"#),
        "the record is not JSON: expected a name in quotes at byte 7"
    );
    assert_eq!(error(".", r#"{"a":"#), "the record is not JSON: the text ends early at byte 5");
    assert_eq!(error(".a", "1"), r#"cannot index 1 with "a""#);
    assert_eq!(error(r#"error("no")"#, "1"), "no");
    assert!(error(".a", &format!("[{}1]", "1,".repeat(9999))).len() < 500);
}

#[test]
fn nesting_is_limited() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    gives("length", &nested(256), "1");
    assert!(run(".", nested(100_000)).unwrap_err().contains("nest more than 256 deep"));
    assert!(run("[., length]", nested(256)).unwrap_err().contains("nests more than 256 deep"));
}
