//! What has been pulled, on disk.
//!
//! ```text
//! blobs/HEX   a manifest or a plugin, named by its SHA-256
//! tags/HEX    the digest of the manifest that a tag last had, named by the SHA-256 of the reference
//! ```
//!
//! Each file is renamed into its place, so processes can share the folder. A tag is written after the
//! blobs that it leads to. A blob is checked against its name whenever it is read.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::Reference;
use crate::artifact::Layer;
use crate::digest::Digest;

/// With no folder, it keeps nothing.
pub(crate) struct Cache(pub Option<PathBuf>);

impl Cache {
    /// The plugin of this manifest, if both are here and whole.
    pub fn plugin(&self, manifest: &Digest) -> Option<Vec<u8>> {
        self.blob(&Layer::of(&self.blob(manifest)?).ok()?.digest)
    }

    pub fn blob(&self, digest: &Digest) -> Option<Vec<u8>> {
        let path = self.blob_path(digest)?;
        let bytes = fs::read(&path).ok()?;
        if Digest::of(&bytes) != *digest {
            tracing::warn!("{} is damaged, so it has to be pulled again", path.display());
            // If it cannot be removed, it is only found to be damaged again.
            let _ = fs::remove_file(&path);
            return None;
        }
        Some(bytes)
    }

    pub fn tag(&self, tag: &Reference) -> Option<Digest> {
        Digest::parse(&fs::read_to_string(self.tag_path(tag)?).ok()?)
    }

    pub fn put_blob(&self, digest: &Digest, bytes: &[u8]) -> io::Result<()> {
        self.blob_path(digest).map_or(Ok(()), |path| replace(&path, bytes))
    }

    pub fn put_tag(&self, tag: &Reference, manifest: &Digest) -> io::Result<()> {
        match self.tag_path(tag) {
            Some(path) if self.tag(tag).as_ref() != Some(manifest) => {
                replace(&path, manifest.to_string().as_bytes())
            }
            _ => Ok(()),
        }
    }

    pub fn forget_tag(&self, tag: &Reference) {
        // Most often there is no such file.
        let _ = self.tag_path(tag).map(fs::remove_file);
    }

    fn blob_path(&self, digest: &Digest) -> Option<PathBuf> {
        Some(self.0.as_ref()?.join("blobs").join(digest.hex()))
    }

    fn tag_path(&self, tag: &Reference) -> Option<PathBuf> {
        Some(self.0.as_ref()?.join("tags").join(Digest::of(tag.to_string().as_bytes()).hex()))
    }
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().expect("every file of the cache is in a folder");
    let write = || -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        // The power cut that restarts this host may have stopped the registry too.
        file.as_file().sync_all()?;
        file.persist(path)?;
        fs::File::open(folder)?.sync_all()
    };
    write().map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", folder.display())))
}
