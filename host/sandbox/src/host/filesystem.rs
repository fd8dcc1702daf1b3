//! `wasi:filesystem`: the files that the plugin carries, beside the folders of its `allow.dirs`.
//!
//! Both kinds of handle are in one table. A call on a carried file is answered here, from memory, and
//! any other is passed to wasmtime's own implementation.

use std::collections::hash_map;
use std::ops::Bound;

use bytes::Bytes;
use wasmtime::component::{HasData, Linker, Resource};
use wasmtime_wasi::WasiView;
use wasmtime_wasi::filesystem::{WasiFilesystemCtxView, WasiFilesystemView};
use wasmtime_wasi::p2::bindings::filesystem::preopens;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    self, Advice, Descriptor, DescriptorFlags, DescriptorStat, DescriptorType, DirectoryEntry,
    DirectoryEntryStream, ErrorCode, HostDescriptor, HostDirectoryEntryStream, MetadataHashValue,
    NewTimestamp, OpenFlags, PathFlags,
};
use wasmtime_wasi::p2::pipe::MemoryInputPipe;
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, FsError, FsResult};

use crate::carried::{BadPath, CarriedFiles, Entry, EntryId};
use crate::guest::Guest;

type Fd = Resource<Descriptor>;

/// Replaces wasmtime's own `wasi:filesystem` in the linker.
pub(crate) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    linker.allow_shadowing(true);
    types::add_to_linker::<_, HasFilesystem>(linker, |guest| Filesystem(guest))?;
    preopens::add_to_linker::<_, HasFilesystem>(linker, |guest| Filesystem(guest))
}

struct HasFilesystem;

impl HasData for HasFilesystem {
    type Data<'a> = Filesystem<'a>;
}

struct Filesystem<'a>(&'a mut Guest);

/// A carried folder whose entries are being read, in the order of their names.
struct Listing {
    folder: EntryId,
    /// Empty before the first entry.
    last: String,
}

impl Filesystem<'_> {
    fn disk(&mut self) -> WasiFilesystemCtxView<'_> {
        self.0.filesystem()
    }

    fn files(&self) -> &CarriedFiles {
        &self.0.files
    }

    /// Makes a handle of WASI's type `T` for a value of ours.
    fn push<T: 'static>(&mut self, value: impl Send + 'static) -> wasmtime::Result<Resource<T>> {
        Ok(Resource::new_own(self.0.ctx().table.push(value)?.rep()))
    }

    /// The value behind a handle, if `push` made it.
    fn ours<V: 'static>(&mut self, handle: &Resource<impl Sized + 'static>) -> Option<&mut V> {
        self.0.ctx().table.get_any_mut(handle.rep()).ok()?.downcast_mut()
    }

    fn carried(&mut self, fd: &Fd) -> Option<EntryId> {
        self.ours(fd).copied()
    }

    fn find(&self, start: EntryId, path: &str) -> Result<EntryId, ErrorCode> {
        self.files().find(start, path).map_err(|cause| match cause {
            BadPath::Missing => ErrorCode::NoEntry,
            BadPath::NotAFolder => ErrorCode::NotDirectory,
            BadPath::Outside => ErrorCode::NotPermitted,
        })
    }

    /// Refuses to change what the plugin carries.
    fn writable(&mut self, fd: Fd) -> Result<Fd, ErrorCode> {
        if self.carried(&fd).is_some() { Err(ErrorCode::ReadOnly) } else { Ok(fd) }
    }

    fn content_from(&mut self, id: EntryId, offset: u64) -> FsResult<Bytes> {
        let Guest { files, files_read, memory, .. } = &mut *self.0;
        let Entry::File(file) = files.entry(id) else { return Err(ErrorCode::IsDirectory.into()) };
        let content = match files_read.entry(id) {
            hash_map::Entry::Occupied(known) => known.into_mut(),
            hash_map::Entry::Vacant(place) => {
                memory.cover_file(file.size as usize).map_err(FsError::trap)?;
                place.insert(file.content().ok_or(ErrorCode::Io)?)
            }
        };
        Ok(content.slice(offset.min(file.size) as usize..))
    }

    fn stat_of(&self, id: EntryId) -> DescriptorStat {
        let (type_, size) = match self.files().entry(id) {
            Entry::Folder { .. } => (DescriptorType::Directory, 0),
            Entry::File(file) => (DescriptorType::RegularFile, file.size),
        };
        DescriptorStat {
            type_,
            link_count: 1,
            size,
            data_access_timestamp: None,
            data_modification_timestamp: None,
            status_change_timestamp: None,
        }
    }
}

/// C libraries make a file's inode number of this.
fn identity(id: EntryId) -> MetadataHashValue {
    MetadataHashValue { lower: id.0 as u64, upper: 0 }
}

impl preopens::Host for Filesystem<'_> {
    fn get_directories(&mut self) -> wasmtime::Result<Vec<(Fd, String)>> {
        let mut folders = preopens::Host::get_directories(&mut self.disk())?;
        for (name, id) in self.0.files.clone().top_folders() {
            folders.push((self.push(id)?, format!("/{name}")));
        }
        Ok(folders)
    }
}

impl types::Host for Filesystem<'_> {
    fn convert_error_code(&mut self, error: FsError) -> wasmtime::Result<ErrorCode> {
        self.disk().convert_error_code(error)
    }

    fn filesystem_error_code(
        &mut self,
        error: Resource<wasmtime::Error>,
    ) -> wasmtime::Result<Option<ErrorCode>> {
        self.disk().filesystem_error_code(error)
    }
}

impl HostDirectoryEntryStream for Filesystem<'_> {
    async fn read_directory_entry(
        &mut self,
        stream: Resource<DirectoryEntryStream>,
    ) -> FsResult<Option<DirectoryEntry>> {
        let files = self.0.files.clone();
        let Some(Listing { folder, last }) = self.ours(&stream) else {
            return self.disk().read_directory_entry(stream).await;
        };
        let after = (Bound::Excluded(last.as_str()), Bound::Unbounded);
        let next = files.children(*folder).and_then(|all| all.range::<str, _>(after).next());
        let Some((name, &id)) = next else { return Ok(None) };
        last.clone_from(name);
        Ok(Some(DirectoryEntry { type_: self.stat_of(id).type_, name: name.clone() }))
    }

    fn drop(&mut self, stream: Resource<DirectoryEntryStream>) -> wasmtime::Result<()> {
        if self.ours::<Listing>(&stream).is_none() {
            return HostDirectoryEntryStream::drop(&mut self.disk(), stream);
        }
        self.0.ctx().table.delete(Resource::<Listing>::new_own(stream.rep()))?;
        Ok(())
    }
}

impl HostDescriptor for Filesystem<'_> {
    async fn open_at(
        &mut self,
        fd: Fd,
        links: PathFlags,
        path: String,
        how: OpenFlags,
        access: DescriptorFlags,
    ) -> FsResult<Fd> {
        let Some(start) = self.carried(&fd) else {
            return self.disk().open_at(fd, links, path, how, access).await;
        };
        if how.intersects(OpenFlags::CREATE | OpenFlags::TRUNCATE)
            || access.contains(DescriptorFlags::WRITE)
        {
            return Err(ErrorCode::ReadOnly.into());
        }
        let id = self.find(start, &path)?;
        if how.contains(OpenFlags::DIRECTORY) && self.files().children(id).is_none() {
            return Err(ErrorCode::NotDirectory.into());
        }
        self.push(id).map_err(FsError::trap)
    }

    fn drop(&mut self, fd: Fd) -> wasmtime::Result<()> {
        if self.carried(&fd).is_none() {
            return HostDescriptor::drop(&mut self.disk(), fd);
        }
        self.0.ctx().table.delete(Resource::<EntryId>::new_own(fd.rep()))?;
        Ok(())
    }

    async fn read(&mut self, fd: Fd, length: u64, offset: u64) -> FsResult<(Vec<u8>, bool)> {
        let Some(id) = self.carried(&fd) else { return self.disk().read(fd, length, offset).await };
        let rest = self.content_from(id, offset)?;
        Ok((rest[..length.min(rest.len() as u64) as usize].to_vec(), rest.is_empty()))
    }

    fn read_via_stream(&mut self, fd: Fd, offset: u64) -> FsResult<Resource<DynInputStream>> {
        let Some(id) = self.carried(&fd) else { return self.disk().read_via_stream(fd, offset) };
        let stream: DynInputStream = Box::new(MemoryInputPipe::new(self.content_from(id, offset)?));
        Ok(self.0.ctx().table.push(stream)?)
    }

    async fn read_directory(&mut self, fd: Fd) -> FsResult<Resource<DirectoryEntryStream>> {
        let Some(folder) = self.carried(&fd) else { return self.disk().read_directory(fd).await };
        self.files().children(folder).ok_or(ErrorCode::NotDirectory)?;
        self.push(Listing { folder, last: String::new() }).map_err(FsError::trap)
    }

    async fn readlink_at(&mut self, fd: Fd, path: String) -> FsResult<String> {
        let Some(start) = self.carried(&fd) else { return self.disk().readlink_at(fd, path).await };
        self.find(start, &path)?;
        // Nothing that is carried is a link.
        Err(ErrorCode::Invalid.into())
    }

    async fn stat(&mut self, fd: Fd) -> FsResult<DescriptorStat> {
        let Some(id) = self.carried(&fd) else { return self.disk().stat(fd).await };
        Ok(self.stat_of(id))
    }

    async fn stat_at(
        &mut self,
        fd: Fd,
        links: PathFlags,
        path: String,
    ) -> FsResult<DescriptorStat> {
        let Some(start) = self.carried(&fd) else {
            return self.disk().stat_at(fd, links, path).await;
        };
        Ok(self.stat_of(self.find(start, &path)?))
    }

    async fn get_type(&mut self, fd: Fd) -> FsResult<DescriptorType> {
        let Some(id) = self.carried(&fd) else { return self.disk().get_type(fd).await };
        Ok(self.stat_of(id).type_)
    }

    async fn get_flags(&mut self, fd: Fd) -> FsResult<DescriptorFlags> {
        let Some(_) = self.carried(&fd) else { return self.disk().get_flags(fd).await };
        Ok(DescriptorFlags::READ)
    }

    async fn metadata_hash(&mut self, fd: Fd) -> FsResult<MetadataHashValue> {
        let Some(id) = self.carried(&fd) else { return self.disk().metadata_hash(fd).await };
        Ok(identity(id))
    }

    async fn metadata_hash_at(
        &mut self,
        fd: Fd,
        links: PathFlags,
        path: String,
    ) -> FsResult<MetadataHashValue> {
        let Some(start) = self.carried(&fd) else {
            return self.disk().metadata_hash_at(fd, links, path).await;
        };
        Ok(identity(self.find(start, &path)?))
    }

    async fn is_same_object(&mut self, one: Fd, other: Fd) -> wasmtime::Result<bool> {
        match (self.carried(&one), self.carried(&other)) {
            (None, None) => self.disk().is_same_object(one, other).await,
            (one, other) => Ok(one == other),
        }
    }

    async fn advise(&mut self, fd: Fd, offset: u64, length: u64, advice: Advice) -> FsResult<()> {
        let Some(_) = self.carried(&fd) else {
            return self.disk().advise(fd, offset, length, advice).await;
        };
        Ok(())
    }

    async fn sync(&mut self, fd: Fd) -> FsResult<()> {
        let Some(_) = self.carried(&fd) else { return self.disk().sync(fd).await };
        Ok(())
    }

    async fn sync_data(&mut self, fd: Fd) -> FsResult<()> {
        let Some(_) = self.carried(&fd) else { return self.disk().sync_data(fd).await };
        Ok(())
    }

    async fn write(&mut self, fd: Fd, bytes: Vec<u8>, offset: u64) -> FsResult<u64> {
        let fd = self.writable(fd)?;
        self.disk().write(fd, bytes, offset).await
    }

    fn write_via_stream(&mut self, fd: Fd, offset: u64) -> FsResult<Resource<DynOutputStream>> {
        let fd = self.writable(fd)?;
        self.disk().write_via_stream(fd, offset)
    }

    fn append_via_stream(&mut self, fd: Fd) -> FsResult<Resource<DynOutputStream>> {
        let fd = self.writable(fd)?;
        self.disk().append_via_stream(fd)
    }

    async fn set_size(&mut self, fd: Fd, size: u64) -> FsResult<()> {
        let fd = self.writable(fd)?;
        self.disk().set_size(fd, size).await
    }

    async fn set_times(
        &mut self,
        fd: Fd,
        read: NewTimestamp,
        changed: NewTimestamp,
    ) -> FsResult<()> {
        let fd = self.writable(fd)?;
        self.disk().set_times(fd, read, changed).await
    }

    async fn set_times_at(
        &mut self,
        fd: Fd,
        links: PathFlags,
        path: String,
        read: NewTimestamp,
        changed: NewTimestamp,
    ) -> FsResult<()> {
        let fd = self.writable(fd)?;
        self.disk().set_times_at(fd, links, path, read, changed).await
    }

    async fn create_directory_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        let fd = self.writable(fd)?;
        self.disk().create_directory_at(fd, path).await
    }

    async fn remove_directory_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        let fd = self.writable(fd)?;
        self.disk().remove_directory_at(fd, path).await
    }

    async fn unlink_file_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        let fd = self.writable(fd)?;
        self.disk().unlink_file_at(fd, path).await
    }

    async fn symlink_at(&mut self, fd: Fd, target: String, path: String) -> FsResult<()> {
        let fd = self.writable(fd)?;
        self.disk().symlink_at(fd, target, path).await
    }

    async fn link_at(
        &mut self,
        fd: Fd,
        links: PathFlags,
        path: String,
        new_fd: Fd,
        new_path: String,
    ) -> FsResult<()> {
        let (fd, new_fd) = (self.writable(fd)?, self.writable(new_fd)?);
        self.disk().link_at(fd, links, path, new_fd, new_path).await
    }

    async fn rename_at(
        &mut self,
        fd: Fd,
        path: String,
        new_fd: Fd,
        new_path: String,
    ) -> FsResult<()> {
        let (fd, new_fd) = (self.writable(fd)?, self.writable(new_fd)?);
        self.disk().rename_at(fd, path, new_fd, new_path).await
    }
}
