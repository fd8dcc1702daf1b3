//! Each input is read at once and also a byte at a time, with the same result expected.

use std::io::Cursor;

use encoding_rs::{UTF_8, WINDOWS_1252};
use headrace_core::MemoryBlobs;

use super::*;

/// Has one byte, then nothing for now, then the next byte.
struct Trickle(Cursor<Vec<u8>>, bool);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1 = !self.1;
        if self.1 { self.0.read(&mut buffer[..1]) } else { Err(io::ErrorKind::WouldBlock.into()) }
    }
}

fn options(format: Format) -> Options {
    let (csv, blobs) = (CsvOptions::default(), Arc::new(MemoryBlobs));
    Options { format, encoding: UTF_8, csv, multiline: None, max_record: Size::mib(1), blobs }
}

/// `LINE CONTENT` for each record, with `!` before one that failed, and then any error.
fn read_from(options: &Options, input: impl Read + 'static) -> Vec<String> {
    let label = Label { attributes: Vec::new(), shown: "f".into() };
    let (mut reader, mut seen) = (options.reader(Box::new(input)), Vec::new());
    loop {
        let mut gather = Gather::new(&label, Room { records: 2, bytes: 1 << 20 }, 0, Position(0));
        let status = reader.read(&mut gather);
        let arrival = gather.finish().unwrap_or_default();
        for (row, record) in arrival.batch.iter().enumerate() {
            let mark = if arrival.failed.iter().any(|(at, _)| *at == row) { "!" } else { "" };
            let content = record.content().load().unwrap().unwrap();
            let line = record.number(attribute::FILE_LINE).unwrap();
            seen.push(format!("{mark}{line} {}", String::from_utf8_lossy(&content)));
        }
        match status {
            Ok(Status::Ended) => return seen,
            Ok(_) => {}
            Err(trouble) => return [seen, vec![trouble.to_string()]].concat(),
        }
    }
}

fn at_once(options: &Options, input: impl AsRef<[u8]>) -> Vec<String> {
    read_from(options, Cursor::new(input.as_ref().to_vec()))
}

#[track_caller]
fn read_with(options: &Options, input: impl AsRef<[u8]>) -> Vec<String> {
    let records = at_once(options, &input);
    assert_eq!(read_from(options, Trickle(Cursor::new(input.as_ref().into()), false)), records);
    records
}

#[track_caller]
fn read(format: Format, input: impl AsRef<[u8]>) -> Vec<String> {
    read_with(&options(format), input)
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn lines_are_the_same_however_they_were_saved() {
    let saved = ["é\n b \n", "\u{feff}é\r\n b \r\n", "é\n b ", "é\n b \n\n \t\n"].map(Vec::from);
    for input in saved.into_iter().chain([utf16("\u{feff}é\r\n b \r\n")]) {
        assert_eq!(read(Format::Lines, input), ["1 é", "2  b "]);
    }
}

#[test]
fn legacy_bytes_fail_their_line_until_the_encoding_is_named() {
    assert_eq!(read(Format::Lines, b"a\n\xe9\nb"), ["1 a", "!2 \u{fffd}", "3 b"]);
    let named = Options { encoding: WINDOWS_1252, ..options(Format::Lines) };
    assert_eq!(read_with(&named, b"a\n\xe9\n"), ["1 a", "2 é"]);
    assert_eq!(read_with(&named, "\u{feff}é"), ["1 é"]);
    assert!(read(Format::Lines, utf16("a\nb\n"))[0].contains("`utf-16le`"));
}

#[test]
fn an_overlong_line_fails_whole_and_alone() {
    let small = Options { max_record: Size(4), ..options(Format::Lines) };
    assert_eq!(read_with(&small, "1234\r\n123456789\nz"), ["1 1234", "!2 123456789", "3 z"]);
}

fn multiline(start: &str) -> Options {
    let multiline = serde_json::from_value(serde_json::json!({"start": start})).unwrap();
    Options { multiline: Some(multiline), ..options(Format::Lines) }
}

#[test]
fn a_multiline_record_keeps_only_the_blank_lines_inside_it() {
    let text = "\n before\n\nÉ1\n a\n\n \t\n b \n\n \né2\nÉ3\n c";
    let windows = format!("\u{feff}{}\r\n\r\n", text.replace('\n', "\r\n"));
    for input in [text.into(), utf16(&windows), windows.into_bytes()] {
        let expected = ["2  before", "4 É1\n a\n\n \t\n b ", "11 é2", "12 É3\n c"];
        assert_eq!(read_with(&multiline(r"(?i)^é\d$"), input), expected);
    }
    assert_eq!(read_with(&multiline("^$"), "a\nb\n\n\nc\n"), ["1 a\nb", "5 c"]);
}

#[test]
fn a_multiline_record_that_is_too_large_or_not_text_fails_whole_and_alone() {
    let small = Options { max_record: Size(6), ..multiline("^[A-Z]") };
    let blanks = "\n".repeat(20);
    let input =
        format!("A\r\n1234\r\n{blanks}B\n12345\n\nC\n123456789\r\nx\nD123456789\nE{blanks}x\nF");
    let last = format!("!30 E{blanks}x");
    let expected =
        ["1 A\n1234", "!23 B\n12345", "!26 C\n123456789\nx", "!29 D123456789", &last, "51 F"];
    assert_eq!(read_with(&small, input), expected);
    assert_eq!(read_with(&small, b"A\n\xe9\nB"), ["!1 A\n\u{fffd}", "3 B"]);
}

#[test]
fn json_values_become_single_lines_with_nothing_else_changed() {
    let array = "[\n  {\"b\": 1.10,\n   \"a\": \"x \\\" y\"},\n  12345678901234567890123, null]\n";
    let expected = [r#"2 {"b":1.10,"a":"x \" y"}"#, "4 12345678901234567890123", "4 null"];
    assert_eq!(read(Format::Json, array), expected);
    assert_eq!(
        read(Format::Json, "{}{}\n[1, 2] 34 \"x\""),
        ["1 {}", "1 {}", "2 [1,2]", "2 34", "2 \"x\""]
    );
    assert!(read(Format::Json, " [ ] ").is_empty());
}

#[test]
fn a_malformed_json_value_fails_alone() {
    assert_eq!(
        read(Format::Json, "{\"a\":\n{}\noops\n{}\n{"),
        ["!1 {\"a\":", "2 {}", "!3 oops", "4 {}", "!5 {"]
    );
    assert_eq!(read(Format::Json, "[1,{a:\"],\"},3]"), ["1 1", "!1 {a:\"],\"}", "1 3"]);
    let pretty = "[\n {\n  a: [\n  ]\n },\n {},\n {b}\n]";
    assert_eq!(read(Format::Json, pretty), ["!2 {\n  a: [\n  ]\n },", "6 {}", "!7 {b}"]);
}

#[test]
fn a_comma_too_many_or_too_few_in_an_array_is_malformed() {
    assert_eq!(read(Format::Json, "[10,,20 30,]"), ["1 10", "!1 ,", "!1 20 30", "!1 ]"]);
    assert_eq!(read(Format::Json, "[,1]"), ["!1 ,", "1 1"]);
    assert_eq!(read(Format::Json, "[{} {},{}]"), ["1 {}", "!1 {}", "1 {}"]);
    assert_eq!(read(Format::Json, "[\n 1\n 2\n ,3 \n]"), ["2 1", "!3 2", "4 3"]);
    assert_eq!(read(Format::Json, r#"["a "b" c",1]"#), [r#"!1 "a "b" c""#, "1 1"]);
    assert_eq!(read(Format::Json, "[1,23")[..2], ["1 1", "!1 23"]);
}

#[test]
fn an_array_is_read_without_a_word_only_if_serde_json_reads_it() {
    let pieces = ["1", "-2.5", "null", "\"a\"", "{}", "[3]", ",", ",", ",", " ", "\n", "]", "x"];
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..5000 {
        let inner: String =
            (0..random.usize(..7)).map(|_| random.choice(pieces).unwrap()).collect();
        let input = format!("[{inner}]");
        let seen = at_once(&options(Format::Json), &input);
        let values = seen.iter().map(|record| {
            let (line, value) = record.split_once(' ')?;
            line.parse::<u64>().ok().and(serde_json::from_str(value).ok())
        });
        let expected = serde_json::from_str::<Vec<serde_json::Value>>(&input).ok();
        assert_eq!(values.collect::<Option<Vec<_>>>(), expected, "{input:?}");
    }
}

#[test]
fn json_that_is_cut_ambiguous_or_too_deep_says_so() {
    assert!(read(Format::Json, "[1,2,")[2].contains("ends before"));
    assert!(read(Format::Json, "[1]\n[2]")[1].contains("`format: lines`"));
    let nested = |depth| format!("[{}{}]", "[".repeat(depth), "]".repeat(depth));
    assert!(at_once(&options(Format::Json), nested(256))[0].starts_with("1 "));
    assert!(at_once(&options(Format::Json), nested(100_000))[0].starts_with("!1 "));
}

#[test]
fn csv_is_the_same_however_it_was_saved() {
    let saved = [
        "id,v\n007,\"1,5\"\n8,\"2,5\"\n",
        "\u{feff}id;v\r\n007;1,5\r\n;\r\n\r\n8;2,5",
        "id\tv\r007\t1,5\r8\t2,5\r",
        "sep=;\nid;v\n007;1,5\n8;2,5\n",
        "\"id\",v,\n007,\"1,5\",\n8,\"2,5\",\n",
        "Prices\n\nid, v\n007,\"1,5\"\n8,\"2,5\"\n",
        "Prices;\nid;v\n007;1,5\n8;2,5\n",
    ];
    for input in saved {
        let rows = at_once(&options(Format::Csv), input);
        let rows: Vec<_> = rows.iter().map(|row| row.split_once(' ').unwrap().1).collect();
        assert_eq!(rows, [r#"{"id":"007","v":"1,5"}"#, r#"{"id":"8","v":"2,5"}"#], "{input:?}");
    }
}

#[test]
fn csv_values_stay_as_typed_and_rows_know_their_lines() {
    let rows = read(Format::Csv, "a,b\r\n\" x\r\n\"\"y\"\"\",5\" nail\r\n\r\n,=1+1\r\n");
    assert_eq!(rows, [r#"2 {"a":" x\r\n\"y\"","b":"5\" nail"}"#, r#"5 {"a":"","b":"=1+1"}"#]);
    assert_eq!(read(Format::Csv, ",a\n0,x\n"), [r#"2 {"column1":"0","a":"x"}"#]);
    assert_eq!(read(Format::Csv, "name\nAda Byron\n"), [r#"2 {"name":"Ada Byron"}"#]);
    assert!(read(Format::Csv, "a,b\n").is_empty());
}

#[test]
fn spaces_belong_to_the_delimiter_if_the_header_has_them_too() {
    let expected = [r#"2 {"id":"1","name":"Lee, Ann","city":"Oslo"}"#];
    for input in [
        "id, name, city\n1, \"Lee, Ann\", Oslo\n",
        "\"id\", \"name\", \"city\"\r\n\"1\", \"Lee, Ann\", \"Oslo\" \r\n",
        "id;  name;       city\n1;   Lee, Ann;   Oslo",
        "id,name,city\n1, \"Lee, Ann\" ,Oslo\n",
    ] {
        assert_eq!(read(Format::Csv, input), expected, "{input:?}");
    }
    let rows = read(Format::Csv, "a, b\n1, \" x\"\n2, \"lost\n3, \n");
    assert_eq!(rows, [r#"2 {"a":"1","b":" x"}"#, "!3 2, \"lost", r#"4 {"a":"3","b":""}"#]);
    let rows = read(Format::Csv, "a,b\n 1, \"Hi\" she said\n");
    assert_eq!(rows, [r#"2 {"a":" 1","b":" \"Hi\" she said"}"#]);
}

#[test]
fn the_header_of_a_file_that_was_joined_on_is_not_a_row() {
    let rows = read(Format::Csv, "a,b\na,1\n\u{feff}a,b\n2,b\na,b\n");
    let expected = [r#"2 {"a":"a","b":"1"}"#, "!3 \u{feff}a,b", r#"4 {"a":"2","b":"b"}"#, "!5 a,b"];
    assert_eq!(rows, expected);
}

#[test]
fn compressed_data_is_not_cut_into_lines() {
    for mark in [&b"\x1f\x8b\x08"[..], b"\x28\xb5\x2f\xfd", b"\x1f\x9d\x90", b"PK\x03\x04"] {
        let seen = read(Format::Lines, [mark, b"\ntext by chance\n"].concat());
        assert!(seen.len() == 1 && seen[0].contains("`compression: "), "{seen:?}");
    }
}

#[test]
fn compressed_input_can_come_a_byte_at_a_time() {
    let mut bytes = Vec::new();
    for (compression, line) in [(Compression::Gzip, "a\n"), (Compression::Zstd, "b\n")].repeat(2) {
        compression.encode(&mut bytes, |out| out.write_all(line.as_bytes())).unwrap();
    }
    bytes.extend([0; 9]);
    let input = Compression::Gzip.decode(Trickle(Cursor::new(bytes), false), 1).unwrap();
    assert_eq!(read_from(&options(Format::Lines), input), ["1 a", "2 b", "3 a", "4 b"]);
}

#[test]
fn a_malformed_row_fails_alone_even_with_a_lost_quote() {
    let rows = read(Format::Csv, "a,b\n1,x\n2\n3,x,x\n4,\"lost\n5,x\n6,\"x\"\n7,\"last");
    let good = |line, a| format!(r#"{line} {{"a":"{a}","b":"x"}}"#);
    let expected =
        [&good(2, 1), "!3 2", "!4 3,x,x", "!5 4,\"lost", &good(6, 5), &good(7, 6), "!8 7,\"last"];
    assert_eq!(rows, expected);
}

#[test]
fn an_ambiguous_header_names_the_option_that_settles_it() {
    let with = |csv| Options { csv, ..options(Format::Csv) };
    let titled = "Exported,today\na,b,c\n1,2,3\n";
    assert!(at_once(&options(Format::Csv), titled)[0].contains("set `header-line`"));
    let second = with(CsvOptions { header_line: Some(2), ..CsvOptions::default() });
    assert_eq!(read_with(&second, titled), [r#"3 {"a":"1","b":"2","c":"3"}"#]);

    assert!(read(Format::Csv, "a,a\n1,2\n")[0].contains("`columns`"));
    let named = with(CsvOptions { columns: Some(vec!["x".into(), "y".into()]), ..second.csv });
    assert_eq!(read_with(&named, "T\na,a\n1,2\n"), [r#"3 {"x":"1","y":"2"}"#]);
    let headless = with(CsvOptions { header_line: None, ..named.csv });
    assert_eq!(read_with(&headless, "1,2\n"), [r#"1 {"x":"1","y":"2"}"#]);
}

#[test]
fn a_header_is_not_taken_for_a_title() {
    for input in ["\"id\" ,\"name\"\nx,a\ny,b\n", "amount\n1,5\n2,6\n", "name\nLee, Ann\nRay, Bo\n"]
    {
        let seen = read(Format::Csv, input);
        assert!(seen.len() == 1 && seen[0].contains("set `header-line`"), "{seen:?}");
    }
    assert_eq!(read(Format::Csv, "Sales\nin,2024\nx,1\n"), [r#"3 {"in":"x","2024":"1"}"#]);
    assert_eq!(read(Format::Csv, "\"A\" list\n\n1,2\nx,y\n"), [r#"4 {"1":"x","2":"y"}"#]);
}

#[test]
fn a_single_column_with_bare_delimiters_is_not_taken_for_a_title_and_a_table() {
    for input in [
        "name\nLee,Ann\nRay,Bo\n",
        "name\nLee,Ann\n",
        "to\nThe Mall,Ely\n5 High St,Rye\n",
        "tags\nred;blue\nred;green\n",
        "address\nHigh Street,Ely\nThe Mall,Rye\n",
        "Where do you live?\nEly,UK\nOslo,Norway\n",
        "Kunde\nLee,Ann\nRay,Bo\n",
    ] {
        let seen = read(Format::Csv, input);
        assert!(seen.len() == 1 && seen[0].contains("header of a single column"), "{seen:?}");
    }
    let csv = CsvOptions { delimiter: Some(b'\t'), ..CsvOptions::default() };
    let rows = read_with(&Options { csv, ..options(Format::Csv) }, "name\nLee,Ann\n");
    assert_eq!(rows, [r#"2 {"name":"Lee,Ann"}"#]);
}

#[test]
fn a_title_is_skipped_if_anything_shows_that_a_table_follows() {
    for input in [
        "Staff\nName,Age\nAnn,31\n",
        "Staff\nname,city\nAnn,Oslo\n",
        "Staff,\nName,City\nAnn,Oslo\n",
        "Staff\nName,City\n\"Lee, Ann\",Oslo\n",
        "Staff\nName\tCity\nAnn\tOslo\n",
        "Staff\nName,City\nAnn,Oslo\n",
        "Customer list\nFirst,Last\nAnn,Lee\n",
        "Alle Kunden im Norden\nVorname,Ort\nAnn,Oslo\n",
    ] {
        let seen = at_once(&options(Format::Csv), input);
        assert!(seen.len() == 1 && seen[0].starts_with("3 {"), "{input:?}: {seen:?}");
    }
}

#[test]
fn any_bytes_are_read_to_an_end_without_a_panic() {
    let pieces = [
        "a", "1", ",", ";", "\"", "\n", "\r", " ", "[", "]", "{", "}", ":", "\\", "\u{feff}",
        "sep=",
    ];
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..500 {
        let length = random.usize(..24);
        let input: String = (0..length).map(|_| random.choice(pieces).unwrap()).collect();
        for format in [Format::Lines, Format::Json, Format::Csv] {
            let small = Options { max_record: Size(8), ..options(format) };
            assert!(at_once(&small, &input).len() <= input.len() + 1);
            let trickle = Trickle(Cursor::new(input.clone().into()), false);
            assert!(read_from(&small, trickle).len() <= input.len() + 1);
        }
    }
}
