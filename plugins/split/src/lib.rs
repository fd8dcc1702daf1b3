//! The bundled `split` plugin.

mod pieces;
mod progress;

use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, Read};

use encoding_rs::{Encoding, UTF_8};
use headrace_filter::{Document, Format as Syntax};
use headrace_sdk::{
    Context, Error, Output, Processor, REMAINDER, Record, Refusal, Result, SUCCESS, Setup,
};
use memchr::memmem::Finder;

use pieces::{Cut, Pieces};
use progress::{Allowance, Progress};

headrace_sdk::choices! {
    enum Format {
        Lines = "lines",
        Json = "json",
    }
}

headrace_sdk::properties! {
    /// Splits a record into its lines, at a delimiter, or into the elements of a JSON array.
    ///
    /// Each piece has the attributes `fragment.index`, from 0, `fragment.count`, and `fragment.identifier`, which the
    /// pieces of one record share. A record is checked whole before its first piece goes out. A large one is then cut
    /// a few thousand pieces at a time, as the next node takes them, so memory does not grow with it. Only UTF-16 must
    /// fit in the node's `limits.memory`.
    ///
    /// ```yaml
    /// plugin: split
    /// with: {format: json}
    /// ```
    struct Config {
        /// `lines` takes LF or CRLF, and leaves out blank lines. `json` takes an array, and writes each element as
        /// compact JSON. Both read UTF-8, and UTF-16 with a byte-order mark. It is `lines` unless `delimiter` is given.
        format: Option<Format>,
        /// Splits the bytes at this text instead. Empty pieces are kept, except after the last delimiter.
        delimiter: Option<String>,
    }
}

struct Split {
    cut: Cut,
    document: Document,
    /// Random for each instance, and counted up for each record.
    identifier: u128,
    buffer: Vec<u8>,
}

impl Processor for Split {
    type Config = Config;

    fn new(config: Config, _: &mut Setup) -> Result<Self, Refusal> {
        let cut = match (config.format, config.delimiter.as_deref()) {
            (Some(_), Some(_)) => return Err("give `format` or `delimiter`, not both".into()),
            (_, Some("")) => return Err("`delimiter` is empty".into()),
            (_, Some(delimiter)) => Cut::At(Box::new(Finder::new(delimiter).into_owned())),
            (Some(Format::Json), _) => Cut::Json,
            _ => Cut::Lines,
        };
        let identifier = u128::from(RandomState::new().hash_one(())) << 64;
        Ok(Self { cut, document: Document::new([]), identifier, buffer: Vec::new() })
    }

    fn process(&mut self, record: Record) -> Result {
        let earlier = Progress::of(record, &self.cut);
        let (offset, transcoded) = match (&earlier, &self.cut) {
            (Some(progress), _) => (progress.offset, None),
            (None, Cut::At(_)) => (0, None),
            (None, _) => text_start(record)?,
        };
        let first = earlier.as_ref().map_or(0, |progress| progress.index);
        let step = match &transcoded {
            Some(text) => self.cut_some(record, text.as_bytes(), first)?,
            None => self.cut_some(record, record.reader_at(offset), first)?,
        };
        let (count, identifier) = earlier.map_or_else(
            || {
                self.identifier += 1;
                (step.seen, self.identifier)
            },
            |progress| (progress.count, progress.identifier),
        );

        let (count_text, identifier_text) = (count.to_string(), format!("{identifier:032x}"));
        for (index, piece) in (first..).zip(&step.outputs) {
            piece.set_attribute("fragment.index", itoa::Buffer::new().format(index));
            piece.set_attribute("fragment.count", &count_text);
            piece.set_attribute("fragment.identifier", &identifier_text);
            if record.attribute(Progress::ATTRIBUTE).is_some() {
                piece.remove_attribute(Progress::ATTRIBUTE);
            }
        }

        let index = first + step.outputs.len() as u64;
        if index < count {
            let remainder = match transcoded {
                Some(text) => record.emit(REMAINDER, text),
                None => record.transfer(REMAINDER),
            };
            let progress = Progress { offset: offset + step.length, index, count, identifier };
            progress.put_in(remainder, &self.cut);
        }
        Ok(())
    }
}

/// What one trigger has made of a record.
struct Step<'s> {
    outputs: Vec<Output<'s>>,
    /// How much of the input they cover.
    length: u64,
    /// How many pieces were read, which in a record's first step is all of them.
    seen: u64,
}

impl Split {
    /// Emits as many pieces as one trigger should. `input` starts at the piece with the index `first`.
    fn cut_some<'s>(
        &mut self,
        record: Record<'s>,
        input: impl Read,
        first: u64,
    ) -> Result<Step<'s>> {
        let mut pieces = Pieces::new(input, &self.cut, first == 0, &mut self.buffer);
        let mut allowance = Allowance::new(record);
        let mut step = Step { outputs: Vec::new(), length: 0, seen: 0 };
        // The first step reads on to the end, to count the pieces and to find any that is malformed.
        while (first == 0 || !allowance.is_spent())
            && let Some(piece) = pieces.next()?
        {
            step.seen += 1;
            let element = match self.cut {
                Cut::Json => {
                    let element = self.document.load_content(Some(piece), Syntax::Json);
                    let number = first + step.seen;
                    Some(element.map_err(|error| {
                        Error::invalid(format!("element {number} of the array: {error}"))
                    })?)
                }
                _ => None,
            };
            if !allowance.is_spent() {
                allowance.spend_on(piece);
                step.outputs.push(match element {
                    Some(element) => self.document.emit(record, element, Syntax::Json),
                    None => record.emit(SUCCESS, piece),
                });
                step.length = pieces.offset();
            }
        }
        Ok(step)
    }
}

/// Where the text starts after a byte-order mark. For UTF-16 that is the start of its UTF-8 form,
/// which is returned too.
fn text_start(record: Record) -> Result<(u64, Option<String>)> {
    let mark = Encoding::for_bom(record.reader().fill_buf().expect("streams do not fail"));
    match mark {
        None => Ok((0, None)),
        Some((encoding, length)) if encoding == UTF_8 => Ok((length as u64, None)),
        Some((encoding, length)) => {
            let encoded = &record.content()[length..];
            let text = encoding.decode_without_bom_handling_and_without_replacement(encoded);
            Ok((0, Some(text.or_invalid("the record is not valid UTF-16")?.into_owned())))
        }
    }
}

headrace_sdk::export!(Split as "split");
