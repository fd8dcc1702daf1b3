//! Orders whose values a double would spoil, and asking DuckDB and pyarrow whether an archive has them.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use headrace_tests::s3::{BUCKET, S3};
use headrace_tests::{Project, Running, cache, repository};
use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub struct Order(pub u64);

impl Order {
    /// The settings of a sink that writes orders as Parquet.
    pub fn sink(url: &str) -> Value {
        let columns =
            json!({"id": "string", "big": "int64", "price": "decimal(20,2)", "at": "timestamp"});
        json!({"url": url, "folders": "day=%Y-%m-%d", "format": "parquet", "columns": columns})
    }

    pub fn json(self) -> String {
        let (id, big, price, at) = (self.0, self.big(), self.price(), self.time());
        format!(r#"{{"id":"o{id}","big":{big},"price":{price},"at":"{at}"}}"#)
    }

    /// The orders take turns among three days.
    pub fn micros(self) -> u64 {
        1_767_225_600_000_000 + self.0 % 3 * 86_400_000_000 + self.0 * 1001
    }

    /// As `readers.py` prints it.
    fn row(self) -> String {
        let day = &self.time()[..10];
        format!("o{} {} {} {} {day}", self.0, self.big(), self.price(), self.micros())
    }

    fn big(self) -> i64 {
        i64::MAX - self.0 as i64
    }

    fn price(self) -> String {
        format!("{}.{:02}", 900_719_925_474_099_301 + self.0, self.0 % 100)
    }

    fn time(self) -> String {
        humantime::format_rfc3339_micros(UNIX_EPOCH + Duration::from_micros(self.micros()))
            .to_string()
    }
}

fn readers(args: &[&str], project: &Project) -> String {
    let mut command = Command::new(cache().join("duckdb/bin/python"));
    command
        .arg(repository().join("tests/it/archive/readers.py"))
        .args(args)
        .current_dir(project.root());
    Running::start(S3::log_in(&mut command)).finish().succeeds().stdout
}

/// Copies all that the bucket has under this prefix to a folder of that name.
pub fn download(s3: &S3, prefix: &str, project: &Project) {
    readers(&["download", &s3.endpoint(), &format!("{BUCKET}/{prefix}"), prefix], project);
}

/// The files in and below a folder, staged ones too, by their paths from it, in order.
pub fn files(project: &Project, folder: &str) -> Vec<String> {
    let below = |name: String| match Path::is_dir(&project.path(&format!("{folder}/{name}"))) {
        true => files(project, &format!("{folder}/{name}"))
            .iter()
            .map(|it| format!("{name}/{it}"))
            .collect(),
        false => vec![name],
    };
    project.list(folder).into_iter().flat_map(below).collect()
}

#[track_caller]
pub fn assert_has_each_once(
    project: &Project,
    folder: &str,
    orders: impl Iterator<Item = u64> + Clone,
) {
    assert_eq!(project.list(&format!("{folder}/_headrace")), [""; 0], "these are still staged");
    for reader in ["duckdb", "pyarrow"] {
        let mut surplus: BTreeMap<_, _> = orders.clone().map(|it| (Order(it).row(), -1)).collect();
        for row in readers(&[reader, folder], project).lines() {
            *surplus.entry(row.to_owned()).or_default() += 1;
        }
        surplus.retain(|_, count| *count != 0);
        let some: Vec<_> = surplus.iter().take(10).collect();
        assert!(
            surplus.is_empty(),
            "{reader} finds {} rows too often or too seldom: {some:#?}",
            surplus.len()
        );
    }
}
