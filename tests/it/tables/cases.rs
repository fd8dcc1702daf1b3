//! Tables in `headrace test` and `headrace try`, and with them the rules of `lookup`.

use super::*;

#[test]
fn lookup_keeps_its_rules() {
    let project = Project::new();
    project.write(
        "lookup.test.yaml",
        r#"
plugin: lookup
with: {table: people, key: .id, into: person}
tables:
  people: {a: {name: Ada}, "7": "[7]", '{"x":1,"y":2}': "true", raw: not json}
cases:
  - name: keys are compared as text, with members sorted
    input: ['{"id":"a","person":0}', '{"id":7}', '{"id":{"y":2,"x":1}}', '{"id": "b"}', {content: null, key: a}]
    expect:
      output:
        success:
          - '{"id":"a","person":{"name":"Ada"}}'
          - '{"id":7,"person":[7]}'
          - '{"id":{"y":2,"x":1},"person":true}'
          - {content: null, key: a}
        unmatched: ['{"id": "b"}']
  - name: bad input fails alone
    input: ['{}', '[1]', '{"id":"raw"}', '{"id":7}']
    expect:
      output:
        success: ['{"id":7,"person":[7]}']
        failure:
          - error: {kind: invalid, message: "`key: .id` is null or missing"}
          - error: {kind: invalid, message: not a JSON object}
          - error: {kind: invalid, message: "the row in `people` is not JSON"}
  - name: a member keeps its place, and the rest is written compactly
    input: ['{"person":{"old":1},"id":7}', '{ "person": 1, "id": 7, "n": 1.50 }', '{ "id" : 7 }']
    expect:
      output:
        success: ['{"person":[7],"id":7}', '{"person":[7],"id":7,"n":1.50}', '{"id":7,"person":[7]}']
  - name: a miss that is tried again keeps later records with its key behind it
    with: {missing: retry}
    settings: {attempts: 2, penalty: 1m}
    input: ['{"id":7}', {key: k, content: '{"id":"b"}'}, {key: k, content: '{"id":7,"n":2}'}, '{"id":7,"n":3}']
    expect:
      output:
        success: ['{"id":7,"person":[7]}', '{"id":7,"n":3,"person":[7]}', {content: '{"id":7,"n":2,"person":[7]}', after: 1m}]
        unmatched: [{content: '{"id":"b"}', after: 1m}]
  - name: a row can be text, and the key the record's own
    with: {row: text, key: $key}
    input: [{key: raw, content: "{}"}]
    expect: {output: {success: ['{"person":"not json"}']}}
  - name: keep goes on with null
    with: {missing: keep}
    tables: {people: {}}
    input: ['{"id":"a"}']
    expect: {output: {success: ['{"id":"a","person":null}']}}
  - name: retry gives up at the node's last attempt
    with: {missing: retry}
    settings: {attempts: 5, penalty: 1m}
    input: ['{"id":"b"}']
    expect: {output: {unmatched: [{content: '{"id":"b"}', after: 4m}]}}
"#,
    );
    project.headrace(&["test", "lookup.test.yaml"]).succeeds();
}

#[test]
fn a_flow_s_case_has_rows_and_changes_them_in_the_order_of_its_input() {
    let mut directory = Directory::of_file();
    directory.before_table("shape", json!({"plugin": "jq", "with": {"filter": "{id, n: 2}"}}));
    let case = r#"
flow: flow.yaml
cases:
  - name: rows change between lookups
    tables: {people: {a: {n: 1}}}
    input:
      - '{"id":"a"}'
      - {source: log, json: {id: a}}
      - {source: log, json: {}}
      - '{"id":"a"}'
      - {source: log, key: a, content: null}
      - '{"id":"a"}'
    expect:
      output:
        out:
          - json: {id: a, row: {n: 1}}
          - json: {id: a, row: {id: a, n: 2}}
          - json: {id: a, row: null}
        failure: [{error: {message: "`key: .id`"}}]
"#;
    let test = |case: &str| directory.save().write("t.yaml", case).headrace(&["test", "t.yaml"]);
    test(case).succeeds();
    test(&case.replace("{people:", "{peeple:")).exits(2).says("did you mean `people`?");
}

#[test]
fn try_takes_rows_from_a_file() {
    let project = Project::new();
    project.write("people.json", r#"{"a": {"name": "Ada"}}"#);
    let with = ["--with", "table=people", "--with", "key=.id", "--with", "into=person"];
    let arguments = [&["try", "lookup", "--table", "people=people.json"][..], &with];
    let mut trial = project.spawn(&arguments.concat());
    trial.send("{\"id\":\"a\"}\n");
    let printed = trial.finish().succeeds().stdout;
    assert_eq!(printed, "{\"id\":\"a\",\"person\":{\"name\":\"Ada\"}}\n");
}
