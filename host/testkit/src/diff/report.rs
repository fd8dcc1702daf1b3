//! What a diff has found, as `headrace diff --json` prints it.

use headrace_plan::Version;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DiffReport {
    pub node: String,
    pub running: PluginName,
    pub candidate: PluginName,
    /// The names of the properties that `--with` gave the candidate.
    pub with: Vec<String>,
    /// The sum of the next three.
    pub compared: u64,
    pub same: u64,
    pub different: u64,
    /// The records that the candidate alone failed.
    pub failed: u64,
    /// How many of the compared were ticks. A tick of which neither version made anything is not counted.
    pub ticks: u64,
    /// The records that passed the node and were not compared.
    pub skipped: u64,
    /// An error or a reload ended the diff, and the notes say which.
    pub aborted: bool,
    pub seconds: f64,
    /// The candidate's CPU time for a record, divided by the running version's.
    pub cpu_ratio: Option<f64>,
    /// The most frequent first, as are the failures.
    pub differences: Vec<Difference>,
    pub failures: Vec<Failure>,
    /// Whatever else a person should know, in whole sentences.
    pub notes: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PluginName {
    pub name: String,
    pub version: String,
    pub digest: String,
}

/// The records that differ in one place.
#[derive(Clone, Serialize, Deserialize)]
pub struct Difference {
    /// Where the running version sent them.
    pub relationship: String,
    /// Where the candidate sent them, if that is elsewhere.
    pub candidate_relationship: Option<String>,
    pub path: String,
    pub records: u64,
    /// `None` if the records are sensitive.
    pub example: Option<Example>,
}

/// The records that the candidate alone failed for one cause.
#[derive(Clone, Serialize, Deserialize)]
pub struct Failure {
    /// Where the running version sent them.
    pub relationship: String,
    pub kind: String,
    pub message: String,
    pub records: u64,
    pub example: Option<Example>,
}

/// Each text is cut short, has no secret in it, and is safe for a terminal.
#[derive(Clone, Serialize, Deserialize)]
pub struct Example {
    pub origin: Option<String>,
    pub input: String,
    /// `None` where a version has nothing at the path.
    pub running: Option<String>,
    pub candidate: Option<String>,
}

impl DiffReport {
    /// Whether records were compared, all came out the same, and nothing went wrong.
    pub fn is_clean(&self) -> bool {
        self.compared > 0 && self.same == self.compared && !self.aborted
    }
}

impl PluginName {
    pub(super) fn of(version: &Version) -> Self {
        let (description, digest) = (version.plugin().description(), version.plugin().digest());
        let (name, version) = (description.name.clone(), description.version.clone());
        Self { name, version, digest: digest.to_owned() }
    }
}
