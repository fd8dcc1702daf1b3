//! Files that other libraries wrote, and ours in their hands. `tests/formats` has the samples.

use headrace_datafiles::{Compression, Format};
use headrace_tests::Project;

use super::{columns, open, read, rest, write};

#[track_caller]
fn assert_rows(name: &str, rows: &[String], expected: &[String]) {
    assert_eq!(rows.len(), expected.len(), "{name}");
    rows.iter().zip(expected).for_each(|(row, expected)| assert_eq!(row, expected, "{name}"));
}

/// Reads each sample, and writes those with columns again in each codec.
fn read_and_write_samples(args: &[&str]) -> Project {
    let project = Project::new();
    project.python(&[&["-m", "parquet_files"], args].concat());
    let files = project.list(".");
    let names = Vec::from_iter(files.iter().filter_map(|file| file.strip_suffix(".parquet")));
    assert!(!names.is_empty());
    for name in names {
        let expected = project.lines(&format!("{name}.jsonl"));
        let rows = read(&project.bytes(&format!("{name}.parquet")), Format::Parquet);
        assert_rows(name, &rows.unwrap_or_else(|error| panic!("{name}: {error}")), &expected);
        if !project.exists(&format!("{name}.columns")) {
            continue;
        }
        let columns = columns(&project.read(&format!("{name}.columns")));
        for codec in [Compression::Zstd, Compression::Gzip, Compression::Snappy, Compression::None]
        {
            let file = write(&columns, codec, &expected);
            assert_rows(name, &read(&file, Format::Parquet).unwrap(), &expected);
            project.write(&format!("{name}.{codec:?}.written"), file);
        }
    }
    project
}

#[test]
fn each_type_is_read_in_each_codec_and_written_as_pyarrow_and_duckdb_had_it() {
    let project = read_and_write_samples(&["types"]);
    project.python(&["-m", "parquet_files", "verify"]);
    let codecs = "import pyarrow.parquet as pq
for name in ['Zstd', 'Gzip', 'Snappy', 'None']:
    print(pq.read_metadata(f'arrow.{name}.written').row_group(0).column(0).compression, end=' ')";
    assert_eq!(project.python(&["-c", codecs]), "ZSTD GZIP SNAPPY UNCOMPRESSED ");
}

#[test]
fn variants_are_read_as_their_values() {
    read_and_write_samples(&["variants"]);
}

#[test]
fn nested_rows_are_read_across_pages_and_from_any_row_on() {
    let project = read_and_write_samples(&["nested", "1500"]);
    project.python(&["-m", "parquet_files", "verify"]);
    let groups = "import pyarrow.parquet as pq
print(pq.read_metadata('nested.None.written').num_row_groups)";
    assert!(project.python(&["-c", groups]).trim().parse::<u32>().unwrap() > 1);
    for name in ["nested", "nested-1", "nested-2", "nested-duckdb"] {
        let file = project.bytes(&format!("{name}.parquet"));
        assert_skips(&file, Format::Parquet, &[0, 1, 30, 499, 500, 501, 1234, 1499, 1500, 1501]);
    }
}

#[test]
fn avro_is_read_from_any_row_on() {
    let project = Project::new();
    project.python(&["-m", "avro_files"]);
    assert_skips(&project.bytes("deflate.avro"), Format::Avro, &Vec::from_iter(0..=101));
}

/// Skips each count at the start, and after one row.
fn assert_skips(file: &[u8], format: Format, counts: &[usize]) {
    let all = read(file, format).unwrap();
    for (&count, before) in counts.iter().flat_map(|count| [(count, 0), (count, 1)]) {
        let mut rows = open(file, format).unwrap();
        (0..before).for_each(|_| assert!(rows.next_row().unwrap().is_some()));
        rows.skip(count as u64).unwrap();
        let next = rows.next_row().unwrap().map(|row| (row.number, row.json.to_vec()));
        let done = before + count;
        assert_eq!(next, all.get(done).map(|json| (done as u64 + 1, json.clone().into_bytes())));
        assert!(rest(rows).unwrap() == all.get(done + 1..).unwrap_or_default(), "after {done}");
    }
}
