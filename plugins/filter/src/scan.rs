//! Checks that a text is strict JSON and indexes its values, in one pass.

use std::fmt;

use crate::tree::{Kind, Node, Nodes, Span, Tree, Value};
use crate::{runs, text};

/// How deep arrays and objects may nest. The code that reads and writes them recurses.
pub(crate) const MAX_DEPTH: usize = 256;
/// Comparing each name with the others takes quadratic time, so it is done only for this many members.
pub(crate) const FEW_MEMBERS: usize = 256;
/// Follows each text that is scanned. No value goes on through a zero byte, so the scanner need not look for the end.
const PADDING: [u8; 3 * runs::CHUNK] = [0; _];

#[derive(Debug)]
pub(crate) struct Malformed {
    problem: &'static str,
    offset: usize,
}

impl fmt::Display for Malformed {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} at byte {}", self.problem, self.offset)
    }
}

/// How long each node's name was in the last record, which the next record's are guessed to be.
pub(crate) type NameLengths = [u8; 32];

/// A value that has been indexed.
pub(crate) struct Scanned {
    pub value: Value,
    /// If not, the caller may have to check that the text is UTF-8.
    pub is_ascii: bool,
}

impl Tree {
    /// Indexes the one value that the text holds from `start` to its end.
    #[inline]
    pub(crate) fn scan(&mut self, start: usize) -> Result<Scanned, Malformed> {
        let (end, value) = (self.text.len(), self.nodes.upcoming());
        self.text.extend_from_slice(&PADDING);
        let mut scanner = Scanner {
            text: &self.text,
            nodes: &mut self.nodes,
            name_lengths: &mut self.name_lengths,
            irregular: 0,
            is_ascii: true,
            has_numbers_to_respell: false,
            untidy_objects: Vec::new(),
            failure: ("", 0),
        };
        if scanner.whole(start, end).is_none() {
            let (problem, at) = scanner.failure;
            let problem = if at < end { problem } else { "the text ends early" };
            return Err(Malformed { problem, offset: at - start });
        }
        let Scanner { is_ascii, has_numbers_to_respell, untidy_objects, .. } = scanner;
        self.has_numbers_to_respell |= has_numbers_to_respell;
        for object in untidy_objects {
            self.tidy_names(object);
        }
        Ok(Scanned { value, is_ascii })
    }

    /// Gives each name the one spelling that jq writes, so that names can be compared as text, and merges repeats.
    fn tidy_names(&mut self, object: Value) {
        for member in self.children(object).collect::<Vec<_>>() {
            let name = text::unquote(self.nodes[member].name.of(&self.text)).into_owned();
            self.nodes[member].name = self.append(|out| text::quote(&name, out));
        }
        self.merge_repeated_names(object);
    }
}

/// Each method takes the place where something starts, and returns the place where it ends. That keeps the place in a
/// register. The usual way through a method has no loop, since the sandbox checks the time at each turn of one.
struct Scanner<'a> {
    /// It ends with [`PADDING`].
    text: &'a [u8],
    nodes: &'a mut Nodes,
    name_lengths: &'a mut NameLengths,
    /// Counts the places that are written out in another way. A value is verbatim if it adds none.
    irregular: u32,
    is_ascii: bool,
    has_numbers_to_respell: bool,
    /// The objects whose names may repeat, or have needless escapes. Inner ones come first.
    untidy_objects: Vec<Value>,
    /// Why and where a method has returned `None`.
    failure: (&'static str, usize),
}

impl Scanner<'_> {
    #[inline(always)]
    fn fail<T>(&mut self, at: usize, problem: &'static str) -> Option<T> {
        std::hint::cold_path();
        self.failure = (problem, at);
        None
    }

    #[inline(always)]
    fn whole(&mut self, start: usize, end: usize) -> Option<()> {
        let after = self.value(start, Span::default(), 0)?;
        let (at, _) = self.skip_space(after);
        if at == end { Some(()) } else { self.fail(at, "more text after the value") }
    }

    /// The first byte that is not white space, with its place.
    #[inline(always)]
    fn skip_space(&mut self, at: usize) -> (usize, u8) {
        let byte = self.text[at];
        if byte > b' ' {
            return (at, byte);
        }
        let end = self.end_of_space(at);
        (end, self.text[end])
    }

    #[inline(never)]
    fn end_of_space(&mut self, start: usize) -> usize {
        let mut end = start;
        while matches!(self.text[end], b' ' | b'\n' | b'\r' | b'\t') {
            end += 1;
        }
        self.irregular += u32::from(end > start);
        end
    }

    /// Adds the value's node, and then those of its children.
    #[inline(always)]
    fn value(&mut self, at: usize, name: Span, depth: usize) -> Option<usize> {
        let (start, first) = self.skip_space(at);
        let irregular = self.irregular;
        let (kind, end) = if first == b'"' {
            (Kind::String, self.string(start)?)
        } else if first <= b'9' && (first >= b'0' || first == b'-') {
            (Kind::Number, self.number(start, first)?)
        } else if first == b'{' {
            return self.container::<true>(start, name, depth + 1);
        } else if first == b'[' {
            return self.container::<false>(start, name, depth + 1);
        } else {
            self.word(start)?
        };
        let node = Node::new(kind, Span::new(start, end), self.irregular == irregular);
        self.nodes.push(Node { name, ..node });
        Some(end)
    }

    #[inline(always)]
    fn word(&mut self, at: usize) -> Option<(Kind, usize)> {
        match &self.text[at..] {
            [b't', b'r', b'u', b'e', ..] => Some((Kind::True, at + 4)),
            [b'f', b'a', b'l', b's', b'e', ..] => Some((Kind::False, at + 5)),
            [b'n', b'u', b'l', b'l', ..] => Some((Kind::Null, at + 4)),
            _ => self.fail(at, "expected a value"),
        }
    }

    #[inline(always)]
    fn number(&mut self, start: usize, first: u8) -> Option<usize> {
        let end = start + runs::digits_in_chunk(&self.text[start..]);
        let is_plain_integer =
            first > b'0' && !matches!(self.text[end], b'0'..=b'9' | b'.' | b'e' | b'E');
        if is_plain_integer { Some(end) } else { self.any_number(start) }
    }

    #[inline(never)]
    fn any_number(&mut self, start: usize) -> Option<usize> {
        let mut at = start + usize::from(self.text[start] == b'-');
        if self.text[at] == b'0' {
            at += 1;
            if self.text[at..].first_chunk() == Some(b".000000") {
                self.note_number_to_respell();
            }
        } else {
            at = self.digits(at)?;
        }
        if self.text[at] == b'.' {
            at = self.digits(at + 1)?;
        }
        if matches!(self.text[at], b'e' | b'E') {
            self.note_number_to_respell();
            at = self.digits(at + 1 + usize::from(matches!(self.text[at + 1], b'+' | b'-')))?;
        }
        Some(at)
    }

    /// jq writes a tiny number with an exponent, and has its own way to write exponents.
    #[cold]
    fn note_number_to_respell(&mut self) {
        self.irregular += 1;
        self.has_numbers_to_respell = true;
    }

    #[inline(always)]
    fn digits(&mut self, start: usize) -> Option<usize> {
        let end = runs::end_of_digits(self.text, start);
        if end == start { self.fail(start, "expected a digit") } else { Some(end) }
    }

    #[inline(always)]
    fn string(&mut self, start: usize) -> Option<usize> {
        let at = runs::end_of_plain_ascii(self.text, start + 1);
        if self.text[at] == b'"' { Some(at + 1) } else { self.rest_of_string(at) }
    }

    #[inline(never)]
    fn rest_of_string(&mut self, mut at: usize) -> Option<usize> {
        loop {
            at = match self.text[at] {
                b'"' => return Some(at + 1),
                b'\\' => runs::end_of_plain_ascii(self.text, self.escape(at)?),
                0..0x20 => return self.fail(at, "a control character in a string"),
                0x7f => {
                    self.irregular += 1;
                    runs::end_of_plain_ascii(self.text, at + 1)
                }
                _ => {
                    self.is_ascii = false;
                    runs::end_of_plain(self.text, at)
                }
            };
        }
    }

    fn escape(&mut self, at: usize) -> Option<usize> {
        let Some((character, length)) = text::unescape(&self.text[at..]) else {
            return self.fail(at, "a bad escape in a string");
        };
        self.irregular += u32::from(length > 2 || character == '/');
        Some(at + length)
    }

    #[inline(never)]
    fn container<const IS_OBJECT: bool>(
        &mut self,
        start: usize,
        name: Span,
        depth: usize,
    ) -> Option<usize> {
        if depth > MAX_DEPTH {
            return self.fail(start, "arrays and objects nest more than 256 deep");
        }
        let (kind, close, problem) = match IS_OBJECT {
            true => (Kind::Object, b'}', "expected `,` or `}`"),
            false => (Kind::Array, b']', "expected `,` or `]`"),
        };
        let this = self.nodes.push(Node { name, ..Node::new(kind, Span::default(), false) });
        let irregular = self.irregular;
        let mut names =
            Names { first: self.nodes.upcoming(), count: 0, hashes: 0, are_untidy: false };
        let (mut at, mut byte) = self.skip_space(start + 1);
        if byte != close {
            self.nodes[this].first_child = names.first;
            loop {
                if IS_OBJECT {
                    let is_closed;
                    (at, is_closed) =
                        plain_members(self.text, at, self.nodes, &mut names, self.name_lengths);
                    if is_closed {
                        byte = close;
                        break;
                    }
                }
                let (child, mut name) = (self.nodes.upcoming(), Span::default());
                if IS_OBJECT {
                    (name, at) = self.name(at, &mut names)?;
                }
                let end = self.value(at, name, depth)?;
                (at, byte) = self.skip_space(end);
                if byte != b',' {
                    break;
                }
                self.nodes[child].next = self.nodes.upcoming();
                at += 1;
            }
            if byte != close {
                return self.fail(at, problem);
            }
        }
        if names.are_untidy {
            self.irregular += 1;
            self.untidy_objects.push(this);
        }
        let node = &mut self.nodes[this];
        (node.text, node.verbatim) = (Span::new(start, at + 1), self.irregular == irregular);
        Some(at + 1)
    }

    /// Reads a member's name and the colon after it.
    #[inline(always)]
    fn name(&mut self, at: usize, earlier: &mut Names) -> Option<(Span, usize)> {
        let (start, first) = self.skip_space(at);
        if first != b'"' {
            return self.fail(start, "expected a name in quotes");
        }
        let irregular = self.irregular;
        let end = self.string(start)?;
        let name = Span::new(start, end);
        let bit = Names::bit(end - start, self.text[start + 1], self.text[end - 2]);
        if self.irregular != irregular || earlier.count >= FEW_MEMBERS {
            earlier.are_untidy = true;
        } else if earlier.hashes & bit != 0 && !earlier.are_untidy {
            earlier.are_untidy = self.is_among(name, earlier.first, earlier.count);
        }
        earlier.hashes |= bit;
        earlier.count += 1;
        match self.skip_space(end) {
            (at, b':') => Some((name, at + 1)),
            (at, _) => self.fail(at, "expected `:`"),
        }
    }

    /// Whether one of the `count` members from `first` on has this name.
    #[cold]
    fn is_among(&self, name: Span, first: Value, count: usize) -> bool {
        let mut members = self.nodes.siblings(first).take(count);
        members.any(|member| self.nodes[member].name.of(self.text) == name.of(self.text))
    }
}

/// The names that an object has had so far.
struct Names {
    /// Its first member.
    first: Value,
    count: usize,
    /// One bit for each name's hash. Only a name whose bit is taken can be a repeat.
    hashes: u64,
    /// Whether they may repeat, or have needless escapes.
    are_untidy: bool,
}

impl Names {
    /// A name's bit, from its length with the quotes, and the bytes next to those.
    #[inline(always)]
    fn bit(length: usize, first: u8, last: u8) -> u64 {
        1 << ((length * 11 + usize::from(first) * 5 + usize::from(last)) % 64)
    }
}

/// Adds an object's members from `at` on, for as long as they are of the commonest kind: a short name, and a plain string
/// or a whole number, with no white space. Returns the place of the next member, or that of the closing brace and `true`.
///
/// The scanner would add the same nodes. This is about twice as quick, because it calls nothing and has few variables.
#[inline(never)]
fn plain_members(
    text: &[u8],
    mut at: usize,
    nodes: &mut Nodes,
    names: &mut Names,
    lengths: &mut NameLengths,
) -> (usize, bool) {
    while let Some(member) = text[at..].first_chunk::<{ PADDING.len() }>() {
        let name_end = 2 + runs::plain_ascii_in_chunk(
            &member[1..],
            &mut lengths[nodes.upcoming().index() % lengths.len()],
        );
        let bit = Names::bit(name_end, member[1], member[name_end - 2]);
        if member[0] != b'"'
            || member[name_end - 1..=name_end] != *b"\":"
            || names.hashes & bit != 0
        {
            break;
        }
        let start = at + name_end + 1;
        let (kind, end) = match member[name_end + 1] {
            b'"' => (Kind::String, runs::end_of_plain_ascii(text, start + 1) + 1),
            b'1'..=b'9' => (Kind::Number, start + runs::digits_in_chunk(&member[name_end + 1..])),
            _ => break,
        };
        let Some(&[last, after]) = text[end - 1..].first_chunk() else { break };
        let is_whole = (kind == Kind::Number || last == b'"') && (after == b',' || after == b'}');
        if !is_whole || nodes.is_full() || names.count >= FEW_MEMBERS {
            break;
        }
        let next = if after == b',' { nodes.after_upcoming() } else { Value::END };
        nodes.push(Node {
            name: Span::new(at, at + name_end),
            next,
            ..Node::new(kind, Span::new(start, end), true)
        });
        names.hashes |= bit;
        names.count += 1;
        if after == b'}' {
            return (end, true);
        }
        at = end + 1;
    }
    (at, false)
}
