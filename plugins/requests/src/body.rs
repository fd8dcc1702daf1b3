//! A response's body as text, by its `Content-Encoding` and its `Content-Type`.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::{Encoding, UTF_8};
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use headrace_filter::{Document, Format, Value};
use headrace_sdk::http::{HeaderMap, Response, header};
use headrace_sdk::{Context, Error, Result};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

/// The limit on a decompressed body. The SDK puts the same limit on the bytes that arrive.
const MAX_BYTES: u64 = 64 << 20;
/// Each layer of compression has a decoder with its own memory.
const MAX_ENCODINGS: usize = 3;
/// How much of a body an error quotes.
const QUOTED_BYTES: usize = 200;

/// Whether the body is JSON or some other text.
pub fn format(headers: &HeaderMap) -> Format {
    let media_type = content_type(headers).next().unwrap_or_default().to_ascii_lowercase();
    if media_type.ends_with("/json") || media_type.ends_with("+json") {
        Format::Json
    } else {
        Format::Text
    }
}

/// Adds the body to the document. An empty one is `null`.
pub fn read(response: &Response<Vec<u8>>, format: Format, into: &mut Document) -> Result<Value> {
    let plain = plain(response.headers(), response.body())?;
    match text(response.headers(), &plain)?.as_bytes() {
        [] => Ok(Value::NULL),
        text => into.add(text, format).or_invalid("the response is not JSON"),
    }
}

/// Makes the JSON body the document's input, and the response's headers its `$headers`.
pub fn load(response: &Response<Vec<u8>>, into: &mut Document) -> Result<Value> {
    let plain = plain(response.headers(), response.body())?;
    let text = text(response.headers(), &plain)?;
    let content = Some(text.as_bytes()).filter(|bytes| !bytes.is_empty());
    let headers = response.headers().iter();
    let headers = headers.map(|(name, value)| (name.as_str().as_bytes(), value.as_bytes()));
    into.load_json(content, headers).or_invalid("the response is not JSON")
}

/// The whole body, decompressed.
fn plain<'b>(headers: &HeaderMap, body: &'b [u8]) -> Result<Cow<'b, [u8]>> {
    const DAMAGED: &str = "the response cannot be decompressed";
    if body.is_empty() || !headers.contains_key(header::CONTENT_ENCODING) {
        return Ok(body.into());
    }
    // It is measured first, since a buffer that doubled its way to the limit would not fit in memory.
    let mut measured = decompressed(headers, body)?.take(MAX_BYTES + 1);
    let size = io::copy(&mut measured, &mut io::sink()).or_invalid(DAMAGED)?;
    drop(measured);
    if size > MAX_BYTES {
        return Err(Error::invalid("the response is larger than 64 MiB when it is decompressed"));
    }
    let mut bytes = vec![0; size as usize];
    decompressed(headers, body)?.read_exact(&mut bytes).or_invalid(DAMAGED)?;
    Ok(bytes.into())
}

/// The text of a decompressed body. One that is not in its charset is `invalid`.
fn text<'b>(headers: &HeaderMap, plain: &'b [u8]) -> Result<Cow<'b, str>> {
    match encoding(headers, plain)?.decode(plain) {
        (text, _, false) => Ok(text),
        (_, used, true) => Err(Error::invalid(format!("the response is not {} text", used.name()))),
    }
}

/// The beginning of the body on one line, as far as it can be read.
pub(crate) fn quotation(headers: &HeaderMap, body: &[u8]) -> String {
    let mut bytes = Vec::new();
    if let Ok(reader) = decompressed(headers, body) {
        _ = reader.take(QUOTED_BYTES as u64).read_to_end(&mut bytes);
    }
    let (text, ..) = encoding(headers, &bytes).unwrap_or(UTF_8).decode(&bytes);
    // A server may echo a secret, and the host can mask only a whole one, so no word is cut in two.
    let whole = match bytes.len() {
        QUOTED_BYTES => text.trim_end_matches(|last: char| !last.is_whitespace() && last != '"'),
        _ => &text,
    };
    whole.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The media type, and then its parameters.
fn content_type(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let text = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    text.unwrap_or_default().split(';').map(str::trim)
}

fn encoding(headers: &HeaderMap, bytes: &[u8]) -> Result<&'static Encoding> {
    let mut parameters = content_type(headers).filter_map(|parameter| parameter.split_once('='));
    let Some((_, label)) = parameters.find(|(name, _)| name.eq_ignore_ascii_case("charset")) else {
        return Ok(UTF_8);
    };
    let label = label.trim_matches('"');
    let named = Encoding::for_label_no_replacement(label.as_bytes());
    // JSON is UTF-8 by its standard (RFC 8259), and some servers add a default charset to every type.
    if format(headers) == Format::Json
        && named.is_none_or(Encoding::is_ascii_compatible)
        && str::from_utf8(bytes).is_ok()
    {
        return Ok(UTF_8);
    }
    named.or_invalid(format_args!("the response has the unknown charset `{label}`"))
}

fn decompressed<'b>(headers: &HeaderMap, body: &'b [u8]) -> Result<Box<dyn BufRead + 'b>> {
    let lists = headers.get_all(header::CONTENT_ENCODING).iter();
    let names: Vec<_> = lists
        .flat_map(|list| list.as_bytes().split(|&byte| byte == b','))
        .map(|name| String::from_utf8_lossy(name.trim_ascii()).to_ascii_lowercase())
        .collect();
    if names.len() > MAX_ENCODINGS {
        return Err(Error::invalid(format!(
            "the response has more than {MAX_ENCODINGS} content encodings"
        )));
    }
    // They are listed in the order in which they were applied.
    names.iter().rev().try_fold(Box::new(body) as Box<dyn BufRead>, |input, name| {
        let decoder: Box<dyn Read> = match name.as_str() {
            // Some servers write `none`, or a charset, for a body that is not compressed.
            "" | "identity" | "none" | "utf-8" => return Ok(input),
            "gzip" | "x-gzip" => Box::new(MultiGzDecoder::new(input)),
            "deflate" => Box::new(ZlibDecoder::new(input)),
            "br" => Box::new(brotli_decompressor::Decompressor::new(input, 4096)),
            "zstd" => Box::new(ZstdFrames { input, frame: FrameDecoder::new() }),
            _ => {
                return Err(Error::invalid(format!(
                    "the response has the unknown content encoding `{name}`"
                )));
            }
        };
        Ok(Box::new(BufReader::new(decoder)) as Box<dyn BufRead>)
    })
}

/// Reads one frame after another, since ruzstd's own reader stops after the first.
struct ZstdFrames<R> {
    input: R,
    frame: FrameDecoder,
}

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self { input, frame } = self;
        while frame.can_collect() == 0 {
            if !frame.is_finished() {
                let one_block = BlockDecodingStrategy::UptoBlocks(1);
                frame.decode_blocks(&mut *input, one_block).map_err(io::Error::other)?;
                continue;
            }
            let stated = frame.get_checksum_from_data();
            if stated.is_some() && stated != frame.get_calculated_checksum() {
                return Err(io::Error::other("its checksum is wrong"));
            }
            if input.fill_buf()?.is_empty() {
                return Ok(0);
            }
            frame.reset(&mut *input).map_err(io::Error::other)?;
        }
        frame.read(buffer)
    }
}
