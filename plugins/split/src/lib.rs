//! The bundled `split` plugin.

use std::fmt::Write;
use std::hash::{BuildHasher, RandomState};
use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;
use headrace_filter::{Document, Format as Syntax};
use headrace_sdk::{Context, Output, Processor, Record, Refusal, Result, SUCCESS, Setup};
use memchr::memmem::Finder;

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
    /// pieces of one record share. All of a record's pieces must fit in the node's `limits.output`: to cut up a large
    /// file, use the file source's `format`.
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

enum Cut {
    Lines,
    Json(Box<Document>),
    At(Box<Finder<'static>>),
}

struct Split {
    cut: Cut,
    /// Random for each instance, and counted up for each record.
    identifier: u128,
    text: Vec<u8>,
}

impl Processor for Split {
    type Config = Config;

    fn new(config: Config, _: &mut Setup) -> Result<Self, Refusal> {
        let cut = match (config.format, config.delimiter.as_deref()) {
            (Some(_), Some(_)) => return Err("give `format` or `delimiter`, not both".into()),
            (_, Some("")) => return Err("`delimiter` is empty".into()),
            (_, Some(delimiter)) => Cut::At(Box::new(Finder::new(delimiter).into_owned())),
            (Some(Format::Json), _) => Cut::Json(Box::new(Document::new([]))),
            _ => Cut::Lines,
        };
        Ok(Self {
            cut,
            identifier: u128::from(RandomState::new().hash_one(())) << 64,
            text: Vec::new(),
        })
    }

    fn process(&mut self, record: Record) -> Result {
        let pieces: Vec<Output> = match &mut self.cut {
            Cut::Lines => pieces(decode(record, &mut self.text)?, &Finder::new("\n"))
                .filter(|line| !line.trim_ascii().is_empty())
                .map(|line| record.emit(SUCCESS, line.strip_suffix(b"\r").unwrap_or(line)))
                .collect(),
            Cut::At(delimiter) => pieces(record.content(), delimiter)
                .map(|piece| record.emit(SUCCESS, piece))
                .collect(),
            Cut::Json(document) => {
                let array =
                    document.load_content(Some(decode(record, &mut self.text)?), Syntax::Json)?;
                let elements =
                    document.elements(array).or_invalid("the record is not a JSON array")?;
                elements.map(|element| document.emit(record, element, Syntax::Json)).collect()
            }
        };

        self.identifier += 1;
        let (identifier, count) = (format!("{:032x}", self.identifier), pieces.len().to_string());
        let mut index = String::new();
        for (number, piece) in pieces.into_iter().enumerate() {
            index.clear();
            _ = write!(index, "{number}");
            piece.set_attribute("fragment.index", &index);
            piece.set_attribute("fragment.count", &count);
            piece.set_attribute("fragment.identifier", &identifier);
        }
        Ok(())
    }
}

fn decode<'t>(record: Record, text: &'t mut Vec<u8>) -> Result<&'t [u8]> {
    text.clear();
    let mut decoder =
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(record.reader());
    decoder.read_to_end(text).or_invalid("the record is not text")?;
    Ok(text)
}

fn pieces<'c>(mut rest: &'c [u8], delimiter: &Finder) -> impl Iterator<Item = &'c [u8]> {
    std::iter::from_fn(move || {
        let (piece, after) =
            rest.split_at(delimiter.find(rest).or((!rest.is_empty()).then_some(rest.len()))?);
        rest = after.get(delimiter.needle().len()..).unwrap_or_default();
        Some(piece)
    })
}

headrace_sdk::export!(Split as "split");
