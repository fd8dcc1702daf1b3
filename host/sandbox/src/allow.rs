//! A node's `allow`: all that its guest can reach, besides clocks and random numbers.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use wasmtime_wasi::{FsPerms, WasiCtxBuilder};

use crate::Endpoint;
use crate::carried::CarriedFiles;

/// All that the plugin can reach, besides clocks and random numbers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Allow {
    /// Folders, by name. The plugin finds the one named `data` at `/data`.
    pub dirs: BTreeMap<String, Dir>,
    /// Servers that the plugin may send HTTP requests to.
    pub http: Vec<Endpoint>,
    /// The names of environment variables that the plugin may read.
    pub env: Vec<String>,
    /// The tables that the plugin may read. It gets no record until they have loaded.
    pub tables: Vec<String>,
}

impl Allow {
    /// Makes relative folders start from `base`, the flow file's folder.
    #[must_use]
    pub fn resolve(mut self, base: &Path) -> Self {
        for dir in self.dirs.values_mut() {
            dir.path = base.join(&dir.path);
        }
        self
    }

    /// Takes away what can change anything outside the sandbox: HTTP, and writing to folders.
    #[must_use]
    pub fn without_effects(mut self) -> Self {
        self.http.clear();
        self.dirs.values_mut().for_each(|dir| dir.write = false);
        self
    }

    /// Opens the folders and reads the variables. HTTP is checked request by request.
    pub(crate) fn grant(
        &self,
        wasi: &mut WasiCtxBuilder,
        files: &CarriedFiles,
    ) -> anyhow::Result<()> {
        for (name, Dir { path, write }) in &self.dirs {
            let place = name.trim_matches('/');
            ensure!(
                !place.split('/').any(|part| matches!(part, "." | "..")),
                "allow.dirs: `{name}` is the name that the plugin sees, so it cannot have `.` or \
                 `..` in it. Write, for example, `data: {name}`"
            );
            ensure!(
                files.top_folders().all(|(carried, _)| carried != place),
                "allow.dirs: the plugin has files of its own at /{place}, so give `{name}` another name"
            );
            let perms = if *write { FsPerms::ReadWrite } else { FsPerms::ReadOnly };
            wasi.preopened_dir(path, format!("/{place}"), perms).map_err(|error| {
                anyhow!("allow.dirs.{name}: cannot open the folder {}: {error}", path.display())
            })?;
        }
        for name in &self.env {
            if let Some((name, _)) = name.split_once('=') {
                return Err(anyhow!("allow.env takes only names: write `{name}`, with no value"));
            }
            if let Some(value) = std::env::var_os(name) {
                wasi.env(name, value.to_string_lossy());
            }
        }
        Ok(())
    }
}

/// A folder: its path, which is read-only, or `{path: ..., write: true}`.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(with = "DirForms")]
pub struct Dir {
    pub path: PathBuf,
    pub write: bool,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum DirForms {
    Path(PathBuf),
    Full(FullDir),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FullDir {
    path: PathBuf,
    /// Lets the plugin create, change and delete what is in the folder.
    #[serde(default)]
    write: bool,
}

/// By hand, since an untagged enum would not say which key was wrong.
impl<'de> Deserialize<'de> for Dir {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(DirVisitor)
    }
}

struct DirVisitor;

impl<'de> Visitor<'de> for DirVisitor {
    type Value = Dir;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a path, or {path: ..., write: true}")
    }

    fn visit_str<E: serde::de::Error>(self, path: &str) -> Result<Dir, E> {
        Ok(Dir { path: path.into(), write: false })
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Dir, A::Error> {
        let FullDir { path, write } = FullDir::deserialize(MapAccessDeserializer::new(map))?;
        Ok(Dir { path, write })
    }
}
