//! From a reference to a plugin's bytes, by way of the cache.
//!
//! A tag is resolved once in each *round*, and stands for that manifest however often it is read. So the
//! nodes of a flow agree on it, and a reload that only follows a file's change deploys nothing from the
//! registry. The first round begins with the process, and [`Puller::resolve_tags_again`] begins the next.
//!
//! In an outage a tag keeps the manifest that it last had. When the registry does answer, with "not found"
//! or "denied", the cache is not used: its owner may have withdrawn the plugin on purpose.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use oci_client::RegistryOperation;
use parking_lot::Mutex;

use crate::artifact::Layer;
use crate::cache::Cache;
use crate::connection::{Connection, PATIENCE};
use crate::digest::Digest;
use crate::error::ErrorKind;
use crate::{Error, Reference};

/// How long a registry may be silent if the cache can stand in for it.
const PATIENCE_WITH_CACHE: Duration = Duration::from_secs(5);
/// After a timeout, the cache stands in for so long without asking. A flow with many plugins then waits once.
const SKIP_AFTER_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Puller {
    cache: Cache,
    /// Outside the lock, which is held during requests, so that a signal handler never waits.
    round: AtomicU64,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    tags: HashMap<Reference, ResolvedTag>,
    /// The last timeout of each registry.
    timeouts: HashMap<String, Timeout>,
}

struct ResolvedTag {
    manifest: Digest,
    round: u64,
    /// Why it could not be resolved in that round, in which case `manifest` is from an earlier one.
    refusal: Option<Error>,
}

struct Timeout {
    round: u64,
    at: Instant,
    error: Error,
}

struct Pulled {
    manifest: Digest,
    plugin: Vec<u8>,
}

impl Puller {
    /// With no `cache` folder, everything comes from the registry.
    pub fn new(cache: Option<PathBuf>) -> Self {
        Self { cache: Cache(cache), round: AtomicU64::new(0), known: Mutex::default() }
    }

    /// Has each tag resolved again when it is next pulled.
    pub fn resolve_tags_again(&self) {
        self.round.fetch_add(1, Ordering::Relaxed);
    }

    /// The plugin's file, which has been checked against its digest.
    pub fn pull(&self, reference: &Reference) -> Result<Vec<u8>, Error> {
        if let Some(manifest) = reference.digest() {
            return self.pull_manifest(reference, manifest);
        }
        let (mut known, round) = (self.known.lock(), self.round.load(Ordering::Relaxed));
        if let Some(tag) = known.tags.get(reference).filter(|tag| tag.round == round) {
            return match &tag.refusal {
                Some(refusal) => Err(refusal.clone()),
                None => self.pull_manifest(reference, &tag.manifest),
            };
        }
        match self.resolve(reference, &mut known, round) {
            Ok(Pulled { manifest, plugin }) => {
                known
                    .tags
                    .insert(reference.clone(), ResolvedTag { manifest, round, refusal: None });
                Ok(plugin)
            }
            Err(error) => {
                // A tag that has never been resolved runs nowhere, so any later reload may try it again.
                if let Some(tag) = known.tags.get_mut(reference) {
                    (tag.round, tag.refusal) = (round, Some(error.clone()));
                }
                Err(error)
            }
        }
    }

    fn pull_manifest(&self, reference: &Reference, manifest: &Digest) -> Result<Vec<u8>, Error> {
        match self.cache.plugin(manifest) {
            Some(plugin) => Ok(plugin),
            None => Ok(self.download(&reference.pinned(manifest.clone()), PATIENCE)?.plugin),
        }
    }

    fn resolve(&self, tag: &Reference, known: &mut Known, round: u64) -> Result<Pulled, Error> {
        // Another process may have moved the tag in the cache, so this one's own memory comes first.
        let last =
            known.tags.get(tag).map(|it| it.manifest.clone()).or_else(|| self.cache.tag(tag));
        let cached = last
            .and_then(|manifest| Some(Pulled { plugin: self.cache.plugin(&manifest)?, manifest }));
        let is_recent = |it: &&Timeout| it.round == round && it.at.elapsed() < SKIP_AFTER_TIMEOUT;
        let answer = match (&cached, known.timeouts.get(tag.registry()).filter(is_recent)) {
            (None, _) => self.download(tag, PATIENCE),
            (Some(_), Some(timeout)) => Err(timeout.error.clone()),
            (Some(_), None) => self.download(tag, PATIENCE_WITH_CACHE).inspect_err(|error| {
                if error.kind == ErrorKind::Timeout {
                    let timeout = Timeout { round, at: Instant::now(), error: error.clone() };
                    known.timeouts.insert(tag.registry().to_owned(), timeout);
                }
            }),
        };
        match (answer, cached) {
            (Ok(pulled), _) => Ok(pulled),
            (Err(error), Some(cached)) if error.is_outage() => {
                let (plugin, pinned) =
                    (Digest::of(&cached.plugin), tag.pinned(cached.manifest.clone()));
                tracing::warn!(%plugin, "cannot resolve {tag}, so it stays {pinned} from the cache: {error}");
                Ok(cached)
            }
            (Err(error), _) => {
                if error.kind == ErrorKind::NotFound {
                    // Otherwise the next outage would bring a deleted tag back.
                    self.cache.forget_tag(tag);
                }
                Err(error)
            }
        }
    }

    /// Asks the registry for the manifest, and for its plugin unless the cache has that.
    fn download(&self, reference: &Reference, patience: Duration) -> Result<Pulled, Error> {
        let connection = Connection::open(reference, RegistryOperation::Pull, patience)?;
        let text = connection.manifest()?;
        let (manifest, layer) = (Digest::of(&text), Layer::of(&text)?);
        let (plugin, is_new) = match self.cache.blob(&layer.digest) {
            Some(plugin) => (plugin, false),
            None => (connection.layer(&layer)?, true),
        };
        if reference.is_tag() {
            let pinned = reference.pinned(manifest.clone());
            tracing::info!(plugin = %layer.digest, "resolved {reference} to {pinned}");
        } else {
            tracing::info!(plugin = %layer.digest, "pulled {reference}");
        }

        let keep = || -> io::Result<()> {
            if is_new {
                self.cache.put_blob(&layer.digest, &plugin)?;
            }
            if self.cache.blob(&manifest).is_none() {
                self.cache.put_blob(&manifest, &text)?;
            }
            if reference.is_tag() { self.cache.put_tag(reference, &manifest) } else { Ok(()) }
        };
        if let Err(error) = keep() {
            tracing::warn!(
                "cannot cache {reference}, so the next start needs the registry: {error}"
            );
        }
        Ok(Pulled { manifest, plugin })
    }
}
