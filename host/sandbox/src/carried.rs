//! The files that a plugin carries in its own `.wasm` file, which it sees as read-only folders.
//!
//! They are in a custom section named `headrace:files`. For each file it holds, in WebAssembly's own
//! encoding, the path (a name), the size (a `u32`) and the content compressed with Zstandard (a vector
//! of bytes). The file `a/b.txt` is `/a/b.txt` to the guest. Folders follow from the paths.
//!
//! Nothing is written to disk. A file is decompressed when it is first read, and is then shared by the
//! instances that have read it, so the many files that are never read cost only their compressed size.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use parking_lot::Mutex;
use wasm_encoder::{CustomSection, Encode, Section};
use wasmparser::{BinaryReader, Parser, Payload};

const SECTION: &str = "headrace:files";
/// A plugin is not trusted, and these two bound what its files can take of the host's memory.
pub const MAX_CARRIED_BYTES: u64 = 512 * 1024 * 1024;
const MAX_ENTRIES: usize = 100_000;
const MAX_NAME: usize = 255;
const COMPRESSION_LEVEL: i32 = 7;

/// Adds files to a plugin. Each is its path, which begins with a folder, and its content.
pub fn carry_files(
    plugin: &mut Vec<u8>,
    files: impl IntoIterator<Item = anyhow::Result<(String, Vec<u8>)>>,
) -> anyhow::Result<()> {
    let (mut data, mut checked) = (Vec::new(), CarriedFiles::default());
    let mut compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
    for file in files {
        let (path, content) = file?;
        checked.add(&path, content.len() as u64, &[])?;
        path.encode(&mut data);
        content.len().encode(&mut data);
        compressor.compress(&content)?.as_slice().encode(&mut data);
    }
    CustomSection { name: SECTION.into(), data: data.into() }.append_to(plugin);
    Ok(())
}

/// A file or a folder of one [`CarriedFiles`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct EntryId(pub usize);

const ROOT: EntryId = EntryId(0);

pub(crate) enum Entry {
    Folder { parent: EntryId, children: BTreeMap<String, EntryId> },
    File(File),
}

pub(crate) struct File {
    pub size: u64,
    compressed: Box<[u8]>,
    /// It is freed with the last instance that has read it, since only instances count in `guest-memory`.
    content: Mutex<Weak<Vec<u8>>>,
}

impl File {
    /// `None` if the file is damaged.
    pub fn content(&self) -> Option<Bytes> {
        let mut shared = self.content.lock();
        let content = shared.upgrade().or_else(|| {
            let content = zstd::bulk::decompress(&self.compressed, self.size as usize).ok()?;
            (content.len() as u64 == self.size).then(|| Arc::new(content))
        })?;
        *shared = Arc::downgrade(&content);
        Some(Bytes::from_owner(SharedContent(content)))
    }
}

struct SharedContent(Arc<Vec<u8>>);

impl AsRef<[u8]> for SharedContent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Why a path names nothing.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum BadPath {
    Missing,
    /// It goes on after the name of a file.
    NotAFolder,
    /// It is absolute, or its `..` leads out of the folder in which it starts.
    Outside,
}

pub(crate) struct CarriedFiles {
    /// The first is the root.
    entries: Vec<Entry>,
    bytes: u64,
}

impl Default for CarriedFiles {
    fn default() -> Self {
        Self { entries: vec![Entry::Folder { parent: ROOT, children: BTreeMap::new() }], bytes: 0 }
    }
}

impl CarriedFiles {
    /// A plugin without the section carries no files.
    pub fn read(plugin: &[u8]) -> anyhow::Result<Self> {
        let mut files = Self::default();
        for payload in Parser::new(0).parse_all(plugin) {
            if let Payload::CustomSection(section) = payload?
                && section.name() == SECTION
            {
                let mut reader = BinaryReader::new(section.data(), 0);
                while !reader.eof() {
                    let (path, size) = (reader.read_string()?, reader.read_var_u32()?);
                    let length = reader.read_var_u32()?;
                    files.add(path, size.into(), reader.read_bytes(length as usize)?)?;
                }
            }
        }
        Ok(files)
    }

    fn add(&mut self, path: &str, size: u64, compressed: &[u8]) -> anyhow::Result<()> {
        self.bytes += size;
        ensure!(
            self.bytes <= MAX_CARRIED_BYTES,
            "a plugin can carry at most {} MiB of files, and `{path}` passes that",
            MAX_CARRIED_BYTES >> 20
        );
        let file = File { size, compressed: compressed.into(), content: Mutex::default() };
        self.insert_with_folders(path, file).with_context(|| format!("cannot carry `{path}`"))
    }

    fn insert_with_folders(&mut self, path: &str, file: File) -> anyhow::Result<()> {
        let (folders, name) = path.rsplit_once('/').context("it is in no folder")?;
        let mut parent = ROOT;
        for name in folders.split('/') {
            parent = match self.children(parent).and_then(|children| children.get(name)) {
                Some(&existing) => existing,
                None => {
                    self.insert(parent, name, Entry::Folder { parent, children: BTreeMap::new() })?
                }
            };
        }
        self.insert(parent, name, Entry::File(file)).map(drop)
    }

    fn insert(&mut self, parent: EntryId, name: &str, entry: Entry) -> anyhow::Result<EntryId> {
        let id = EntryId(self.entries.len());
        ensure!(id.0 <= MAX_ENTRIES, "a plugin can carry at most {MAX_ENTRIES} files and folders");
        ensure!(
            !matches!(name, "" | "." | "..") && name.len() <= MAX_NAME,
            "`{name}` is not a name for a file or a folder"
        );
        let Entry::Folder { children, .. } = &mut self.entries[parent.0] else {
            bail!("a file has the name of one of its folders");
        };
        ensure!(children.insert(name.into(), id).is_none(), "the path is there twice");
        self.entries.push(entry);
        Ok(id)
    }

    pub fn entry(&self, id: EntryId) -> &Entry {
        &self.entries[id.0]
    }

    /// `None` for a file.
    pub fn children(&self, id: EntryId) -> Option<&BTreeMap<String, EntryId>> {
        match self.entry(id) {
            Entry::Folder { children, .. } => Some(children),
            Entry::File(_) => None,
        }
    }

    /// The folders that the guest finds directly under `/`.
    pub fn top_folders(&self) -> impl Iterator<Item = (&str, EntryId)> {
        self.children(ROOT).into_iter().flatten().map(|(name, &id)| (name.as_str(), id))
    }

    /// Follows a relative path from the folder `start`.
    pub fn find(&self, start: EntryId, path: &str) -> Result<EntryId, BadPath> {
        match path {
            "" => return Err(BadPath::Missing),
            _ if path.starts_with('/') => return Err(BadPath::Outside),
            _ => {}
        }
        path.split('/').try_fold(start, |here, name| {
            let Entry::Folder { parent, children } = self.entry(here) else {
                return Err(BadPath::NotAFolder);
            };
            match name {
                "" | "." => Ok(here),
                ".." if here == start => Err(BadPath::Outside),
                ".." => Ok(*parent),
                _ => children.get(name).copied().ok_or(BadPath::Missing),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EMPTY_MODULE: &[u8] = b"\0asm\x01\0\0\0";

    fn plugin_with(paths: &[&str]) -> anyhow::Result<Vec<u8>> {
        let mut plugin = EMPTY_MODULE.to_vec();
        let files = paths.iter().map(|&path| Ok((path.to_owned(), path.as_bytes().to_vec())));
        carry_files(&mut plugin, files).map(|()| plugin)
    }

    /// A plugin with one file, whose stated size need not be true.
    fn plugin_stating(size: u32, compressed: &[u8]) -> Vec<u8> {
        let (mut plugin, mut data) = (EMPTY_MODULE.to_vec(), Vec::new());
        "a/b".encode(&mut data);
        size.encode(&mut data);
        compressed.encode(&mut data);
        CustomSection { name: SECTION.into(), data: data.into() }.append_to(&mut plugin);
        plugin
    }

    fn content(files: &CarriedFiles, path: &str) -> Option<Bytes> {
        match files.entry(files.find(ROOT, path).unwrap()) {
            Entry::File(file) => file.content(),
            Entry::Folder { .. } => panic!("{path} is a folder"),
        }
    }

    #[test]
    fn paths_are_followed_as_on_a_disk_and_stay_in_their_folder() {
        let files = CarriedFiles::read(&plugin_with(&["a/b/é", "a/c", "z/d"]).unwrap()).unwrap();
        assert_eq!(files.top_folders().map(|(name, _)| name).collect::<Vec<_>>(), ["a", "z"]);
        assert_eq!(content(&files, "a/./b//../b/é").unwrap(), "a/b/é");

        let a = files.find(ROOT, "a/").unwrap();
        for (path, cause) in [
            ("", BadPath::Missing),
            ("b/x", BadPath::Missing),
            ("c/", BadPath::NotAFolder),
            ("c/../c", BadPath::NotAFolder),
            ("/a/c", BadPath::Outside),
            ("b/../../z/d", BadPath::Outside),
        ] {
            assert_eq!(files.find(a, path), Err(cause), "{path}");
        }
    }

    #[test]
    fn paths_that_no_disk_could_have_are_refused() {
        for (paths, cause) in [
            (&["a"][..], "in no folder"),
            (&["/a/b"], "not a name"),
            (&["a/../b"], "not a name"),
            (&["a/b", "a/b"], "twice"),
            (&["a/b", "a/b/c"], "a file has the name"),
        ] {
            let error = format!("{:#}", plugin_with(paths).unwrap_err());
            assert!(error.contains(cause), "{paths:?}: {error}");
        }
        let too_deep = "a/".repeat(MAX_ENTRIES) + "b";
        assert!(format!("{:#}", plugin_with(&[&too_deep]).unwrap_err()).contains("at most 100000"));
    }

    #[test]
    fn a_stated_size_is_bounded_and_checked() {
        let compressed = zstd::bulk::compress(b"four", 1).unwrap();
        let error = CarriedFiles::read(&plugin_stating(u32::MAX, &compressed)).err().unwrap();
        assert!(error.to_string().contains("at most 512 MiB"), "{error}");
        for (size, expected) in [(3, None), (4, Some("four".into())), (5, None)] {
            let files = CarriedFiles::read(&plugin_stating(size, &compressed)).unwrap();
            assert_eq!(content(&files, "a/b"), expected);
        }
    }
}
