//! Processor projects, for `headrace new`, `headrace build` and `headrace dev`.
//!
//! A project is a folder with the author's source and a copy of its language's SDK in `sdk/`.
//! What a build installs or leaves behind goes in `.build/`, and the result is `processor.wasm`.

mod build;
mod c;
mod embedded;
mod go;
mod javascript;
mod python;
mod running_step;
mod rust;
mod tools;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;

pub use running_step::exit_with_build;

/// The built plugin, in the project's folder.
pub const PLUGIN: &str = "processor.wasm";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Language {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(alias = "javascript")]
    Js,
    #[value(alias = "typescript")]
    Ts,
    #[value(alias = "golang")]
    Go,
    C,
}

impl Language {
    /// The file by which a project in this language is known.
    fn marker(self) -> &'static str {
        match self {
            Self::Rust => "Cargo.toml",
            Self::Python => "processor.py",
            Self::Js => "processor.js",
            Self::Ts => "processor.ts",
            Self::Go => "go.mod",
            Self::C => "processor.c",
        }
    }

    /// The file that a new project has its processor in.
    pub fn source(self) -> &'static str {
        match self {
            Self::Rust => "src/lib.rs",
            Self::Go => "processor.go",
            _ => self.marker(),
        }
    }
}

pub struct Project {
    /// Absolute, because tools run inside it.
    pub root: PathBuf,
    language: Language,
}

impl Project {
    /// Writes a small project that builds, passes its tests and runs. It is named after its folder.
    pub fn create(folder: &Path, language: Language) -> Result<()> {
        embedded::write_template(
            language,
            &folder.file_name().unwrap_or_default().to_string_lossy(),
            folder,
        )?;
        embedded::write_sdk(language, &folder.join("sdk"))
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let root =
            folder.canonicalize().with_context(|| format!("cannot open {}", folder.display()))?;
        let all = Language::value_variants();
        let found: Vec<_> =
            all.iter().copied().filter(|language| root.join(language.marker()).is_file()).collect();
        let markers = |languages: &[Language]| {
            languages.iter().map(|it| it.marker()).collect::<Vec<_>>().join(", ")
        };
        match found[..] {
            [language] => Ok(Self { root, language }),
            [] => bail!(
                "{} is not a processor's folder: it has none of {}\n\
                 Start one with `headrace new NAME --lang LANGUAGE`.",
                root.display(),
                markers(all)
            ),
            _ => bail!(
                "cannot tell the language of {}: keep only one of {}",
                root.display(),
                markers(&found)
            ),
        }
    }

    pub fn sdk(&self) -> PathBuf {
        self.root.join("sdk")
    }

    /// A place for something that a build can make again.
    fn scratch(&self, name: &str) -> PathBuf {
        self.root.join(".build").join(name)
    }

    /// The author's folders, each with the files directly in it.
    pub fn sources(&self) -> Result<Vec<(PathBuf, Vec<PathBuf>)>> {
        let mut sources = Vec::new();
        let mut pending = vec![self.root.clone()];
        while let Some(folder) = pending.pop() {
            let mut files = Vec::new();
            for entry in
                folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))?
            {
                let entry = entry?;
                let path = entry.path();
                if is_source(&path) {
                    if entry.file_type()?.is_dir() { pending.push(path) } else { files.push(path) }
                }
            }
            files.sort();
            sources.push((folder, files));
        }
        Ok(sources)
    }
}

/// False for what builds, package managers and editors write.
pub fn is_source(path: &Path) -> bool {
    const MADE: [&str; 7] = [
        PLUGIN,
        "target",
        "node_modules",
        "__pycache__",
        "venv",
        "Cargo.lock",
        "package-lock.json",
    ];
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    !(name.starts_with(['.', '#']) || name.ends_with('~') || MADE.contains(&&*name))
}
