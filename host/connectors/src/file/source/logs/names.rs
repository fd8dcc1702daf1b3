//! The names that rotation gives to a log, and the order of age that they stand for.

use std::path::Path;

use crate::file::read::Compression;

/// What rotation added to a log's name, apart from the extension of a compressed file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Suffix {
    /// Nothing, as in `app.log.gz`.
    OnlyCompressed,
    /// As in `app.log.2`.
    Counter(u64),
    /// The groups of digits, as in `app.log-20260131`, `0.log.20260131-235959` and
    /// `app-2026-01-31.log`. If the year comes first, they sort by age.
    Date { numbers: Vec<u64>, year_first: bool },
}

/// Where a name has its suffix. Only `Usual` is enough to take a file for a rotated copy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    /// One of the names that [`origins`] knows.
    Usual,
    /// A counter before the extension, as in `app.2.log`. Most rotations never give out 0, so
    /// `app.0.log` has a form of its own.
    Inner { is_zero: bool },
    /// A further ending after the suffix, as in `app.log.2.old`.
    Ending(String),
}

const SEPARATORS: [char; 3] = ['.', '-', '_'];

/// The names of the logs that a file of this name could be a rotated copy of.
pub fn origins(name: &str) -> Vec<(String, Suffix)> {
    let plain = uncompressed(name);
    let stem = plain.unwrap_or(name);
    let mut origins = Vec::new();
    origins.extend(splits(stem).map(|(log, suffix)| (log.to_owned(), suffix)));
    // Only a date counts before the extension, because `app.2.log` is as likely another live log.
    if let Some((front, extension)) = stem.rsplit_once('.')
        && extension.starts_with(char::is_alphabetic)
    {
        let dated = splits(front).filter(|(_, suffix)| matches!(suffix, Suffix::Date { .. }));
        origins.extend(dated.map(|(log, suffix)| (format!("{log}.{extension}"), suffix)));
    }
    origins.extend(plain.map(|log| (log.to_owned(), Suffix::OnlyCompressed)));
    origins
}

/// Like [`origins`], but also for the forms that may just as well be the names of other files.
pub fn possible_origins(name: &str) -> Vec<(String, Suffix, Form)> {
    let usual = origins(name).into_iter().map(|(log, suffix)| (log, suffix, Form::Usual));
    let mut possible: Vec<_> = usual.collect();
    let Some((front, ending)) = uncompressed(name).unwrap_or(name).rsplit_once('.') else {
        return possible;
    };
    if ending.starts_with(char::is_alphabetic) && being_compressed(name).is_none() {
        for (log, suffix) in splits(front) {
            if let Suffix::Counter(counter) = suffix {
                let form = Form::Inner { is_zero: counter == 0 };
                possible.push((format!("{log}.{ending}"), suffix.clone(), form));
            }
            possible.push((log.into(), suffix, Form::Ending(ending.into())));
        }
    }
    possible
}

/// What the names of a log and of all its copies begin with.
pub fn stem(log: &str) -> &str {
    log.rsplit_once('.').map_or(log, |(stem, _)| stem)
}

/// The name that a compressed file had before it was compressed.
pub fn uncompressed(name: &str) -> Option<&str> {
    let is_compressed = Compression::of_name(Path::new(name)) != Compression::None;
    name.rsplit_once('.').filter(|_| is_compressed).map(|(stem, _)| stem)
}

/// Whether the kubelet is compressing a rotated log into this file, which it then renames.
pub fn is_being_compressed_into(path: &Path) -> bool {
    let rotated = path.file_name().and_then(|name| being_compressed(name.to_str()?));
    rotated.is_some_and(|rotated| path.with_file_name(rotated).exists())
}

/// The name of the rotated log that the kubelet would compress into a file of this name.
fn being_compressed(name: &str) -> Option<&str> {
    let is_dated = |name: &&str| splits(name).any(|(_, it)| matches!(it, Suffix::Date { .. }));
    name.strip_suffix(".tmp").filter(is_dated)
}

/// Each way to cut a suffix from the end of `name`, the longest suffix first.
fn splits(name: &str) -> impl Iterator<Item = (&str, Suffix)> {
    let cuts = name.match_indices(SEPARATORS).filter(|(at, _)| *at > 0);
    cuts.filter_map(|(at, separator)| Some((&name[..at], suffix(separator, &name[at + 1..])?)))
}

fn suffix(separator: &str, text: &str) -> Option<Suffix> {
    let groups = || text.split(['.', '-', '_', ':', 'T']);
    let number = |group: &str| group.parse().ok().filter(|_| !group.starts_with('+'));
    let numbers: Vec<u64> = groups().map(number).collect::<Option<_>>()?;
    if let (".", [counter], ..=3) = (separator, &numbers[..], text.len()) {
        return Some(Suffix::Counter(*counter));
    }
    let begins_with_year = |group: &str| group.len() >= 4 && group.starts_with("20");
    let is_unix_time = |group: &str| matches!(group.len(), 10 | 13) && group.starts_with('1');
    let ends_with_year = |group: &str| group.len() == 8 && group[4..].starts_with("20");
    let year_first = groups().take(1).any(|group| begins_with_year(group) || is_unix_time(group));
    let has_year =
        year_first || groups().any(|group| begins_with_year(group) || ends_with_year(group));
    (has_year && text.len() >= 6).then_some(Suffix::Date { numbers, year_first })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_copy(name: &str, log: &str) -> bool {
        origins(name).iter().any(|(origin, _)| origin == log)
    }

    #[test]
    fn the_names_that_rotation_gives_lead_back_to_the_log() {
        for name in [
            "app.log.1",
            "app.log.12.gz",
            "app.log.gz",
            "app.log-20260131",
            "app.log-2026013123.zst",
            "app.log-31012026",
            "app.log.31-01-2026",
            "app.log-1769903999",
            "app.log.20260131-235959.gz",
            "app.log.2026-01-31.3",
            "app-2026-01-31T23-59-59.123.log.gz",
        ] {
            assert!(is_copy(name, "app.log"), "{name}");
        }
    }

    #[test]
    fn the_names_of_other_logs_do_not() {
        for name in
            ["app.log", "app.2.log", "app-2.log", "app.log-2", "app.log.4711", "app.log.err", ".1"]
        {
            assert!(!is_copy(name, "app.log"), "{name}");
        }
    }
}
