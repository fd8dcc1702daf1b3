//! Which log a path belongs to, going by names and links.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::names::{self, Form};
use super::survey::file_name;

/// A file belongs to the log whose rotated name it has. Otherwise it is a log of its own.
pub fn log_of(place: &Path, logs: &HashSet<&PathBuf>) -> PathBuf {
    origins_of(place).into_iter().find(|log| logs.contains(log)).unwrap_or_else(|| place.into())
}

/// The paths of the logs that this file could be a rotated copy of, by its name.
pub fn origins_of(place: &Path) -> Vec<PathBuf> {
    let origins = names::origins(file_name(place)).into_iter();
    origins.map(|(name, _)| place.with_file_name(name)).collect()
}

/// Rotated copies lie beside the file that a link leads to. A link that leads to one of its own
/// rotated names, as `app.log` to `app-20260131.log`, is the log itself: its writer rotates it by
/// pointing it at a new file. A bookmark can only hold UTF-8.
pub fn resolve(path: &Path) -> PathBuf {
    let Some(real) = path.canonicalize().ok().filter(|real| real.to_str().is_some()) else {
        return path.into();
    };
    let link = real.with_file_name(file_name(path));
    let is_log = link != real
        && origins_of(&real).contains(&link)
        && link.canonicalize().is_ok_and(|target| target == real);
    if is_log { link } else { real }
}

/// Whether the file has a usual name of a copy, or an unusual one and lies near such a log.
pub fn is_named_like_copy(place: &Path) -> bool {
    names::possible_origins(file_name(place)).iter().any(|(log, _, form)| {
        let mut folders = place.ancestors().skip(1).take(2);
        *form == Form::Usual || folders.any(|folder| folder.join(log).exists())
    })
}
