//! What a run leaves behind if it fails: its own journal, and the log of every host and broker.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::SystemTime;

use tempfile::TempDir;

pub struct Logs {
    /// It tells this run's lines from those of another in the same terminal.
    run: String,
    folder: TempDir,
    journal: File,
}

impl Logs {
    pub fn new(run: String) -> Self {
        let folder = TempDir::with_prefix("headrace-faults-").unwrap();
        let journal = File::create(folder.path().join("journal.log")).unwrap();
        println!("{run}: the logs are in {}", folder.path().display());
        Self { run, folder, journal }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Prints a line, and adds it to the journal.
    pub fn note(&self, text: String) {
        let line = format!("{} {text}\n", humantime::format_rfc3339_millis(SystemTime::now()));
        print!("{}: {line}", self.run);
        (&self.journal).write_all(line.as_bytes()).unwrap();
    }
}

impl Drop for Logs {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.folder.disable_cleanup(true);
            eprintln!("{}: the logs are kept in {}", self.run, self.folder().display());
        }
    }
}
