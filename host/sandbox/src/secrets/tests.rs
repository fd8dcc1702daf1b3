use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::*;

fn with_property(value: Value) -> GuestSecrets {
    let mut secrets = GuestSecrets::default();
    secrets.add_property(&value);
    secrets
}

/// What is left of `text`, when the node that says it has `value` as `${X}`.
fn masked(value: &str, text: &str) -> String {
    let secrets = Secrets::default();
    secrets.add("node", "${X}", value);
    secrets.mask(Some("node"), text).into_owned()
}

#[test]
fn a_secret_property_is_masked_however_it_is_quoted() {
    let secrets = with_property(json!({"password": "p\"w d/1", "pins": [4711]}));
    let text = r#"p"w d/1 "p\"w d/1" ?p=p%22w+d%2F1 p%22w%20d%2F1 4711"#;
    assert_eq!(secrets.clean(text, 100), r#"<secret> "<secret>" ?p=<secret> <secret> <secret>"#);
}

#[test]
fn no_part_of_a_secret_survives_a_cut_an_overlap_or_a_line_break() {
    assert_eq!(with_property(json!("hunter2")).clean("is hunter2 ok", 6), "is <secret>...");
    assert_eq!(with_property(json!("a/b/c")).clean("is a%2Fb%2Fc ok", 6), "is <secret>...");
    assert_eq!(with_property(json!(["abcd", "cdef"])).clean("xabcdefx", 100), "x<secret>x");
    assert_eq!(with_property(json!("BEGIN\nMIIEvQ\nEND\n")).clean("MIIEvQ", 100), "<secret>");
}

#[test]
fn an_empty_secret_masks_nothing_and_a_cut_keeps_characters_whole() {
    assert_eq!(with_property(json!("")).clean("aüb", 2), "a...");
}

#[test]
fn a_value_is_found_in_each_spelling_that_servers_echo() {
    let value = "k3y/ü+\"&<😀 z";
    let in_query: String = url::form_urlencoded::byte_serialize(value.as_bytes()).collect();
    let twice: String = url::form_urlencoded::byte_serialize(in_query.as_bytes()).collect();
    let unquoted = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
    let in_json = unquoted(json!(value).to_string());
    for spelling in [
        value,
        &in_query,
        &in_query.to_lowercase(),
        &twice,
        &in_json,
        &unquoted(json!(in_json).to_string()),
        &value.escape_default().to_string(),
        // As Python's `quote` and `json.dumps`, Go's and PHP's JSON, and `html.escape` write it.
        "k3y/%C3%BC%2B%22%26%3C%F0%9F%98%80%20z",
        r#"k3y/\u00fc+\"&<\ud83d\ude00 z"#,
        r#"k3y\/ü+\"\u0026\u003c😀 z"#,
        "k3y&#x2F;&#252;+&quot;&amp;&lt;😀 z",
    ] {
        assert_eq!(masked(value, &format!("bad key={spelling}!")), "bad key=${X}!", "{spelling}");
    }
}

#[test]
fn a_password_is_found_in_a_basic_login_whoever_the_user_is() {
    for user in ["a", "ab", "abc"] {
        let login = STANDARD.encode(format!("{user}:correct-horse-9"));
        let left = masked("correct-horse-9", &format!("Basic {login}")).replace("${X}", "");
        assert!(left.len() <= "Basic ".len() + 10, "{left}");
    }
}

#[test]
fn the_start_of_a_value_is_masked_where_a_message_cuts_it_short() {
    let value = "sk-live-12345/67890";
    assert_eq!(masked(value, "got sk-live-123"), "got ${X}");
    assert_eq!(masked(value, "got sk-live-12345%2"), "got ${X}%2");
    assert_eq!(masked(value, "string (\"sk-live-12...) is odd"), "string (\"${X}...) is odd");
    assert_eq!(masked(value, "sk-live-keys are refused"), "sk-live-keys are refused");
}

#[test]
fn a_url_keeps_its_server_and_loses_its_secrets() {
    let url = "postgres://app:p%40ssword@db.test:5432/orders";
    assert_eq!(masked(url, url), "postgres://app:${X}@db.test:5432/orders");
    assert_eq!(masked(url, "`orders` refused p@ssword"), "`orders` refused ${X}");
    let url = "https://hooks.test/services/T01/Zx81kq0PwL?sig=a1b2&v=2";
    assert_eq!(masked(url, url), "https://hooks.test/${X}?${X}");
    assert_eq!(masked(url, "no hook Zx81kq0PwL for a1b2"), "no hook ${X} for ${X}");
    assert_eq!(masked("https://hooks.test/xKqPzRwLmT", "POST /xKqPzRwLmT"), "POST /${X}");
    let plain = "cannot reach http://127.0.0.1:8000/";
    assert_eq!(masked("http://127.0.0.1:8000", plain), plain);
}

#[test]
fn the_token_of_a_header_is_masked_without_its_scheme() {
    assert_eq!(
        masked("Bearer 9f8e7d6c", "Bearer token 9f8e7d6c is old"),
        "Bearer token ${X} is old"
    );
}

#[test]
fn a_word_or_number_is_masked_where_the_flow_has_joined_it_to_other_text() {
    assert_eq!(masked("swordfish", "no /botswordfish/send"), "no /bot${X}/send");
    assert_eq!(masked("483920175", "key483920175 is old"), "key${X} is old");
}

#[test]
fn short_values_and_ordinary_words_garble_nothing() {
    let text = "line 1 of 18080 is true of the product";
    for value in ["", "1", "of", "the", "true", "8080", "prod"] {
        assert_eq!(masked(value, text), text);
    }
    assert_eq!(masked("4711", "pin%3D4711 is wrong"), "pin%3D${X} is wrong");
}

#[test]
fn another_nodes_words_are_left_alone_and_its_tokens_are_not() {
    let secrets = Secrets::default();
    secrets.add("a", "${LEVEL}", "error");
    secrets.add("a", "${TOKEN}", "t0ken-one");
    secrets.add("a", "${TOKEN}", "t0ken-two");
    let text = "error: t0ken-one or t0ken-two";
    assert_eq!(secrets.mask(Some("b"), text), "error: ${TOKEN} or ${TOKEN}");
}

#[test]
fn a_document_keeps_its_names_and_loses_its_keys() {
    let schema =
        "{\n  \"required\": [\"address_line1\"],\n  \"key\": \"0123456789abcdef01234567\"\n}";
    let text = "\"address_line1\" is required, and 0123456789abcdef01234567 is wrong";
    assert_eq!(masked(schema, text), "\"address_line1\" is required, and ${X} is wrong");
    let key = "-----BEGIN KEY-----\nMIIEvQ+IBADA/NBgkq+hkiG9/w0BAQ\n-----END KEY-----";
    assert_eq!(masked(key, "bad MIIEvQ+IBADA/NBgkq+hkiG9/w0BAQ line"), "bad ${X} line");
    assert_eq!(masked(key, &format!("bad {}", json!(key))), "bad \"${X}\"");
}
