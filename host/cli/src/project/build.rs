//! Turns a project into `processor.wasm` with its language's own toolchain.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result};

use super::{Language, PLUGIN, Project, c, embedded, go, javascript, python, rust};

impl Project {
    pub fn build(&self) -> Result<()> {
        let started = Instant::now();
        if !self.sdk().exists() {
            embedded::write_sdk(self.language, &self.sdk())?;
        }
        let staged = self.scratch(PLUGIN);
        fs::create_dir_all(self.scratch(""))
            .with_context(|| format!("cannot write in {}", self.root.display()))?;
        match self.language {
            Language::Rust => rust::build(self, &staged),
            Language::Python => python::build(self, &staged),
            Language::Js | Language::Ts => javascript::build(self, &staged),
            Language::Go => go::build(self, &staged),
            Language::C => c::build(self, &staged),
        }?;

        // A rename, so that a running flow never reads half a plugin and a failed build keeps the last one.
        let plugin = self.root.join(PLUGIN);
        fs::rename(&staged, &plugin)
            .with_context(|| format!("cannot write {}", plugin.display()))?;
        let size = bytesize::ByteSize(plugin.metadata()?.len());
        eprintln!(
            "Built {} ({size}) in {:.1} s",
            plugin.display(),
            started.elapsed().as_secs_f64()
        );
        Ok(())
    }
}
