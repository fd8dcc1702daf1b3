//! What the writer takes and refuses.

use std::io::{self, ErrorKind, Write};

use headrace_datafiles::{Checker, Compression, Format, ParquetWriter};

use super::{assert_says, columns, read, write};

#[test]
fn a_value_is_stored_exactly_however_it_is_spelt() {
    for (column, given, stored) in [
        ("int64", "9007199254740993", "9007199254740993"),
        ("int64", r#""-9223372036854775808""#, "-9223372036854775808"),
        ("int8", "1.20e2", "120"),
        ("int8", "-0.0e99999999999999999999", "0"),
        ("int8", r#""""#, "null"),
        ("boolean", r#""true""#, "true"),
        ("string", r#""""#, r#""""#),
        ("string", r#""more than eight \u00e9\ud83d\ude00\/""#, r#""more than eight é😀/""#),
        ("decimal(5,2)", "7", "7.00"),
        ("decimal(5,2)", r#""-999.9900000000000000000000""#, "-999.99"),
        ("decimal(5,2)", "1E-2", "0.01"),
        ("decimal(40,0)", "1e39", "1000000000000000000000000000000000000000"),
        ("double", r#""1.5""#, "1.5"),
        ("timestamp", r#""2026-01-01t00:30:00.5+01:00""#, r#""2025-12-31T23:30:00.500000Z""#),
        ("timestamp", r#""2026-01-01 00:00:00-02""#, r#""2026-01-01T02:00:00.000000Z""#),
        ("timestamp", r#""2026-01-01T00:00:00.1000000000Z""#, r#""2026-01-01T00:00:00.100000Z""#),
        ("timestamp(ms)", "1700000000123", r#""2023-11-14T22:13:20.123Z""#),
        ("timestamp(s)", "1700000000.5", r#""2023-11-14T22:13:20.500Z""#),
        ("timestamp(ns)", "-9223372036854775808", r#""1677-09-21T00:12:43.145224192Z""#),
        ("local-timestamp(ms)", r#""2000-02-29""#, r#""2000-02-29T00:00:00.000""#),
        ("time(ms)", r#""10:30""#, r#""10:30:00.000""#),
        ("json", "{ \"a\" :\n 1.0 }", r#"{"a":1.0}"#),
        ("json", r#""""#, r#""""#),
        ("{a: int8, b: int8, c: int8}", r#"{ "c" : 1 , "\u0061":2 }"#, r#"{"a":2,"b":null,"c":1}"#),
    ] {
        let row = format!(r#" {{"v": {given}}}"#);
        let file = write(&columns(&format!("v: {column}")), Compression::None, &[row]);
        assert_eq!(read(&file, Format::Parquet).unwrap(), [format!(r#"{{"v":{stored}}}"#)]);
    }
}

#[test]
fn a_value_that_does_not_fit_is_refused_with_its_path_and_the_cause() {
    for (column, given, expected) in [
        ("int8", "128", ".v: 128 does not fit int8: it is out of range"),
        ("uint64", "-1", "out of range"),
        ("uint64", "18446744073709551616", "out of range"),
        ("int64", "1e400", "out of range"),
        ("int64", "1.0000000000000000000001", "not a whole number"),
        ("int64", "1e-400", "not a whole number"),
        ("int64", r#""007""#, "expected a number"),
        ("int64", "true", "expected a number"),
        ("boolean", "1", "expected true or false"),
        ("string", "5", ".v: 5 does not fit string: expected a string"),
        ("string", r#"{"a":1}"#, r#"{"a":1} does not fit string"#),
        ("string", r#""\ud83d""#, "half of a surrogate pair"),
        ("float", "1e39", "out of range"),
        ("decimal(5,2)", "1.234", "decimal(5,2): it has more than 2 digits after the point"),
        ("decimal(5,2)", "-1000", "out of range"),
        ("decimal(38,0)", "1e38", "out of range"),
        ("decimal(76,0)", "1e77", "out of range"),
        ("date", r#""2026-02-29""#, "expected a date"),
        ("date", "20260101", "expected a date"),
        ("time", r#""24:00:01""#, "expected a time of day"),
        ("time", r#""10:00:00+02:00""#, "has an offset"),
        ("timestamp", "1700000000000", "needs its unit in the type"),
        ("timestamp", r#""2026-01-01T00:00:00""#, "has no offset"),
        ("timestamp", r#""2026-01-01T00:00:00.0000001Z""#, "more than 6 digits after the second"),
        ("timestamp(ns)", r#""2026-01-01T00:00:00.0000000001Z""#, "more than 9 digits"),
        ("timestamp(ns)", r#""2263-01-01T00:00:00Z""#, "out of range"),
        ("local-timestamp", r#""2026-01-01T00:00:00+01:00""#, "has an offset"),
        ("interval", "[1,-2,3]", "none negative"),
        ("uuid", r#""00112233-4455-6677-8899-aabbccddeef""#, "expected a UUID"),
        ("binary", r#""no!""#, "expected base64"),
        ("[int8]", "{}", "does not fit a list"),
        ("[{a b: [int8]}]", r#"[null,{"a b":[1,2,"x"]}]"#, r#".v[1]."a b"[2]: "x" does not fit"#),
        ("{a: int8}", r#"{"b":null}"#, ".v.b: there is no such column"),
        ("{a: int8}", r#"{"a":null,"a":1}"#, ".v.a: it is given twice"),
        ("{map(int8): int8}", r#"{"1":1,"2":2,"1.0":3}"#, r#".v."1.0": it is given twice"#),
        ("{map(int8): int8}", r#"{"":1}"#, "the key does not fit int8"),
    ] {
        let mut checker = Checker::new(&columns(&format!("v: {column}")));
        assert_says(checker.check(format!(r#"{{"v":{given}}}"#).as_bytes()).unwrap_err(), expected);
    }
    let mut checker = Checker::new(&columns("v: int8"));
    assert_says(checker.check(b"[1]").unwrap_err(), "a row must be a JSON object, not [1]");
    for broken in [&b""[..], b"{\"v\":1,}", b"{\"v\":1}{}", b"{\"v\":1}\0", b"{\"\xff\":1}"] {
        assert_says(checker.check(broken).unwrap_err(), "the record is not JSON: ");
    }
}

/// Each record is a good one with a few bytes changed, so it can fail at any depth.
#[test]
fn a_refused_record_leaves_no_trace_and_no_broken_json_is_taken() {
    let columns =
        columns("{a: [{s: string, n: 'decimal(30,1)'}], m: {map(string): [binary]}, j: json}");
    let good =
        br#"{"a":[{"s":"some long\ttext","n":-10.5e1},null],"m":{"k":["AA=="],"l":[]},"j":[true]}"#;
    let mut random = fastrand::Rng::with_seed(1);
    let mut writer = ParquetWriter::new(Vec::new(), &columns, Compression::None).unwrap();
    let (mut checker, mut taken) = (Checker::new(&columns), Vec::new());
    for _ in 0..20_000 {
        let mut record = good.to_vec();
        for _ in 0..random.usize(..3) {
            let (at, byte) = (random.usize(..record.len()), good[random.usize(..good.len())]);
            match random.u8(..4) {
                0 => record.insert(at, byte),
                1 => record[at] = byte,
                2 => record[at] = random.u8(..),
                _ => drop(record.remove(at)),
            }
        }
        let outcome = writer.push(&record);
        assert_eq!(outcome, checker.check(&record));
        if outcome.is_ok() {
            serde_json::from_slice::<serde::de::IgnoredAny>(&record).unwrap();
            taken.push(String::from_utf8(record).unwrap());
        }
    }
    assert!((5_000..15_000).contains(&taken.len()));
    let [with_refusals, without] =
        [writer.finish().unwrap(), write(&columns, Compression::None, &taken)]
            .map(|file| read(&file, Format::Parquet).unwrap());
    assert!(with_refusals.len() == taken.len() && with_refusals == without);
}

struct FullDisk {
    room: usize,
}

impl Write for FullDisk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.room = self.room.checked_sub(bytes.len()).ok_or(ErrorKind::StorageFull)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_full_disk_fails_the_file_and_no_record() {
    let (columns, rows) = (columns("n: int64"), (0..20_000).map(|n| format!(r#"{{"n":{n}}}"#)));
    let rows = Vec::from_iter(rows);
    for room in [0, 50_000, write(&columns, Compression::None, &rows).len() - 1] {
        let mut writer =
            ParquetWriter::new(FullDisk { room }, &columns, Compression::None).unwrap();
        writer.set_max_row_group_bytes(64 * 1024);
        rows.iter().for_each(|row| writer.push(row.as_bytes()).unwrap());
        assert_eq!(writer.finish().err().map(|error| error.kind()), Some(ErrorKind::StorageFull));
    }
}
