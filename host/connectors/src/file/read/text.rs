//! A window on an input's text, as UTF-8.

use std::io::{self, ErrorKind, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

/// How much is read at a time.
pub const CHUNK: usize = 256 * 1024;

/// Bytes that are not text in the input's encoding stay invalid here, so that their record fails
/// rather than going on with a replacement character in it.
pub struct Text {
    input: Box<dyn Read>,
    decoding: Decoding,
    buffer: Vec<u8>,
    /// Where the unconsumed part of `buffer` begins.
    start: usize,
    /// How much has been consumed in all.
    offset: u64,
    ended: bool,
    /// It came after bytes that are still good, and is given out after them.
    error: Option<io::Error>,
}

enum Decoding {
    /// Too little has come to hold a byte-order mark, which would overrule this encoding.
    Undecided(&'static Encoding, Vec<u8>),
    Utf8,
    Other(Decoder),
}

impl Text {
    pub fn new(input: Box<dyn Read>, encoding: &'static Encoding) -> Self {
        let decoding = Decoding::Undecided(encoding, Vec::new());
        Self { input, decoding, buffer: Vec::new(), start: 0, offset: 0, ended: false, error: None }
    }

    #[inline]
    pub fn window(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether the window reaches the end of the input.
    pub fn ended(&self) -> bool {
        self.ended
    }

    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        self.start += bytes;
        self.offset += bytes as u64;
    }

    /// Widens the window. Returns false if the input has nothing for now.
    pub fn fill(&mut self) -> io::Result<bool> {
        if let Some(error) = self.error.take() {
            return Err(error);
        }
        self.buffer.drain(..std::mem::take(&mut self.start));
        // Doubling keeps the rescans of one long record linear.
        let wanted = CHUNK.max(self.buffer.len());
        let mut encoded = Vec::new();
        let target = match &mut self.decoding {
            Decoding::Undecided(_, head) => head,
            Decoding::Utf8 => &mut self.buffer,
            Decoding::Other(_) => &mut encoded,
        };
        let before = target.len();
        match self.input.by_ref().take(wanted as u64).read_to_end(target) {
            Ok(read) => self.ended = read < wanted,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => self.error = Some(error),
        }
        let moved = target.len() > before || self.ended || self.error.is_some();

        if !moved {
            // Thousands of followed logs may be waiting like this.
            self.buffer.shrink_to_fit();
        }

        if let Decoding::Undecided(default, head) = &mut self.decoding
            && (head.len() >= 3 || head.contains(&b'\n') || self.ended)
        {
            let (encoding, mark) = Encoding::for_bom(head).unwrap_or((default, 0));
            encoded = head.split_off(mark);
            self.decoding = if encoding == UTF_8 {
                self.buffer = std::mem::take(&mut encoded);
                Decoding::Utf8
            } else {
                Decoding::Other(encoding.new_decoder_without_bom_handling())
            };
        }
        if let Decoding::Other(decoder) = &mut self.decoding {
            transcode(decoder, &encoded, self.ended, &mut self.buffer);
        }
        Ok(moved)
    }
}

fn transcode(decoder: &mut Decoder, mut input: &[u8], last: bool, output: &mut Vec<u8>) {
    let mut piece = [0; 8192];
    loop {
        let (result, read, written) =
            decoder.decode_to_utf8_without_replacement(input, &mut piece, last);
        input = &input[read..];
        output.extend_from_slice(&piece[..written]);
        match result {
            DecoderResult::InputEmpty => return,
            DecoderResult::OutputFull => {}
            DecoderResult::Malformed(..) => output.push(0xff),
        }
    }
}
