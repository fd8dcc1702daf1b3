//! Where an archive lies: a folder, or a prefix in an S3 bucket. All names are relative to that, with
//! slashes between their parts. Every call blocks.

mod folder;
mod s3;
mod s3_login;
mod s3_upload;

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{bail, ensure};
use serde::{Deserialize, Serialize};

/// The settings that a sink and a source have alike.
pub struct Location<'a> {
    pub url: &'a str,
    pub endpoint: &'a Option<String>,
    pub region: &'a Option<String>,
    pub profile: &'a Option<String>,
    pub role: &'a Option<String>,
}

pub trait Store: Send + Sync {
    /// The archive, as messages name it.
    fn url(&self) -> &str;

    /// The files in and below a folder, in order of name. Below it, names that start with `_` or `.`
    /// are passed over. A folder that is missing has none, unless it is the archive's own, `""`.
    fn list(&self, folder: &str) -> anyhow::Result<Vec<Object>>;

    /// All of a small file, or `None` if there is no such file.
    fn read(&self, name: &str) -> anyhow::Result<Option<Vec<u8>>>;

    /// Takes a bounded step towards a local file with the object's content. `partial` is `None` at
    /// first, and keeps what has been fetched into `scratch` so far.
    fn fetch(
        &self,
        object: &Object,
        partial: &mut Option<File>,
        scratch: &Path,
    ) -> anyhow::Result<Fetched>;

    fn upload(&self) -> anyhow::Result<Box<dyn Upload + '_>>;

    /// Gives each file its new name, unless it has that already, and returns those that have neither.
    /// The new names survive a crash. A file may keep its old name too, until that is deleted.
    fn rename<'a>(&self, moves: &'a [Move]) -> anyhow::Result<Vec<&'a Move>>;

    /// It is no error if a file is gone already.
    fn delete(&self, names: &[String]) -> anyhow::Result<()>;
}

/// Stores files one after another. What is written goes to the one that was last begun.
pub trait Upload: Write + Send {
    fn begin(&mut self, name: &str) -> io::Result<()>;

    fn end(&mut self) -> io::Result<()>;

    /// Waits until all the files that have ended would survive a crash.
    fn confirm(&mut self) -> io::Result<()>;
}

#[derive(Clone, Debug)]
pub struct Object {
    pub name: String,
    pub size: u64,
    /// It changes when the file is written again.
    pub version: String,
}

pub enum Fetched {
    Part,
    /// The file is open at its start.
    Whole(File),
    /// The object has been deleted or replaced since it was listed.
    Gone,
    /// Trying again would not help, as when this one object may not be read.
    Refused(String),
}

#[derive(Serialize, Deserialize)]
pub struct Move {
    pub from: String,
    pub to: String,
}

impl Location<'_> {
    /// Checks the settings, and touches nothing yet. `base` is the flow file's folder.
    pub fn open(&self, base: &Path) -> anyhow::Result<Arc<dyn Store>> {
        ensure!(!self.url.is_empty(), "`url` is empty");
        ensure!(
            !self.url.contains("{{") && !self.url.contains('*'),
            "`url` names one folder or prefix, and is neither a template nor a pattern"
        );
        let path = match self.url.split_once("://") {
            Some(("s3", rest)) => return Ok(Arc::new(s3::Bucket::new(rest, self)?)),
            Some(("file", path)) if path.starts_with('/') => path,
            Some(_) => bail!(
                "`url` must be `s3://BUCKET/PREFIX` or a folder; the address of an S3 server goes \
                 in `endpoint`"
            ),
            None => self.url,
        };
        ensure!(
            [self.endpoint, self.region, self.profile, self.role].iter().all(|it| it.is_none()),
            "`endpoint`, `region`, `profile` and `role` need a `url` that starts with `s3://`"
        );
        let root = std::path::absolute(base.join(path))?;
        ensure!(!root.is_file(), "`{path}` is a file, and `url` needs a folder");
        Ok(Arc::new(folder::Folder::new(root)))
    }
}

fn is_hidden(name: &str) -> bool {
    name.starts_with(['_', '.'])
}
