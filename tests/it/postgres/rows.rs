//! What records look like.

use super::*;

/// A type, a value of it in SQL, and its JSON.
const VALUES: &[(&str, &str, &str)] = &[
    ("boolean", "true", "true"),
    ("smallint", "-32768", "-32768"),
    ("bigint", "9223372036854775807", "9223372036854775807"),
    (
        "numeric",
        "'-123456789012345678901234567890.12345678900'",
        "-123456789012345678901234567890.12345678900",
    ),
    ("numeric", "'NaN'", r#""NaN""#),
    ("real", "'-Infinity'", r#""-Infinity""#),
    ("float8", "0.1::float8 + 0.2", "0.30000000000000004"),
    ("float8", "'1e100'", "1e+100"),
    ("float8", "'-0'", "-0"),
    ("money", "12.5", r#""$12.50""#),
    ("text", r#"E'"Käse"\\\n\t\x01'"#, r#""\"Käse\"\\\n\t\u0001""#),
    ("text", "''", r#""""#),
    ("text", "NULL", "null"),
    ("char(3)", "'a'", r#""a  ""#),
    ("timestamptz", "'2026-01-31 11:00:00.5+01'", r#""2026-01-31T10:00:00.5Z""#),
    ("timestamptz", "'0044-03-15 12:00+00 BC'", r#""0044-03-15T12:00:00Z BC""#),
    ("timestamptz", "'infinity'", r#""infinity""#),
    ("timestamp", "'2026-01-02 10:00:00.000001'", r#""2026-01-02T10:00:00.000001""#),
    ("timestamp", "'-infinity'", r#""-infinity""#),
    ("date", "'2026-01-02'", r#""2026-01-02""#),
    ("time", "'24:00'", r#""24:00:00""#),
    ("timetz", "'10:00+05:30'", r#""10:00:00+05:30""#),
    ("interval", "'P1Y2M-3DT4H5.5S'", r#""P1Y2M-3DT4H5.5S""#),
    ("uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", r#""a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11""#),
    ("json", r#"'{"b": 1.10, "a": [null]}'"#, r#"{"b": 1.10, "a": [null]}"#),
    ("jsonb", r#"'{"n": 12345678901234567890}'"#, r#"{"n": 12345678901234567890}"#),
    ("jsonb", r#"'"text"'"#, r#""text""#),
    ("bytea", r"'\x00ff10af'", r#""AP8Qrw==""#),
    ("bytea", "''", r#""""#),
    ("int[]", "'{{1,NULL},{3,4}}'", "[[1,null],[3,4]]"),
    ("int[]", "'{}'", "[]"),
    ("int[]", "'[0:1]={7,8}'", r#""[0:1]={7,8}""#),
    ("text[]", r#"ARRAY['a,b', 'NULL', '', '{"\}', NULL]"#, r#"["a,b","NULL","","{\"\\}",null]"#),
    ("numeric[]", "'{1.50,NaN}'", r#"[1.50,"NaN"]"#),
    ("bytea[]", r"ARRAY['\x01'::bytea]", r#"["AQ=="]"#),
    ("timestamptz[]", "'{2026-01-31 10:00+00}'", r#"["2026-01-31T10:00:00Z"]"#),
    ("jsonb[]", r#"ARRAY['{"a": "b"}', '[1]']::jsonb[]"#, r#"[{"a": "b"},[1]]"#),
    ("jsonb[]", "'{{1},{2}}'", r#""{{1},{2}}""#),
    ("box[]", "'{(1,1),(0,0);(2,2),(0,0)}'", r#"["(1,1),(0,0)","(2,2),(0,0)"]"#),
    ("mood", "'glad'", r#""glad""#),
    ("mood[]", "'{sad,glad}'", r#"["sad","glad"]"#),
    ("positive", "7", "7"),
    ("positive[]", "'{7}'", "[7]"),
    ("pair", "(1, 'a b')", r#""(1,\"a b\")""#),
    ("int4range", "'[1,5]'", r#""[1,6)""#),
    ("tstzrange", "'[2026-01-31 11:00+01,)'", r#""[\"2026-01-31 10:00:00+00\",)""#),
    ("inet", "'192.0.2.1/24'", r#""192.0.2.1/24""#),
    ("varbit", "'101'", r#""101""#),
    ("point", "'(1,2)'", r#""(1,2)""#),
    ("tsvector", "'a b'", r#""'a' 'b'""#),
];

#[test]
fn every_type_is_the_same_from_the_copy_and_the_log_whatever_the_servers_settings() {
    let postgres = server(
        "datestyle = 'German, DMY'\ntimezone = 'Asia/Kathmandu'\nintervalstyle = sql_standard\n\
         bytea_output = escape\nextra_float_digits = -3",
    );
    postgres.sql("CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0");
    let sql = |sql: &str| postgres.sql_in("latin", &format!("SET extra_float_digits = 3; {sql}"));
    type Case<'a> = (&'a str, &'a str, &'a str);
    let each = |part: &dyn Fn(usize, &Case) -> String| {
        Vec::from_iter(VALUES.iter().enumerate().map(|(at, value)| part(at, value))).join(",")
    };
    let columns = each(&|at, (kind, ..)| format!("c{at} {kind}"));
    let values = each(&|_, (_, value, _)| value.to_string());
    sql(&format!(
        "CREATE TYPE mood AS ENUM ('sad', 'glad');
         CREATE TYPE pair AS (n int, s text);
         CREATE DOMAIN positive AS bigint CHECK (VALUE > 0);
         CREATE TABLE kinds (id int PRIMARY KEY, {columns});
         ALTER TABLE kinds REPLICA IDENTITY FULL;
         CREATE SCHEMA replica;
         CREATE TABLE replica.kinds (LIKE kinds INCLUDING ALL);
         INSERT INTO kinds VALUES (1, {values})"
    ));
    let (project, mut flow) =
        (Project::new(), replicating(&postgres.url_of("headrace", "latin"), &["kinds"]));
    flow["sinks"]["out"] = json!({"from": "changes", "file": {"path": "out.txt"}});
    let mut host = start(&project, &flow);
    host.wait_until("the copy", || project.lines("out.txt").len() == 1);
    sql(&format!("INSERT INTO kinds VALUES (2, {values})"));
    host.wait_until("the change", || project.lines("out.txt").len() == 2);

    let members = each(&|at, (.., json)| format!("\"c{at}\":{json}"));
    assert_eq!(project.lines("out.txt"), [1, 2].map(|id| format!("{{\"id\":{id},{members}}}")));
    await_slot(&mut host, &postgres);
    assert_eq!(sql(&difference("kinds", "replica.kinds")), [""; 0]);
}

#[test]
fn records_have_keys_attributes_and_the_time_of_their_commit() {
    let (postgres, project) = (server("track_commit_timestamp = on"), Project::new());
    postgres.sql(
        "CREATE TABLE pairs (z int, a varchar(9), n int, PRIMARY KEY (z, a) INCLUDE (n));
         CREATE TABLE heir () INHERITS (pairs);
         INSERT INTO pairs VALUES (1, 'x', 0); INSERT INTO heir VALUES (9, 'x', 0);
         CREATE TABLE docs (at timestamptz PRIMARY KEY, doc json); ALTER TABLE docs REPLICA IDENTITY FULL",
    );
    let mut host = start(&project, &printing(&postgres.url(), &["Pairs", "docs"]));
    host.wait_for_log(COPIED);
    postgres.sql(
        "UPDATE pairs SET n = 1; UPDATE pairs SET z = 2; DELETE FROM pairs;
         INSERT INTO docs VALUES ('2026-01-31 10:00+00', E'[1,\\n2]');
         ALTER TABLE docs RENAME at TO made; UPDATE docs SET doc = '3'",
    );
    let records = await_records(&mut host, &project, 7);
    let expected = [
        r#"copy {"a":"x","z":1} {"z":1,"a":"x","n":0}"#,
        r#"update {"a":"x","z":1} {"z":1,"a":"x","n":1}"#,
        r#"delete {"a":"x","z":1} -"#,
        r#"insert {"a":"x","z":2} {"z":2,"a":"x","n":1}"#,
        r#"delete {"a":"x","z":2} -"#,
        r#"insert 2026-01-31T10:00:00Z {"at":"2026-01-31T10:00:00Z","doc":[1, 2]}"#,
        r#"update 2026-01-31T10:00:00Z {"made":"2026-01-31T10:00:00Z","doc":3}"#,
    ];
    assert_eq!(summaries(&records), expected);

    let attribute =
        |record: usize, name: &str| records[record]["attributes"][name].as_str().unwrap();
    assert_eq!(
        [0, 1, 6].map(|it| attribute(it, "postgres.table")),
        ["public.pairs", "public.pairs", "public.docs"]
    );
    let [copied, first, last] = [0, 1, 6].map(|it| attribute(it, "postgres.lsn"));
    assert!(first == last && holds(&postgres, &format!("'{copied}'::pg_lsn < '{first}'")));
    let committed =
        "SELECT floor(extract(epoch FROM pg_xact_commit_timestamp(xmin)) * 1000) FROM docs";
    assert_eq!(postgres.sql(committed), [records[6]["timestamp"].to_string()]);
}

#[test]
fn odd_names_and_huge_values_arrive_as_they_are() {
    let (postgres, project) = (server("standard_conforming_strings = off"), Project::new());
    let table = r#""a.b"."x'""; DROP TABLE gate; --\""#;
    let columns = r#"("Key ""é""" text PRIMARY KEY, "select\" bytea)"#;
    postgres.sql(&format!(
        r#"CREATE SCHEMA "a.b"; CREATE TABLE {table} {columns}; ALTER TABLE {table} REPLICA IDENTITY FULL;
           CREATE TABLE replica.odd {columns};
           INSERT INTO {table} VALUES ('{{"a": 1}}', 'c');
           INSERT INTO {table} VALUES ('', 'a'), ('it''s', 'b'), ('kept', convert_to(repeat('0123456', 600000), 'UTF8'))"#
    ));
    let mut flow = replicating(&postgres.url(), &[table]);
    settings(&mut flow)["slot"] = json!("1_select");
    flow["sinks"]["replica"]["sql"]["table"] = json!("replica.odd");
    flow["sinks"]["replica"]["sql"]["key"] = json!(["Key \"é\""]);
    let mut host = start(&project, &flow);
    host.wait_for_log(COPIED);
    postgres.sql(&format!(r#"UPDATE {table} SET "Key ""é""" = "Key ""é""" || '!'"#));
    await_slot(&mut host, &postgres);
    host.stop().succeeds();

    // The second run reads the names back from the publication's comment.
    let mut host = start(&project, &flow);
    postgres.sql(&format!("INSERT INTO {table} VALUES ('new', NULL)"));
    await_slot(&mut host, &postgres);
    assert!(holds(&postgres, &format!("NOT EXISTS ({})", difference(table, "replica.odd"))));
    assert!(holds(&postgres, "count(*) = 5 AND to_regclass('gate') IS NOT NULL FROM replica.odd"));
}

#[test]
fn a_row_that_is_not_utf8_fails_alone() {
    let (postgres, project) = (server(""), Project::new());
    postgres.sql("CREATE DATABASE bytes ENCODING SQL_ASCII TEMPLATE template0");
    let insert = |id| format!(r"INSERT INTO t VALUES ({id}, E'\xe4'), ({id} + 1, 'ä')");
    postgres.sql_in(
        "bytes",
        &format!("CREATE TABLE t (id int PRIMARY KEY, s varchar(9)); {}", insert(1)),
    );
    let mut host = start(&project, &printing(&postgres.url_of("headrace", "bytes"), &["t"]));
    host.wait_for_log(COPIED);
    postgres.sql_in("bytes", &insert(3));
    let records = await_records(&mut host, &project, 2);
    assert_eq!(summaries(&records), [r#"copy 2 {"id":2,"s":"ä"}"#, r#"insert 4 {"id":4,"s":"ä"}"#]);
    host.wait_for_log_times("public.t: the value of `s` is not UTF-8", 2);
}
