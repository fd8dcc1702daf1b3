//! The `file` source.

mod after;
mod ahead;
mod bookmark;
mod catalog;
mod files;
mod find;
mod fingerprint;
mod handle;
mod hole;
mod known;
mod logs;
mod progress;
mod settled;
mod stream;
mod table;
mod tracked;
mod writers;

use std::collections::HashSet;
use std::io::{self, Read};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use encoding_rs::{Encoding, UTF_8};
use headrace_connector::units::{Size, Span};
use headrace_connector::{
    Bookmarks, Context, Intake, Source, SourceAbilities, SourceConnector, TableSource,
};
use headrace_core::attribute;
use schemars::JsonSchema;
use serde::Deserialize;

use self::after::After;
use self::find::Pattern;
use super::read::{Compression, CsvOptions, Format, Label, Options};
use super::{STANDARD, folder_of};

/// Reads files, or standard input.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct FileSourceConfig {
    /// A file, a glob such as `in/**/*.csv`, or `-` for standard input.
    pub path: String,
    /// How a file is cut into records.
    #[serde(default)]
    pub format: Format,
    /// Keep reading as files grow and new ones appear.
    #[serde(default)]
    pub follow: bool,
    /// With `follow`, how long a file must stay unchanged to count as fully written. Default: 5s.
    pub settle: Option<Span>,
    /// What becomes of a file when all its records have finished.
    #[serde(default)]
    pub after: Disposal,
    /// The folder for `after: move`.
    pub move_to: Option<PathBuf>,
    /// The encoding of files that have no byte-order mark, such as `windows-1252`. Default: UTF-8.
    pub encoding: Option<String>,
    /// Default: as the name says (.gz, .zst, .xz, .bz2), except that `whole` leaves files as they are.
    pub compression: Option<Compression>,
    /// For `csv`: the character between fields, or `tab`. Default: found from the file.
    pub delimiter: Option<String>,
    /// For `csv`: the line that has the columns' names, counting from 1. Default: found from the file.
    pub header_line: Option<NonZeroU64>,
    /// For `csv`: the columns' names. The file has no header then, unless `header-line` is set.
    pub columns: Option<Vec<String>>,
    /// The largest line, row or JSON value. Default: 16MiB.
    pub max_record: Option<Size>,
    /// How many times its own size a compressed file may expand to, beyond 64MiB. Default: 1100.
    pub max_expansion: Option<NonZeroU64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Disposal {
    /// It stays, and is not read again.
    #[default]
    Keep,
    /// It goes to the folder `move-to`.
    Move,
    /// It is deleted.
    Delete,
}

impl SourceConnector for FileSourceConfig {
    fn open(&self, context: &Context) -> anyhow::Result<Box<dyn Source>> {
        Ok(Box::new(self.source(context)?))
    }

    fn open_for_tables(&self, context: &Context) -> anyhow::Result<Box<dyn TableSource>> {
        Ok(Box::new(table::TableFiles::open(self, context)?))
    }

    fn abilities(&self, base: &Path) -> SourceAbilities {
        let is_stream =
            self.path == STANDARD || Pattern::One(base.join(&self.path)).pipe().is_some();
        SourceAbilities { can_read_again: !is_stream, ..SourceAbilities::default() }
    }
}

impl FileSourceConfig {
    fn source(&self, context: &Context) -> anyhow::Result<FileSource> {
        let base = std::path::absolute(context.base.join("."))?;
        let after = match (self.after, &self.move_to) {
            (Disposal::Keep, None) => None,
            (Disposal::Delete, None) => Some(After::Delete),
            (Disposal::Move, Some(folder)) => Some(After::MoveTo(base.join(folder))),
            (Disposal::Move, None) => bail!("`after: move` needs a folder in `move-to`"),
            (_, Some(_)) => bail!("`move-to` needs `after: move`"),
        };
        let pattern = match self.path.as_str() {
            STANDARD if after.is_some() => bail!("`after` does not apply to standard input"),
            STANDARD => None,
            path => Some(Pattern::new(&base, path)?),
        };
        if let (Some(After::MoveTo(folder)), Some(pattern)) = (&after, &pattern) {
            ensure!(
                !pattern.lies_within(folder),
                "`move-to` cannot be, or contain, the folder that is read"
            );
        }
        let max_record = self.max_record.unwrap_or(Size::mib(16));
        ensure!(
            (Size(1)..=Size::mib(256)).contains(&max_record),
            "`max-record` must be from 1 B to 256 MiB; `format: whole` takes files of any size"
        );
        let options = Options {
            format: self.format,
            encoding: self.encoding()?,
            csv: self.csv()?,
            max_record,
            blobs: context.blobs.clone(),
        };
        Ok(FileSource {
            pattern,
            setup: Setup {
                node: context.node.clone(),
                base,
                options,
                compression: self.compression,
                max_expansion: self.max_expansion.map_or(1100, NonZeroU64::get),
                follow: self.follow,
                settle: self.settle.map_or(Duration::from_secs(5), |span| span.0),
                after,
                bookmarks: context.bookmarks.clone(),
            },
        })
    }

    fn encoding(&self) -> anyhow::Result<&'static Encoding> {
        let Some(label) = &self.encoding else { return Ok(UTF_8) };
        ensure!(self.format.is_text(), "`encoding` does not apply to `whole`, `parquet` or `avro`");
        Encoding::for_label_no_replacement(label.as_bytes()).with_context(|| {
            format!("`{label}` is not a known encoding, such as `windows-1252` or `shift_jis`")
        })
    }

    fn csv(&self) -> anyhow::Result<CsvOptions> {
        let any = self.delimiter.is_some() || self.header_line.is_some() || self.columns.is_some();
        ensure!(
            !any || self.format == Format::Csv,
            "`delimiter`, `header-line` and `columns` need `format: csv`"
        );
        let delimiter = match self.delimiter.as_deref().map(str::as_bytes) {
            None => None,
            Some(b"tab" | b"\\t") => Some(b'\t'),
            Some(&[byte]) if !b"\"\r\n".contains(&byte) => Some(byte),
            Some(_) => bail!("`delimiter` must be one ASCII character, such as \";\", or `tab`"),
        };
        if let Some(columns) = &self.columns {
            let distinct: HashSet<_> = columns.iter().collect();
            ensure!(
                !columns.is_empty() && distinct.len() == columns.len(),
                "`columns` needs one name for each column, all different"
            );
        }
        let header_line = self.header_line.map(NonZeroU64::get);
        Ok(CsvOptions { delimiter, header_line, columns: self.columns.clone() })
    }
}

struct FileSource {
    /// `None` for standard input.
    pattern: Option<Pattern>,
    setup: Setup,
}

/// The checked settings.
struct Setup {
    node: Arc<str>,
    base: PathBuf,
    options: Options,
    compression: Option<Compression>,
    max_expansion: u64,
    follow: bool,
    settle: Duration,
    after: Option<After>,
    bookmarks: Arc<dyn Bookmarks>,
}

impl Source for FileSource {
    fn run(self: Box<Self>, intake: Arc<dyn Intake>) -> anyhow::Result<()> {
        match &self.pattern {
            None => stream::run(None, &self.setup, &intake),
            Some(pattern) => match pattern.pipe() {
                Some(pipe) => stream::run(Some(pipe), &self.setup, &intake),
                None => files::run(pattern, &self.setup, &*intake),
            },
        }
    }
}

impl Setup {
    fn compression(&self, path: &Path) -> Compression {
        self.compression.unwrap_or(match self.options.format {
            Format::Whole => Compression::None,
            _ => Compression::of_name(path),
        })
    }

    /// Whether the files are logs, which are read while they grow and followed through rotation.
    fn follows_logs(&self) -> bool {
        self.follow
            && self.after.is_none()
            && self.options.format.is_text()
            && self.compression.is_none_or(|compression| compression == Compression::None)
    }

    /// The length of the hole that a compressed file's text begins with, and the text after it.
    fn decompress(
        &self,
        input: impl Read + 'static,
        compression: Compression,
    ) -> io::Result<(u64, Box<dyn Read>)> {
        let text = compression.decode_with_hole(input, self.max_expansion, self.follows_logs())?;
        hole::skip(text, self)
    }

    fn say_rewritten(&self, path: &Path) {
        let shown = self.relative(path).display();
        tracing::info!(node = %self.node, "{shown} was truncated or rewritten: reading it from its start");
    }

    /// The path from the flow file's folder, if it lies there.
    fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.base).unwrap_or(path)
    }

    fn label(&self, path: &Path) -> Label {
        let path = self.relative(path);
        // A sink may write this record under its name, and it is no longer compressed.
        let unpacked = self.options.format == Format::Whole
            && self.compression(path) != Compression::None
            && Compression::of_name(path) != Compression::None;
        let name = if unpacked { path.file_stem() } else { path.file_name() };
        Label {
            attributes: vec![
                (attribute::FILENAME, name.unwrap_or_default().to_string_lossy().into()),
                (attribute::PATH, folder_of(path).to_string_lossy().into()),
            ],
            shown: path.to_string_lossy().into(),
        }
    }
}
