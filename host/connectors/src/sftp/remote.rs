//! Putting files in a folder on an SFTP server.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use headrace_core::Content;
use russh::client::Handle;
use russh_sftp::client::RawSftpSession;
use russh_sftp::client::error::Error;
use russh_sftp::extensions::{FSYNC, HardlinkExtension};
use russh_sftp::protocol::{FileAttributes, OpenFlags, Packet, StatusCode};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use super::login::{Login, Verifier};
use crate::file_per_record::{Destination, NotPut, temporary_name};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The size of write that every server must accept, and how many are under way at once.
const PIECE: u64 = 32 * 1024;
const PIECES_IN_FLIGHT: usize = 32;
const POSIX_RENAME: &str = "posix-rename@openssh.com";

pub struct Remote {
    login: Arc<Login>,
    /// Ends with a slash.
    folder: String,
    /// Dropping the runtime closes the socket, whatever state it is in.
    connection: Option<(Session, Runtime)>,
}

struct Session {
    sftp: RawSftpSession,
    can_sync: bool,
    can_replace: bool,
    _ssh: Handle<Verifier>,
}

impl Remote {
    pub fn new(login: Login, folder: &str) -> Self {
        let folder = match folder.strip_prefix("~/").unwrap_or(folder) {
            "" | "~" => "./".into(),
            folder => format!("{}/", folder.trim_end_matches('/')),
        };
        Self { login: Arc::new(login), folder, connection: None }
    }

    fn connect(&self) -> anyhow::Result<(Session, Runtime)> {
        // With a thread of its own, the connection answers keepalives while the sink is idle.
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let session = runtime.block_on(async {
            let opened = timeout(CONNECT_TIMEOUT, Session::open(&self.login)).await;
            let session = opened.map_err(|_| anyhow!("the server does not answer"))??;
            let folder = &self.folder;
            let made = session.make_folders(folder, 0).await;
            ensure!(
                made.with_context(|| format!("cannot make {folder}"))?,
                "{folder} is not a folder"
            );
            Ok(session)
        })?;
        Ok((session, runtime))
    }

    /// Does `work` on the file of this name, after connecting if need be. Its outer error is the
    /// server's, and ends the connection.
    fn with_file<T>(
        &mut self,
        verb: &str,
        name: &str,
        work: impl AsyncFnOnce(&Session, &str) -> anyhow::Result<Result<T, NotPut>>,
    ) -> Result<T, NotPut> {
        let Login { user, host, port, .. } = &*self.login;
        let unavailable =
            |error| NotPut::Unavailable(format!("sftp://{user}@{host}:{port}: {error:#}"));
        let connection = self.connection.take().map_or_else(|| self.connect(), Ok);
        let (session, runtime) = connection.map_err(unavailable)?;
        let path = format!("{}{name}", self.folder);
        let outcome = runtime.block_on(work(&session, &path));
        let outcome =
            outcome.with_context(|| format!("cannot {verb} {path}")).map_err(unavailable)?;
        self.connection = Some((session, runtime));
        outcome
    }
}

impl Destination for Remote {
    fn another(&self) -> Self {
        Self { login: self.login.clone(), folder: self.folder.clone(), connection: None }
    }

    fn put(&mut self, name: &str, content: Content<'_>, replace: bool) -> Result<(), NotPut> {
        let own = self.folder.len();
        self.with_file("write", name, async |session, path| {
            session.put(path, own, content, replace).await
        })
    }

    fn holds(&mut self, name: &str, content: Content<'_>) -> Result<bool, NotPut> {
        self.with_file("compare", name, async |session, path| {
            match session.holds(path, content).await {
                // Many an account may upload and not download, and servers differ in how they say so.
                Err(Error::Status(status)) if status.status_code != StatusCode::NoSuchFile => {
                    Ok(Err(NotPut::Unreadable(Error::Status(status).to_string())))
                }
                holds => Ok(Ok(holds?)),
            }
        })
    }

    /// Each file was synced before its rename, and SFTP has no way to sync a folder.
    fn sync(&mut self) -> Result<(), String> {
        Ok(())
    }
}

impl Session {
    async fn open(login: &Login) -> anyhow::Result<Self> {
        let ssh = login.connect().await?;
        let channel = ssh.channel_open_session().await?;
        channel.request_subsystem(true, "sftp").await?;
        let sftp = RawSftpSession::new(channel.into_stream());
        sftp.set_timeout(REQUEST_TIMEOUT.as_secs());
        let offered = sftp.init().await.context("the server does not start SFTP")?.extensions;
        let (can_sync, can_replace) =
            (offered.contains_key(FSYNC), offered.contains_key(POSIX_RENAME));
        Ok(Self { sftp, can_sync, can_replace, _ssh: ssh })
    }

    /// The record's part of `path` begins at `own`. The outer error is the server's.
    async fn put(
        &self,
        path: &str,
        own: usize,
        content: Content<'_>,
        replace: bool,
    ) -> anyhow::Result<Result<(), NotPut>> {
        let taken = match found(self.sftp.lstat(path).await)? {
            Some(_) if !replace => return Ok(Err(NotPut::Exists)),
            Some(old) if old.attrs.is_dir() => {
                return Ok(Err(NotPut::BadName("it is a folder".into())));
            }
            old => old.is_some(),
        };
        if !taken && !self.make_folders(path, own).await? {
            return Ok(Err(NotPut::BadName("a file has the name of one of its folders".into())));
        }
        let temporary = temporary_name(path);
        let placed = match self.upload(&temporary, content).await {
            Ok(()) => self.rename(&temporary, path, taken).await,
            Err(error) => Err(error),
        };
        // A server that has stopped answering would only time out again.
        if let Err(Error::Status(_)) = placed {
            _ = self.sftp.remove(&temporary).await;
            if !replace && found(self.sftp.lstat(path).await)?.is_some() {
                return Ok(Err(NotPut::Exists));
            }
        }
        Ok(Ok(placed?))
    }

    async fn holds(&self, path: &str, content: Content<'_>) -> Result<bool, Error> {
        let found = self.sftp.lstat(path).await?.attrs;
        if found.is_dir() || found.size != Some(content.size()) {
            return Ok(false);
        }
        let handle = self.sftp.open(path, OpenFlags::READ, FileAttributes::empty()).await?.handle;
        let is_same = async |offset| {
            let (ours, mut theirs) = (piece_of(content, offset)?, Vec::new());
            // A server may send less than it was asked for.
            while theirs.len() < ours.len() {
                let (at, wanted) = (offset + theirs.len() as u64, ours.len() - theirs.len());
                match self.sftp.read(&handle, at, wanted as u32).await?.data {
                    data if data.is_empty() => break,
                    data => theirs.extend_from_slice(&data),
                }
            }
            Ok::<_, Error>(theirs == ours)
        };
        let pieces = stream::iter(piece_offsets(content)).map(is_same).buffered(PIECES_IN_FLIGHT);
        let holds = pieces.try_all(std::future::ready).await;
        let closed = self.sftp.close(&handle).await;
        holds.and_then(|holds| closed.map(|_| holds))
    }

    /// Makes each folder of `path` that ends at or after `from`. False if one of them is a file.
    async fn make_folders(&self, path: &str, from: usize) -> Result<bool, Error> {
        let ends: Vec<_> =
            path.match_indices('/').map(|(at, _)| at).filter(|&at| at >= from.max(1)).collect();
        // From the deepest, since an account may not be let to look at the folders above its own.
        let mut missing = Vec::new();
        for &end in ends.iter().rev() {
            match found(self.sftp.stat(&path[..end]).await)? {
                Some(entry) if entry.attrs.file_type().is_file() => return Ok(false),
                Some(_) => break,
                None => missing.push(&path[..end]),
            }
        }
        for folder in missing.into_iter().rev() {
            // Another connection may have made it since it was looked for.
            if let Err(error) = self.sftp.mkdir(folder, FileAttributes::empty()).await
                && !(matches!(error, Error::Status(_)) && self.sftp.stat(folder).await.is_ok())
            {
                return Err(error);
            }
        }
        Ok(true)
    }

    async fn upload(&self, path: &str, content: Content<'_>) -> Result<(), Error> {
        let flags = OpenFlags::CREATE | OpenFlags::EXCLUDE | OpenFlags::WRITE;
        let handle = self.sftp.open(path, flags, FileAttributes::empty()).await?.handle;
        let write = async |offset| {
            self.sftp.write(&handle, offset, piece_of(content, offset)?).await.map(drop)
        };
        let offsets = piece_offsets(content);
        stream::iter(offsets).map(write).buffered(PIECES_IN_FLIGHT).try_collect::<()>().await?;
        if self.can_sync {
            self.sftp.fsync(&handle).await?;
        }
        self.sftp.close(&handle).await.map(drop)
    }

    /// SFTP's own rename refuses a name that is taken.
    async fn rename(&self, from: &str, to: &str, taken: bool) -> Result<(), Error> {
        if taken && self.can_replace {
            // This extension's request has the same two fields.
            let paths = HardlinkExtension { oldpath: from.into(), newpath: to.into() };
            return match self.sftp.extended(POSIX_RENAME, paths.try_into()?).await? {
                Packet::Status(status) if status.status_code == StatusCode::Ok => Ok(()),
                Packet::Status(status) => Err(status.into()),
                _ => Err(Error::UnexpectedPacket),
            };
        }
        if taken {
            self.sftp.remove(to).await?;
        }
        self.sftp.rename(from, to).await.map(drop)
    }
}

fn piece_offsets(content: Content<'_>) -> impl Iterator<Item = u64> {
    (0..content.size()).step_by(PIECE as usize)
}

fn piece_of(content: Content<'_>, offset: u64) -> io::Result<Vec<u8>> {
    let mut piece = Vec::new();
    content.reader(offset).take(PIECE).read_to_end(&mut piece)?;
    Ok(piece)
}

fn found<T>(answer: Result<T, Error>) -> Result<Option<T>, Error> {
    match answer {
        Err(Error::Status(status)) if status.status_code == StatusCode::NoSuchFile => Ok(None),
        answer => answer.map(Some),
    }
}
