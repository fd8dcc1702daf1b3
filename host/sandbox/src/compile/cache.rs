//! The compile cache: a folder with one file for each artifact, which hosts may share.
//!
//! Wasmtime's own cache is no use here, because it cannot be asked for an entry without compiling
//! what it lacks. A file appears in one step, by a rename. Its modification time is that of its last
//! use, and the least recently used files are deleted when the folder grows too large.

use std::fs::{self, File, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::SystemTime;

use wasmtime::Engine;

use super::artifact::Artifact;
use crate::encode::ADAPTER;

const CAPACITY: u64 = 512 * 1024 * 1024;

pub(super) struct Cache {
    folder: PathBuf,
    /// A hash of all but the plugin that decides what an artifact holds.
    compiler: u64,
    capacity: u64,
    warning: Once,
}

impl Cache {
    pub fn new(folder: &Path, engine: &Engine) -> Self {
        let mut hasher = DefaultHasher::new();
        (engine.precompile_compatibility_hash(), ADAPTER, env!("CARGO_PKG_VERSION"))
            .hash(&mut hasher);
        let (folder, compiler) = (folder.to_owned(), hasher.finish());
        Self { folder, compiler, capacity: CAPACITY, warning: Once::new() }
    }

    pub fn get(&self, digest: &str) -> Option<Artifact> {
        let (mut file, mut bytes) = (File::open(self.path(digest)).ok()?, Vec::new());
        file.read_to_end(&mut bytes).ok()?;
        // This fails in a cache that is read-only, from which nothing is deleted either.
        _ = file.set_modified(SystemTime::now());
        Some(Artifact(bytes))
    }

    /// A cache that cannot be written costs only time, so that is a warning.
    pub fn put(&self, digest: &str, artifact: &Artifact) {
        let path = self.path(digest);
        if let Err(cause) = self.write(&path, artifact).and_then(|()| self.trim(&path)) {
            let folder = self.folder.display();
            self.warning.call_once(|| {
                tracing::warn!(
                    "plugins are compiled at every start: cannot use the cache {folder}: {cause}"
                );
            });
        }
    }

    fn path(&self, digest: &str) -> PathBuf {
        let hash = digest.trim_start_matches("sha256:");
        self.folder.join(format!("{hash}-{:016x}.zst", self.compiler))
    }

    fn write(&self, path: &Path, artifact: &Artifact) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        // Others may read it, so that an image's build can fill the cache for the user who runs it.
        let mut draft = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o644))
            .tempfile_in(&self.folder)?;
        draft.write_all(&artifact.0)?;
        draft.persist(path)?;
        Ok(())
    }

    /// Deletes the files that do not fit, but never `newest`. The drafts of killed hosts go this way too.
    fn trim(&self, newest: &Path) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            let about = entry.metadata().ok().filter(|about| about.is_file())?;
            Some((about.modified().ok()?, about.len(), entry.path()))
        };
        let mut files: Vec<_> =
            fs::read_dir(&self.folder)?.flatten().filter_map(describe).collect();
        files.sort_unstable();
        let mut total: u64 = files.iter().map(|(_, size, _)| size).sum();
        for (_, size, path) in files {
            if total > self.capacity && path != newest {
                // Another host may have deleted it first.
                _ = fs::remove_file(path);
                total -= size;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_least_recently_used_entries_make_room() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { capacity: 30, ..Cache::new(folder.path(), &Engine::default()) };
        for (second, digest) in (1..).zip(["a", "b", "c"]) {
            cache.put(digest, &Artifact(vec![0; 10]));
            let written = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
            File::open(cache.path(digest)).unwrap().set_modified(written).unwrap();
        }
        let kept = || ["a", "b", "c", "d", "e"].map(|digest| cache.path(digest).exists());

        assert!(cache.get("a").is_some());
        cache.put("d", &Artifact(vec![0; 10]));
        assert_eq!(kept(), [true, false, true, true, false]);
        cache.put("e", &Artifact(vec![0; 40]));
        assert_eq!(kept(), [false, false, false, false, true]);
    }
}
