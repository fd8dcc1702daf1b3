//! What a plugin does not carry, even from a folder that its code reads. A plugin is passed around
//! more freely than the project in which it was built.

use std::fs;
use std::path::Path;

const KEY_ENDINGS: [&str; 8] = ["env", "jks", "kdbx", "key", "keystore", "p12", "pfx", "ppk"];
const SECRET_WORDS: [&str; 6] =
    ["apikey", "credential", "credentials", "password", "secret", "secrets"];
/// Only a file as small as this is searched for a key.
const MAX_KEY_FILE: u64 = 1024 * 1024;

/// Why the file or folder at `path`, in the project at `root`, is left out.
pub(super) fn reason(root: &Path, path: &Path) -> Option<&'static str> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let ending = name.rsplit_once('.').map(|(_, ending)| ending);
    let is_code = ending == Some("py") || path.join("__init__.py").exists();
    let mut words = name.split(|letter: char| !letter.is_alphanumeric());

    if name.starts_with('.') {
        Some("it is hidden")
    } else if !path.canonicalize().is_ok_and(|target| target.starts_with(root)) {
        Some("it is a link that leads out of the project")
    } else if path.is_symlink() && path.is_dir() {
        Some("it is a link to a folder")
    } else if path.join("pyvenv.cfg").exists() || path.join("conda-meta").exists() {
        Some("it is a virtual environment")
    } else if path.join("headrace.db").exists() {
        Some("it is a data directory")
    } else if is_code {
        None
    } else if ending.is_some_and(|ending| KEY_ENDINGS.contains(&ending))
        || words.any(|word| SECRET_WORDS.contains(&word))
    {
        Some("its name suggests a secret")
    } else if has_private_key(path) {
        Some("it has a private key in it")
    } else if path.is_symlink() {
        let target = path.canonicalize().ok()?;
        target.ancestors().take_while(|&part| part != root).find_map(|part| reason(root, part))
    } else {
        None
    }
}

fn has_private_key(path: &Path) -> bool {
    let is_small = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_KEY_FILE);
    is_small
        && fs::read(path).is_ok_and(|bytes| {
            let text = String::from_utf8_lossy(&bytes);
            text.contains("PRIVATE KEY-----") || text.contains("PRIVATE KEY BLOCK-----")
        })
}
