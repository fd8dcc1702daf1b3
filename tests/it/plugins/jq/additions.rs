//! The functions that Headrace adds, compared with Python's library.

use std::collections::HashSet;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{Node, agrees_with_the_oracle, case};

#[test]
fn hashes_and_urls_agree_with_python() {
    let texts = || {
        [
            json!(""),
            json!("abc"),
            json!("Müller 😀\0"),
            json!("x".repeat(1000)),
            json!(7),
            Value::Null,
        ]
    };
    let urls = [
        "https://ann:p%40ss@Shop.Example.com:8443/a/b%20c?q=caf%C3%A9+au+lait&tag=a&tag=b&empty=#top",
        "/search?q=a b&next=https://example.com/?x=1",
        "//example.com",
        "http://[2001:db8::1]:80/",
        "mailto:ann@example.com",
        "HTTP://example.com:/é",
        "http://example.com:port/",
        "",
    ];
    let cases = [
        case("md5", texts()),
        case("sha256", texts()),
        case(r#"hmac_sha256("clé")"#, texts()),
        case("frombase64 | sha256", ["/wD+", "YQ==", "", "no base64"]),
        case("fromurl", urls),
    ];
    assert_eq!(agrees_with_the_oracle(&cases), 3 * 4 + 3 + 7);
}

#[test]
fn times_with_offsets_and_zones_agree_with_python() {
    let rng = &mut Rng::with_seed(1);
    let mut times = Vec::new();
    for zone in ["Europe/Berlin", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe", "UTC"]
    {
        // Each half hour of the nights on which Berlin's clocks changed in 2024.
        let changes = [1711846800, 1729990800]
            .into_iter()
            .flat_map(|at| (-6..6).map(move |step| at + 1800 * step));
        let others: Vec<i64> = (0..40).map(|_| rng.i64(400_000_000..1_700_000_000)).collect();
        times.extend(changes.chain(others).map(|at| json!({"at": at, "zone": zone})));
    }
    let with_offsets =
        ["2024-06-03T12:00:00Z", "2024-06-03T12:00:00-07:00", "2024-01-01T00:30:00+0530"];
    let mut cases = vec![
        case(r#"strptime("%Y-%m-%dT%H:%M:%S%z")|mktime"#, with_offsets),
        case(
            "fromrfc3339 * 1000 | round",
            with_offsets.into_iter().chain(["2024-03-01T10:00:00.123+01:00", "soon"]),
        ),
    ];
    for filter in [
        "torfc3339($zone)",
        r#"strftime("%a %F %T %z %Z"; $zone)"#,
        "localtime($zone)[2:5]",
        "gmtime | mktime($zone)",
    ] {
        let unknown_zone = json!({"at": 0, "zone": "Europe/Atlantis"});
        cases.push(case(
            &format!(".zone as $zone | .at | {filter}"),
            times.iter().cloned().chain([unknown_zone]),
        ));
    }
    assert_eq!(agrees_with_the_oracle(&cases), 3 + 4 + 4 * times.len());
}

#[test]
fn big_integers_agree_with_python() {
    let rng = &mut Rng::with_seed(1);
    let mut integer = || (rng.i128(..) >> rng.u32(..120)) | 1;
    let pairs = (0..300).map(|_| format!("[{},{}]", integer(), integer())).collect();
    let filter = ". as [$a, $b] | [$a + $b, $a - $b, $a * $b, ($a | abs) % $b]";
    assert_eq!(agrees_with_the_oracle(&[(filter.to_owned(), pairs)]), 300);
}

#[test]
fn torfc3339_keeps_the_fraction_and_notices_milliseconds() {
    let outputs = Node::new("jq", json!({"filter": "torfc3339", "output": "text"})).run([
        "1700000000",
        "1700000000.123",
        "1700000000123",
    ]);
    assert_eq!(
        outputs.contents("success"),
        json!(["2023-11-14T22:13:20Z", "2023-11-14T22:13:20.123Z"])
    );
    outputs.failed(&[("invalid", "if it is milliseconds, divide by 1000")]);
}

#[test]
fn the_last_day_of_the_year_9999_is_a_time_like_any_other() {
    let filter = r#"fromrfc3339 | ., torfc3339, torfc3339("America/New_York", "Europe/Berlin"),
        strftime("%F %T %Z"; "America/New_York", "Europe/Berlin"),
        (localtime("Europe/Berlin") | mktime("Europe/Berlin"))"#;
    let outputs = Node::new("jq", json!({"filter": filter, "output": "text"}))
        .run([r#""9999-12-31T23:59:59Z""#]);
    let expected = [
        "253402300799",
        "9999-12-31T23:59:59Z",
        "9999-12-31T18:59:59-05:00",
        "9999-12-31T23:59:59Z",
        "9999-12-31 18:59:59 EST",
        "10000-01-01 00:59:59 CET",
        "253402300799",
    ];
    assert_eq!(outputs.failed(&[]).contents("success"), json!(expected));

    let outputs = Node::new("jq", json!({"filter": "fromrfc3339 | torfc3339", "output": "text"}))
        .run([r#""9999-12-31T23:59:59.999Z""#, r#""9999-12-31T23:59:59.999999Z""#]);
    assert_eq!(
        outputs.contents("success"),
        json!(["9999-12-31T23:59:59.999Z", "9999-12-31T23:59:59.99997Z"])
    );
}

#[test]
fn uuids_are_random_and_differ_from_run_to_run() {
    let filter = r#"range(50) | uuid | select(test("^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$"))"#;
    let node = Node::new("jq", json!({"filter": filter}));
    let runs = [node.run(["1"]), node.run(["1"])].map(|outputs| outputs.records("success"));
    let distinct: HashSet<_> =
        runs.iter().flatten().map(|record| record["content"].as_str()).collect();
    assert_eq!(distinct.len(), 100);
}

#[test]
fn a_binary_key_is_hashed_and_encoded_as_it_is() {
    let with = json!({"filter": "[$key | md5, @base64]", "key": "$key | ascii_upcase"});
    let outputs = Node::new("jq", with).run([json!({"content": "1", "key_base64": "/w=="})]);
    assert_eq!(
        outputs.contents("success"),
        json!([r#"["00594fd4f42ba43fc1ca0427a0576295","/w=="]"#])
    );
    assert_eq!(outputs.column("success", "/key_base64"), json!(["/w=="]));
}
