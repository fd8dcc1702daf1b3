//! What the commands that look into a data directory share.

use std::io::{self, BufWriter, StdoutLock, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::anyhow;
use headrace_connector::units::Span;
use headrace_core::{Time, gist};
use headrace_plan::data_directory;
use headrace_store::CommandAccess;

use crate::exit::{Error, Outcome, Status};

#[derive(clap::Args)]
pub struct Location {
    /// The flow file
    pub flow: PathBuf,
    /// The data directory that `run` was given [default: .headrace/FILE beside FILE.yaml]
    #[arg(long, value_name = "DIR", env = "HEADRACE_DATA_DIR")]
    data_dir: Option<PathBuf>,
}

impl Location {
    pub fn path(&self) -> PathBuf {
        data_directory(&self.flow, self.data_dir.as_deref())
    }

    /// `None` for a flow that has not run yet.
    pub fn open_data(&self) -> Result<Option<CommandAccess>, Error> {
        let path = self.path();
        if let Some(access) = CommandAccess::open(&path)? {
            return Ok(Some(access));
        }
        let (path, flow) = (path.display(), self.flow.display());
        if self.data_dir.is_some() {
            return Err(Error::bad_input(anyhow!("there is no data directory at {path}")));
        } else if !self.flow.is_file() {
            return Err(Error::bad_input(anyhow!("there is no flow file at {flow}")));
        }
        tracing::warn!("{path} does not exist: {flow} has not run yet, or was given --data-dir");
        Ok(None)
    }
}

/// For output of any length. It stops quietly when the reader has gone, as `head` does.
pub fn stream(write: impl FnOnce(&mut BufWriter<StdoutLock<'_>>) -> anyhow::Result<()>) -> Outcome {
    let mut out = BufWriter::new(io::stdout().lock());
    let written = write(&mut out).and_then(|()| Ok(out.flush()?));
    let gone = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    match written {
        Err(error) if !error.downcast_ref().is_some_and(gone) => Err(error.into()),
        _ => Ok(Status::Done),
    }
}

/// RFC 3339, in UTC, to the millisecond.
pub fn timestamp(time: Time) -> String {
    let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(time.as_nanos());
    humantime::format_rfc3339_millis(time).to_string()
}

pub fn now() -> Time {
    SystemTime::now().into()
}

/// Reads how long ago something was, or when it was in UTC.
pub fn parse_time(text: &str) -> Result<Time, &'static str> {
    let moment = ["", ":00", "T00:00:00"]
        .iter()
        .find_map(|rest| humantime::parse_rfc3339_weak(&format!("{text}{rest}")).ok());
    if let Some(moment) = moment {
        return Ok(moment.into());
    }
    let Span(ago) = text.trim_end_matches(" ago").parse().map_err(
        |_| "write how long ago, such as 2h, or a time in UTC, such as 2025-06-01T12:00:00Z",
    )?;
    Ok(Time::default() + now().since(Time::default() + ago))
}

/// The gist of an error message, short and safe for a terminal.
pub fn headline(message: &str) -> String {
    const MAX: usize = 100;
    let mut gist = gist(message);
    if gist.len() > MAX {
        gist.replace_range(gist.floor_char_boundary(MAX).., "…");
    }
    headrace_sandbox::sanitize(&gist)
}
