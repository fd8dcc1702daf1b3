//! From a file of JSON to Parquet, beside DuckDB's own conversion on one thread.

use anyhow::{Result, ensure};

use crate::duckdb::duckdb;
use crate::measure::{Spread, heading};
use crate::rig::{RECORD, Rig};

const FLOW: &str = "\
sources: {records: {file: {path: records.jsonl}}}
sinks:
  lake:
    from: records
    archive:
      url: lake
      format: parquet
      columns:
        id: string
        user: {id: int64, tier: string}
        amount: int64
        currency: string
        at: int64
        items: [{sku: string, count: int64}]
        note: string
";

/// DuckDB is given the same columns, so it spends nothing on guessing them.
const CONVERSION: &str = "\
COPY (FROM read_json('records.jsonl', format = 'newline_delimited', columns = {
    id: 'VARCHAR', \"user\": 'STRUCT(id BIGINT, tier VARCHAR)', amount: 'BIGINT', currency: 'VARCHAR',
    \"at\": 'BIGINT', items: 'STRUCT(sku VARCHAR, count BIGINT)[]', note: 'VARCHAR'
})) TO 'lake/duckdb.parquet' (COMPRESSION zstd)";

pub fn run(rig: &Rig) -> Result<()> {
    let records = rig.scaled(5_000_000);
    rig.write_records("records.jsonl", 0..records, RECORD)?;
    let check = format!(
        "SELECT 1 FROM 'lake/*.parquet' HAVING count(*) = {records} AND count(DISTINCT id) = {records}"
    );
    let contenders = ["Headrace", "DuckDB"];
    let mut runs = rig.take_turns(&contenders, |&contender| {
        std::fs::create_dir(rig.path("lake"))?;
        let usage =
            if contender == "Headrace" { rig.run(FLOW, 0) } else { duckdb(rig, CONVERSION) }?;
        ensure!(duckdb(rig, &check)?.lines == 1, "{contender} did not write each record once");
        std::fs::remove_dir_all(rig.path("lake"))?;
        Ok(usage)
    })?;

    // Starting Python and loading DuckDB are no part of its conversion.
    let start = duckdb(rig, "SELECT 1")?.cpu_seconds;
    runs[1].iter_mut().for_each(|run| run.cpu_seconds -= start);
    heading(
        "From a file of JSON to Parquet with zstd",
        &["", "us of CPU a record", "times DuckDB's"],
    );
    for (contender, own) in contenders.iter().zip(&runs) {
        let cpu: Spread = own.iter().map(|run| run.cpu_seconds * 1e6 / records as f64).collect();
        let ratio = Spread::ratios(own, &runs[1], |run| run.cpu_seconds);
        println!("| {contender} | {cpu:.2} | {ratio:.2} |");
    }
    Ok(())
}
