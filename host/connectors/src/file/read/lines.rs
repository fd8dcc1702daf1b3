//! `format: lines`, and the lines of `format: envelope`.

use memchr::memchr;

use super::framed::{Frame, Framing, leading_line_ends};

pub struct Lines;

impl Framing for Lines {
    #[inline]
    fn next(&mut self, text: &[u8], last: bool, _: &mut Vec<u8>) -> Result<Frame, String> {
        if let length @ 1.. = leading_line_ends(text) {
            return Ok(Frame::Skip(length));
        }
        let Some(length) = memchr(b'\n', text).or(last.then_some(text.len())) else {
            return Ok(Frame::Incomplete);
        };
        let line = text[..length].strip_suffix(b"\r").unwrap_or(&text[..length]);
        let blank = line.trim_ascii_start().is_empty();
        Ok(if blank { Frame::Skip(length) } else { Frame::Verbatim(line.len()) })
    }

    /// A frame is either a line without its end, or nothing but line ends, so a line need not be searched.
    #[inline]
    fn count_line_ends(&self, frame: &[u8]) -> usize {
        frame[..leading_line_ends(frame)].iter().filter(|&&byte| byte == b'\n').count()
    }
}
