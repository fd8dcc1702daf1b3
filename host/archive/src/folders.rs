//! The folder that each record goes to.

use std::fmt::Write;

use anyhow::{bail, ensure};
use chrono::{DateTime, Datelike, Timelike, Utc};
use headrace_core::{Record, RecordError};

/// The longest name that file systems allow.
const LONGEST_NAME: usize = 255;
/// S3 allows 1,024 bytes for the prefix, the folders and the file's name together.
const LONGEST_PATH: usize = 512;

/// The `folders` of an archive.
pub struct Folders {
    pieces: Vec<Piece>,
    /// The names before the `=` of folders such as `day=%Y-%m-%d`.
    keys: Vec<String>,
    has_attributes: bool,
    has_times: bool,
    /// The last record's folder, and its minute if that is all that the folder depends on.
    last: String,
    last_minute: Option<i64>,
}

enum Piece {
    Text(String),
    /// The letter after the `%`.
    Time(char),
    Attribute {
        name: String,
        /// It stands after the `=` of its folder.
        is_value: bool,
    },
}

impl Folders {
    /// `text` is a valid template.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let (mut pieces, mut keys) = (Vec::new(), Vec::new());
        // The present folder as far as it is read, with a letter in the place of each time or attribute.
        let (mut rest, mut name) = (text.trim_end_matches('/'), String::new());
        let check = |name: &str| match flaw(name) {
            Some(flaw) => bail!("`folders` has a folder that {flaw}"),
            None => Ok(()),
        };
        while let Some(next) = rest.chars().next() {
            if let Some((attribute, after)) =
                rest.strip_prefix("{{").and_then(|it| it.split_once("}}"))
            {
                let is_value = name.contains('=');
                pieces.push(Piece::Attribute { name: attribute.trim().into(), is_value });
                name.push('x');
                rest = after;
                continue;
            }
            rest = &rest[next.len_utf8()..];
            match next {
                '%' => {
                    let letter = rest.chars().next().unwrap_or(' ');
                    ensure!(
                        "YmdjHMF".contains(letter),
                        "`folders` has `%{letter}`, and knows only %Y, %m, %d, %j, %H, %M and %F"
                    );
                    pieces.push(Piece::Time(letter));
                    name.push('0');
                    rest = &rest[1..];
                    continue;
                }
                '/' => check(&std::mem::take(&mut name))?,
                '=' if !name.contains('=') => {
                    keys.push(name.clone());
                    name.push(next);
                }
                _ => name.push(next),
            }
            match pieces.last_mut() {
                Some(Piece::Text(text)) => text.push(next),
                _ => pieces.push(Piece::Text(next.into())),
            }
        }
        if !text.is_empty() {
            check(&name)?;
        }
        Ok(Self {
            has_attributes: pieces.iter().any(|it| matches!(it, Piece::Attribute { .. })),
            has_times: pieces.iter().any(|it| matches!(it, Piece::Time(_))),
            pieces,
            keys,
            last: String::new(),
            last_minute: None,
        })
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().map(String::as_str)
    }

    /// The record's folder, which is empty if there are no `folders`.
    pub fn of(&mut self, record: Record<'_>) -> Result<&str, RecordError> {
        let millis = match record.timestamp() {
            _ if !self.has_times => 0,
            Some(millis) => millis,
            None => {
                return Err(RecordError::invalid(
                    "the record has no timestamp, which `folders` needs",
                ));
            }
        };
        let minute = millis.div_euclid(60_000);
        if self.last_minute != Some(minute) {
            self.last_minute = None;
            self.render(record, millis).map_err(RecordError::invalid)?;
            self.last_minute = (!self.has_attributes).then_some(minute);
        }
        Ok(&self.last)
    }

    fn render(&mut self, record: Record<'_>, millis: i64) -> Result<(), String> {
        let time =
            DateTime::from_timestamp_millis(millis).filter(|it| (0..=9999).contains(&it.year()));
        let time = time.ok_or("the record's timestamp is not in the years 0 to 9999")?;
        let path = &mut self.last;
        path.clear();
        for piece in &self.pieces {
            match piece {
                Piece::Text(text) => path.push_str(text),
                Piece::Time(letter) => push_time(*letter, time, path),
                Piece::Attribute { name, is_value } => {
                    let value = record.attribute(name).ok_or_else(|| {
                        format!("the record has no attribute `{name}`, which `folders` needs")
                    })?;
                    push_attribute(&value, *is_value, path);
                }
            }
        }
        if path.len() > LONGEST_PATH {
            return Err(format!(
                "`folders` gives the record a path of more than {LONGEST_PATH} bytes"
            ));
        }
        match path.split('/').filter(|_| self.has_attributes).find_map(flaw) {
            Some(flaw) => Err(format!("`folders` gives the record a folder that {flaw}")),
            None => Ok(()),
        }
    }
}

/// Why no folder may have this name, as the end of a sentence.
fn flaw(name: &str) -> Option<&'static str> {
    match name {
        "" => Some("has no name"),
        ".." => Some("leads out of `url`"),
        _ if name.starts_with(['_', '.']) => {
            Some("starts with `_` or `.`, which readers pass over")
        }
        _ if name.len() > LONGEST_NAME => Some("has a name of more than 255 bytes"),
        _ if name.contains(|it: char| it.is_ascii_control()) => Some("has a control character"),
        _ => None,
    }
}

fn push_time(letter: char, time: DateTime<Utc>, path: &mut String) {
    let _ = match letter {
        'Y' => write!(path, "{:04}", time.year()),
        'm' => write!(path, "{:02}", time.month()),
        'd' => write!(path, "{:02}", time.day()),
        'j' => write!(path, "{:03}", time.ordinal()),
        'H' => write!(path, "{:02}", time.hour()),
        'M' => write!(path, "{:02}", time.minute()),
        _ => write!(path, "{:04}-{:02}-{:02}", time.year(), time.month(), time.day()),
    };
}

/// A key's value is percent-encoded as Hive does it, so readers get the attribute back as it was.
/// Elsewhere a slash begins a folder, and only an `=` is encoded, which would make a key.
fn push_attribute(value: &str, is_value: bool, path: &mut String) {
    for character in value.chars() {
        let is_special = character.is_ascii_control() || "\"#%'*/:?\\{[]^".contains(character);
        if character == '=' || (is_value && is_special) {
            let _ = write!(path, "%{:02X}", character as u8);
        } else {
            path.push(character);
        }
    }
}
