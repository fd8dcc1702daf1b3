//! The `file` sink.

mod append;
mod claim;
mod compress;
mod compressed_end;
mod journal;
mod stdout;
mod whole;

use std::path::PathBuf;

use anyhow::ensure;
use headrace_connector::{Context, Sink, SinkConnector, Template};
use schemars::JsonSchema;
use serde::Deserialize;

use self::append::AppendSink;
pub(crate) use self::compress::check_ending;
use self::whole::Folder;
use super::STANDARD;
use crate::file_per_record::{FilePerRecordSink, OnConflict};

/// Writes to a file, a folder of files, or standard output.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct FileSinkConfig {
    /// The file to append to, the folder for `whole`, or `-` for standard output. A file whose
    /// name ends in `.gz` or `.zst` is compressed.
    pub path: PathBuf,
    /// How records are written.
    #[serde(default)]
    pub format: SinkFormat,
    /// For `whole`: each file's name within the folder. Default: `{{filename}}`.
    pub name: Option<Template>,
    /// For `whole`: what to do when the name is taken. Default: `fail`.
    pub on_conflict: Option<OnConflict>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SinkFormat {
    /// The content, and a line end unless it has one.
    #[default]
    Lines,
    /// One line of JSON with the content, attributes, key, headers and timestamp.
    Envelope,
    /// A file for each record.
    Whole,
}

impl SinkConnector for FileSinkConfig {
    fn open(&self, context: &Context) -> anyhow::Result<Box<dyn Sink>> {
        let shown = self.path.to_string_lossy();
        ensure!(!shown.is_empty(), "`path` is empty");
        ensure!(
            !shown.contains("{{"),
            "`path` is not a template: with `format: whole`, put the folder in `path` and the \
             template in `name`"
        );
        let path = (shown != STANDARD).then(|| context.base.join(&self.path));
        if let (SinkFormat::Whole, Some(folder)) = (self.format, &path) {
            ensure!(!folder.is_file(), "`{shown}` is a file, and `format: whole` needs a folder");
            let folder = Folder::new(folder.clone());
            let sink =
                FilePerRecordSink::new(folder, self.name.clone(), self.on_conflict, context)?;
            return Ok(Box::new(sink));
        }
        ensure!(
            self.name.is_none() && self.on_conflict.is_none(),
            "`name` and `on-conflict` need `format: whole` and a folder in `path`"
        );
        ensure!(
            !shown.ends_with('/') && !path.as_ref().is_some_and(|path| path.is_dir()),
            "`{shown}` is a folder: name a file, or use `format: whole` for a file per record"
        );
        check_ending(&shown, &[]).map_err(anyhow::Error::msg)?;
        Ok(Box::new(AppendSink::new(path, self.format, context)))
    }

    fn replaces_by_name(&self) -> bool {
        self.on_conflict == Some(OnConflict::Replace)
    }
}
