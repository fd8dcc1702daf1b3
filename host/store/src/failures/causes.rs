//! Grouping failures by their cause.
//!
//! Messages often quote the record or give its position, so hardly two are equal. Failures have one
//! cause if they have the same node and kind, and the gists of their messages differ only in quoted
//! text and in words that have a digit.

use std::borrow::Cow;
use std::collections::HashMap;

use headrace_core::attribute::ERROR_KIND;
use headrace_core::gist;
use sha2::{Digest, Sha256};

use super::{Failure, View};

/// Failures with further causes are only counted, since a plugin can make every message differ.
const MAX_CAUSES: usize = 10_000;
/// So much of a gist is compared.
const MAX_WORDS: usize = 100;
const MAX_BYTES: usize = 1000;
const VARIES: &str = "…";

/// What a [`Filter`](super::Filter) selects, by cause.
#[derive(Debug, Default)]
pub struct Causes {
    /// The largest first.
    pub groups: Vec<CauseGroup>,
    /// All the selected failures, even those that are in no group.
    pub records: u64,
    /// Those of them that a source could not read.
    pub unreadable: u64,
    /// The highest id among them.
    pub latest: Option<u64>,
}

#[derive(Debug)]
pub struct CauseGroup {
    /// Follows from the cause alone, so it stays the same while failures come and go.
    pub id: String,
    pub node: String,
    pub kind: String,
    pub records: u64,
    /// The gist, with [`VARIES`] for each word that is not the same in all the messages.
    words: Vec<String>,
}

impl CauseGroup {
    pub fn message(&self) -> String {
        self.words.concat()
    }
}

impl Causes {
    pub fn of<E>(
        failures: impl Iterator<Item = Result<Failure, E>>,
        view: View,
    ) -> Result<Self, E> {
        let (mut causes, mut groups) = (Self::default(), HashMap::<String, CauseGroup>::new());
        for failure in failures {
            let failure = failure?;
            causes.records += 1;
            causes.unreadable += u64::from(failure.is_unreadable());
            causes.latest = causes.latest.max(Some(failure.id));
            let gist = gist(&failure.message(view));
            let (words, is_full) = (words(&gist), groups.len() >= MAX_CAUSES);
            let pattern = pattern(&failure, &words);
            if is_full && !groups.contains_key(&pattern) {
                continue;
            }
            let group = groups.entry(pattern).or_insert_with_key(|pattern| CauseGroup {
                id: digest(pattern),
                node: failure.node.clone(),
                kind: kind(&failure).into(),
                records: 0,
                words: words.iter().map(|word| word.text.into()).collect(),
            });
            group.records += 1;
            for (shared, word) in group.words.iter_mut().zip(&words) {
                if shared != word.text && shared != VARIES {
                    *shared = VARIES.into();
                }
            }
        }
        causes.groups = groups.into_values().collect();
        causes.groups.sort_by(|a, b| b.records.cmp(&a.records).then_with(|| a.id.cmp(&b.id)));
        Ok(causes)
    }
}

pub(super) fn id_of(failure: &Failure, view: View) -> String {
    digest(&pattern(failure, &words(&gist(&failure.message(view)))))
}

/// A run of letters and digits, a quotation, or one other character.
struct Word<'a> {
    text: &'a str,
    may_vary: bool,
}

fn words(gist: &str) -> Vec<Word<'_>> {
    let (mut rest, mut words) =
        (&gist[..gist.floor_char_boundary(MAX_BYTES)], Vec::<Word<'_>>::new());
    while let Some(first) = rest.chars().next().filter(|_| words.len() < MAX_WORDS) {
        let follows_letter =
            || words.last().is_some_and(|last| last.text.ends_with(char::is_alphanumeric));
        let (length, may_vary) = match first {
            // An apostrophe within a word opens no quotation.
            '"' | '`' | '\'' if !follows_letter() => (quotation(rest, first), true),
            _ if first.is_alphanumeric() => {
                let length = alphanumeric_run(rest);
                (length, rest[..length].contains(|it: char| it.is_ascii_digit()))
            }
            _ => (first.len_utf8(), false),
        };
        let text;
        (text, rest) = rest.split_at(length);
        words.push(Word { text, may_vary });
    }
    words
}

/// The length of the word that `text` begins with. It goes on over `.`, `-` and `_`, as decimals,
/// file names and ids do.
fn alphanumeric_run(text: &str) -> usize {
    let end = text.find(|it: char| !it.is_alphanumeric() && !".-_".contains(it));
    text[..end.unwrap_or(text.len())].trim_end_matches(['.', '-', '_']).len()
}

/// The length of the quotation that `text` begins with. One that was cut short lasts to the end.
fn quotation(text: &str, quote: char) -> usize {
    let mut characters = text.char_indices().skip(1);
    while let Some((at, character)) = characters.next() {
        if character == quote {
            return at + 1;
        } else if character == '\\' {
            characters.next();
        }
    }
    text.len()
}

fn pattern(failure: &Failure, words: &[Word<'_>]) -> String {
    let mut pattern = format!("{}\n{}\n", failure.node, kind(failure));
    pattern.extend(words.iter().map(|word| if word.may_vary { "\n" } else { word.text }));
    pattern
}

fn digest(pattern: &str) -> String {
    hex::encode(&Sha256::digest(pattern)[..6])
}

fn kind(failure: &Failure) -> Cow<'_, str> {
    failure.record().attribute(ERROR_KIND).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_ids_and_quotations_may_vary() {
        let masked = |message: &str| -> String {
            words(&gist(message)).iter().map(|it| if it.may_vary { "_" } else { it.text }).collect()
        };
        assert_eq!(masked("a.csv:17: the row has 2 fields."), "a.csv:_: the row has _ fields.");
        assert_eq!(masked(r#"can't add "a \" b" to 'c' or `d"#), "can't add _ to _ or _");
        assert_eq!(masked("no user 7f3a-bb-1c at 1.5\nat line 3"), "no user _ at _");
        assert_eq!(
            masked("panicked at lib.rs:4:\n  | größe ünknown"),
            "panicked at lib.rs:_: größe ünknown"
        );
    }
}
