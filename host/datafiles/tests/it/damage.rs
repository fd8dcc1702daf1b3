//! Files that are cut, damaged, of another format, or past a limit.

use std::io;

use headrace_datafiles::{Format, Input, Rows, Unreadable};
use headrace_tests::Project;

use super::{Memory, assert_says, open, read, rest};

fn samples() -> Vec<(Vec<u8>, Format)> {
    let project = Project::new();
    let make = "import avro_files, parquet_files as p
avro_files.main(); p.arrow_types(); p.variants(); p.nested(30)";
    project.python(&["-c", make]);
    let parquet = ["arrow-none", "arrow-v2", "nested", "nested-1", "nested-2", "variant-all"]
        .map(|name| (project.bytes(&format!("{name}.parquet")), Format::Parquet));
    let avro =
        ["null", "snappy"].map(|name| (project.bytes(&format!("{name}.avro")), Format::Avro));
    parquet.into_iter().chain(avro).collect()
}

/// Neither format has a checksum for everything, so damage can also give other values.
#[test]
fn a_cut_file_is_an_error_and_a_damaged_one_gives_an_error_or_json() {
    let mut random = fastrand::Rng::with_seed(1);
    for (file, format) in samples() {
        for _ in 0..30 {
            let cut = &file[..random.usize(4..file.len())];
            // An Avro file that ends between two blocks is a whole one.
            if !cut.ends_with(b"0123456789abcdef") {
                assert_says(read(cut, format).unwrap_err(), "cut short");
            }
        }
        let mut errors = 0;
        for _ in 0..300 {
            let (mut damaged, at) = (file.clone(), random.usize(..file.len()));
            let byte = random.choice([0, 0xff, random.clone().u8(..)]).unwrap();
            damaged[at..].iter_mut().take(random.usize(1..6)).for_each(|old| *old = byte);
            let outcome = open(&damaged, format).and_then(|mut rows| {
                while let Some(row) = rows.next_row()? {
                    serde_json::from_slice::<&serde_json::value::RawValue>(row.json).unwrap();
                }
                Ok(())
            });
            assert!(!matches!(outcome, Err(Unreadable::Io(_))));
            errors += usize::from(outcome.is_err());
        }
        assert!(errors > 30);
    }
}

#[test]
fn another_format_is_named() {
    for (file, format, expected) in [
        (&b""[..], Format::Parquet, "the file is empty"),
        (b"id,name\n", Format::Parquet, "not a Parquet file"),
        (b"{}\n", Format::Avro, "not an Avro container file"),
        (b"PAR1\x15", Format::Avro, "set `format: parquet`"),
        (b"Obj\x01", Format::Parquet, "set `format: avro`"),
        (b"PARE", Format::Parquet, "encrypted"),
    ] {
        assert_says(read(file, format).unwrap_err(), expected);
    }
    assert_eq!(Format::of_content(b"PAR1,PAR2\n"), None);
}

fn long(number: i64) -> Vec<u8> {
    let (mut rest, mut bytes) = ((number << 1 ^ number >> 63) as u64, Vec::new());
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    [bytes, vec![rest as u8]].concat()
}

/// A container with one block.
fn avro(schema: &str, rows: i64, data: &[u8]) -> Vec<u8> {
    let sized = |bytes: &[u8]| [&long(bytes.len() as i64), bytes].concat();
    let header = [b"Obj\x01\x02".to_vec(), sized(b"avro.schema"), sized(schema.as_bytes())];
    [header.concat(), vec![0; 17], long(rows), sized(data), vec![0; 16]].concat()
}

#[test]
fn avro_that_would_take_endless_memory_or_hide_rows_is_refused() {
    let nulls = r#"{"type":"array","items":"null"}"#;
    let endless = r#"{"type":"record","name":"a-b","fields":[{"name":"f","type":"a-b"}]}"#;
    for (file, expected) in [
        (avro(nulls, 1, &long(1 << 60)), "row 1: the row is larger than 256 MiB"),
        (avro(r#""bytes""#, 1, &long(1 << 60)), "past the end of its block"),
        (avro(endless, 1, b""), "nest more than 128 deep"),
        (avro(r#""int""#, 1, b"\x02\x04"), "row 2: the file is damaged: a block has more data"),
        (avro(r#""int""#, 0, b"\x02"), "a block has more data"),
        (avro(r#""Order""#, 0, b""), "the type `Order` is not defined"),
    ] {
        assert_says(read(&file, Format::Avro).unwrap_err(), expected);
    }
}

#[test]
fn a_row_with_text_that_is_not_utf8_fails_alone() {
    let rows = read(&avro(r#""string""#, 2, b"\x02\xff\x02a"), Format::Avro).unwrap();
    assert_says(&rows[0], "not UTF-8");
    assert_eq!(rows[1], r#""a""#);
}

#[test]
fn sizes_in_a_parquet_page_are_checked_before_memory_is_taken() {
    let project = Project::new();
    let make = "import pyarrow as pa, pyarrow.parquet as pq
pq.write_table(pa.table({'s': ['abc' * 9] * 3}), 'a.parquet', compression='none',
               use_dictionary=False, column_encoding='DELTA_LENGTH_BYTE_ARRAY')";
    project.python(&["-c", make]);
    let file = project.bytes("a.parquet");
    let count = file.windows(4).position(|it| it == b"\x80\x01\x04\x03").unwrap() + 3;
    for (at, number, expected) in [
        (7, &b"\xfe\xff\xff\xff\x0f"[..], "column `s`: a page is larger than 512 MiB"),
        (count, b"\xff\xff\xff\xff\xff\xff\x01", "column `s`: a page has too many values"),
    ] {
        let mut damaged = file.clone();
        damaged[at..][..number.len()].copy_from_slice(number);
        assert_says(read(&damaged, Format::Parquet).unwrap_err(), expected);
    }
}

/// Fails when the first page of a Parquet file is read.
struct FailingDisk(Memory);

impl Input for FailingDisk {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        if offset == 4 { Err(io::ErrorKind::TimedOut.into()) } else { self.0.fill(buffer, offset) }
    }
}

#[test]
fn a_failing_disk_is_not_taken_for_damage() {
    let file = super::write(&super::columns("n: int8"), Default::default(), &["{}".into()]);
    let rows = Rows::open(FailingDisk(Memory(file)), Format::Parquet, usize::MAX).unwrap();
    assert!(matches!(rest(rows), Err(Unreadable::Io(it)) if it.kind() == io::ErrorKind::TimedOut));
}
