//! The SDKs and project templates, which the binary carries so that it needs no checkout.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use include_dir::{Dir, DirEntry, include_dir};

use super::Language;

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../guest-sdk/templates");
static WIT: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../wit");
static PYTHON: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../guest-sdk/python");
static PYTHON_BUILD: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../guest-sdk/python-build");
static JS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../guest-sdk/js");
static GO: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../guest-sdk/go");
static C: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../guest-sdk/c");
// In parts, because a checkout may have a `target` folder beside them.
static RUST_SOURCE: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../guest-sdk/rust/src");
static RUST_MANIFEST: &str = include_str!("../../../../guest-sdk/rust/Cargo.toml");

/// Stands for the project's name in a template.
const PLACEHOLDER: &str = "my-processor";

pub(super) fn write_sdk(language: Language, to: &Path) -> Result<()> {
    let copy = |files: &Dir, to: &Path| write_folder(files, to, &str::to_owned);
    match language {
        Language::Rust => {
            write(&to.join("Cargo.toml"), RUST_MANIFEST)?;
            copy(&RUST_SOURCE, &to.join("src"))?;
            copy(&WIT, &to.join("wit"))
        }
        Language::Python => copy(&PYTHON, to),
        Language::Js | Language::Ts => copy(&JS, to),
        Language::Go => copy(&GO, to),
        Language::C => copy(&C, to),
    }
}

/// The scripts of a Python build. They are not part of the SDK, so a project never has old ones.
pub(super) fn write_python_build(to: &Path) -> Result<()> {
    write_folder(&PYTHON_BUILD, to, &str::to_owned)
}

pub(super) fn write_template(language: Language, name: &str, to: &Path) -> Result<()> {
    let own = match language {
        Language::Rust => "rust",
        Language::Python => "python",
        Language::Js => "js",
        Language::Ts => "ts",
        Language::Go => "go",
        Language::C => "c",
    };
    for part in ["common", own] {
        let files = TEMPLATES
            .get_dir(part)
            .with_context(|| format!("this binary lacks the {part} template"))?;
        write_folder(files, to, &|text| text.replace(PLACEHOLDER, name))?;
    }
    Ok(())
}

fn write_folder(files: &Dir, to: &Path, edit: &dyn Fn(&str) -> String) -> Result<()> {
    for entry in files.entries() {
        let path = to.join(entry.path().strip_prefix(files.path())?);
        match entry {
            DirEntry::Dir(folder) => write_folder(folder, &path, edit)?,
            DirEntry::File(file) => write(&path, &edit(&String::from_utf8_lossy(file.contents())))?,
        }
    }
    Ok(())
}

fn write(path: &Path, text: &str) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(path, text))
        .with_context(|| format!("cannot write {}", path.display()))
}
