//! What `tap --json` prints, as the input of `try` and of `diff`.

use super::*;

#[test]
fn every_part_of_a_tapped_record_comes_back() {
    let project = flow("plugin: fault");
    project.flow(&project.read("flow.yaml").replace("path: '-'", "path: '-', format: envelope"));
    let headers = json!([{"name": "h", "value": null}, {"name": "h", "value": "a\\xff"}]);
    let records = [
        json!({"content": "a\n\\é", "key": "k", "headers": headers, "timestamp": 5, "attributes": {"a": "1"}}),
        json!({"content": null, "key": ""}),
        json!({"content": ""}),
        json!({"content_base64": "AP8=", "key_base64": "/g=="}),
        json!({"content": "text", "headers": [{"name": "h", "value_base64": "gA=="}]}),
        json!({"content": "x".repeat(40_000), "attributes": {"long": "y".repeat(20_000)}}),
    ];
    let mut host = start(&project);
    let mut tap = project.spawn(&["tap", "flow.yaml", "input", "--json", "--limit", "6"]);
    tap.wait_for_log("tapping");
    host.send(text(&records.each_ref().map(Value::to_string)));
    let tapped = tap.finish().succeeds().stdout;

    for format in [&[][..], &["--input", "envelope"]] {
        let mut trial =
            project.spawn(&[&["try", "fault", "--output", "envelope"], format].concat());
        trial.send(&tapped);
        let printed = trial.finish().succeeds().stdout;
        assert_eq!(printed.lines().count(), records.len());
        for (line, record) in printed.lines().zip(&records) {
            let mut back: Value = line.parse().unwrap();
            let is_sources = |name: &String| name.starts_with("file") || name == "path";
            back["attributes"].as_object_mut().unwrap().retain(|name, _| !is_sources(name));
            back.as_object_mut().unwrap().retain(|_, value| *value != json!({}));
            assert_eq!(back, *record);
        }
    }

    let mut lines = Vec::from_iter(tapped.lines().map(String::from));
    lines.push(json!({"flowfile": "1", "hidden": true}).to_string());
    let args = ["--with", "action=invalid", "--with", "match=é", "--json"];
    let found = report(&diff_file(&project, &lines, &args).exits(1));
    assert_eq!((counts(&found), &found["skipped"]), ([5, 0, 1], &json!(1)));
    assert!(found["notes"][0].as_str().unwrap().contains("sensitive"), "{found}");
}
