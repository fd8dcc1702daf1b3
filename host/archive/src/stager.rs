//! From a roll's spooled records to files in their places.
//!
//! All that is staged lies in `_headrace`, under names that begin with the roll's id. The manifest says
//! where each file belongs. It is stored after the files and removed after they have moved, so publishing
//! can be repeated from any point, by any host.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context as _, ensure};
use headrace_connector::Stager;
use headrace_core::{LaneId, RollId};
use serde::{Deserialize, Serialize};

use crate::spool::{Chain, Records, Spools};
use crate::store::{Move, Store, Upload};

const STAGING: &str = "_headrace";
const MANIFEST: &str = ".manifest";

#[derive(Clone)]
pub struct ArchiveStager {
    pub node: Arc<str>,
    pub store: Arc<dyn Store>,
    pub spools: Arc<Spools>,
    /// The bytes of records that a file should have.
    pub size: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    files: Vec<Move>,
}

impl Stager for ArchiveStager {
    fn place(&self) -> &str {
        self.store.url()
    }

    fn stage(&self, roll: RollId, records: &[(LaneId, Range<u64>)]) -> anyhow::Result<()> {
        let mut folders: BTreeMap<String, Vec<Chain>> = BTreeMap::new();
        for (lane, wanted) in records {
            for chain in self.spools.of(*lane).lock().chains(wanted) {
                folders.entry(chain.folder.clone()).or_default().push(chain);
            }
        }
        let expected = records.iter().map(|(_, wanted)| wanted.end - wanted.start).sum();
        let written = self.write_files(roll, &folders, expected);
        written.with_context(|| format!("cannot write to {}", self.place()))?;
        for (lane, wanted) in records {
            self.spools.of(*lane).lock().drop_before(wanted.end);
        }
        Ok(())
    }

    fn settle(
        &self,
        committed: Option<RollId>,
        needless: &dyn Fn(RollId) -> bool,
    ) -> anyhow::Result<()> {
        let settle = || {
            let mut leftovers = Vec::new();
            for object in self.store.list(STAGING)? {
                let Some(roll) = object.name.rsplit('/').next().and_then(RollId::of_name) else {
                    continue;
                };
                if Some(roll) == committed && object.name.ends_with(MANIFEST) {
                    self.publish(&object.name)?;
                }
                leftovers.extend(needless(roll).then_some(object.name));
            }
            self.store.delete(&leftovers)
        };
        settle().with_context(|| format!("cannot publish files in {}", self.place()))
    }

    fn forget(&self, lane: LaneId) {
        self.spools.forget(lane);
    }
}

impl ArchiveStager {
    fn write_files(
        &self,
        roll: RollId,
        folders: &BTreeMap<String, Vec<Chain>>,
        expected: u64,
    ) -> anyhow::Result<()> {
        let (mut upload, mut manifest) = (self.store.upload()?, Manifest::default());
        let (stem, mut written) = (format!("{roll}-{}", self.node), 0);
        for chains in folders.values() {
            for chains in chains.chunk_by(|a, b| a.layout == b.layout) {
                written += self.write_folder(chains, &stem, &mut *upload, &mut manifest)?;
            }
        }
        ensure!(written == expected, "{written} of the roll's {expected} records were found");
        upload.confirm()?;
        upload.begin(&format!("{STAGING}/{stem}{MANIFEST}"))?;
        upload.write_all(&serde_json::to_vec(&manifest)?)?;
        upload.end()?;
        Ok(upload.confirm()?)
    }

    /// Writes the records of one folder and layout, and returns how many they were.
    fn write_folder(
        &self,
        chains: &[Chain],
        stem: &str,
        upload: &mut dyn Upload,
        manifest: &mut Manifest,
    ) -> anyhow::Result<u64> {
        let (Chain { folder, layout, .. }, mut records) = (&chains[0], Records::of(chains)?);
        // A lane reads on a little before it rolls. That makes a larger file, and not a tiny second one.
        let files = records.bytes.div_ceil(self.size + self.size / 8).max(1);
        let (size, mut count) = (records.bytes.div_ceil(files).max(1), 0);
        while records.peek()?.is_some() {
            let name = format!("{stem}-{:05}", manifest.files.len());
            let (from, slash) =
                (format!("{STAGING}/{name}.part"), if folder.is_empty() { "" } else { "/" });
            upload.begin(&from)?;
            layout.write_file(upload, |visit| {
                let mut bytes = 0;
                while bytes < size
                    && let Some(record) = records.peek()?
                {
                    visit(record)?;
                    (bytes, count) = (bytes + record.len() as u64, count + 1);
                    records.pass();
                }
                Ok(())
            })?;
            upload.end()?;
            manifest
                .files
                .push(Move { from, to: format!("{folder}{slash}{name}{}", layout.ending()) });
        }
        Ok(count)
    }

    fn publish(&self, manifest: &str) -> anyhow::Result<()> {
        // If it is gone, another host has just published these files.
        let Some(json) = self.store.read(manifest)? else { return Ok(()) };
        let Manifest { files } =
            serde_json::from_slice(&json).with_context(|| format!("{manifest} is damaged"))?;
        let is_within = |name: &str| name.split('/').all(|part| !["", ".", ".."].contains(&part));
        ensure!(
            files.iter().all(|it| is_within(&it.from) && is_within(&it.to)),
            "{manifest} names a file outside the archive"
        );
        for Move { from, .. } in self.store.rename(&files)? {
            tracing::error!(
                node = &*self.node,
                "{from} is neither staged nor published in {}: its records are lost, unless \
                 another program has moved the published file",
                self.place()
            );
        }
        Ok(())
    }
}
