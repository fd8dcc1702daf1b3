//! Checks that a text is strict JSON and indexes its values, in one pass.

use std::fmt;

use crate::tree::{Children, Kind, Node, Nodes, Span, Tree, Value};
use crate::{runs, text};

/// How deep arrays and objects may nest. The code that reads and writes them recurses.
pub(crate) const MAX_DEPTH: usize = 256;
/// Comparing each name with the others takes quadratic time, so it is done only for this many members.
pub(crate) const FEW_MEMBERS: usize = 256;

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

impl Tree {
    /// Indexes the one value that the text holds from `start` to its end.
    pub(crate) fn scan(&mut self, start: usize) -> Result<Value, Malformed> {
        let mut scanner = Scanner {
            text: &self.text,
            nodes: &mut self.nodes,
            at: start,
            irregular: 0,
            has_numbers_to_respell: false,
            untidy_objects: Vec::new(),
            problem: "",
        };
        let value = scanner.value(0).and_then(|value| {
            scanner.peek();
            if scanner.at == scanner.text.len() {
                Some(value)
            } else {
                scanner.fail("more text after the value")
            }
        });
        let value =
            value.ok_or(Malformed { problem: scanner.problem, offset: scanner.at - start })?;
        self.has_numbers_to_respell |= scanner.has_numbers_to_respell;
        for object in scanner.untidy_objects {
            self.tidy_names(object);
        }
        Ok(value)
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

struct Scanner<'a> {
    text: &'a [u8],
    nodes: &'a mut Nodes,
    at: usize,
    /// Counts the places that are written out in another way. A value is verbatim if it adds none.
    irregular: u32,
    has_numbers_to_respell: bool,
    /// The objects whose names may repeat, or have needless escapes. Inner ones come first.
    untidy_objects: Vec<Value>,
    /// Why a method has returned `None`.
    problem: &'static str,
}

impl Scanner<'_> {
    #[cold]
    fn fail<T>(&mut self, problem: &'static str) -> Option<T> {
        self.problem = if self.at < self.text.len() { problem } else { "the text ends early" };
        None
    }

    /// The current byte, or 0 at the end.
    #[inline(always)]
    fn byte(&self) -> u8 {
        self.text.get(self.at).copied().unwrap_or(0)
    }

    /// The first byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> u8 {
        loop {
            let byte = self.byte();
            if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                return byte;
            }
            self.at += 1;
            self.irregular += 1;
        }
    }

    #[inline(always)]
    fn span_from(&self, start: usize) -> Span {
        Span { start: start as u32, end: self.at as u32 }
    }

    #[inline(always)]
    fn value(&mut self, depth: usize) -> Option<Value> {
        let first = self.peek();
        let (start, irregular) = (self.at, self.irregular);
        let (mut first_child, mut untidy) = (Value::END, false);
        let kind = match first {
            b'"' => self.string().map(|()| Kind::String)?,
            b'-' | b'0'..=b'9' => self.number().map(|()| Kind::Number)?,
            b'[' | b'{' if depth == MAX_DEPTH => {
                return self.fail("arrays and objects nest more than 256 deep");
            }
            b'[' => {
                first_child = self.array(depth + 1)?;
                Kind::Array
            }
            b'{' => {
                (first_child, untidy) = self.object(depth + 1)?;
                Kind::Object
            }
            b't' => self.word(b"true", Kind::True)?,
            b'f' => self.word(b"false", Kind::False)?,
            _ => self.word(b"null", Kind::Null)?,
        };
        self.irregular += u32::from(untidy);
        let node = Node::new(kind, self.span_from(start), self.irregular == irregular);
        let value = self.nodes.push(Node { first_child, ..node });
        if untidy {
            self.untidy_objects.push(value);
        }
        Some(value)
    }

    #[inline(always)]
    fn word<const N: usize>(&mut self, word: &[u8; N], kind: Kind) -> Option<Kind> {
        if self.text[self.at..].first_chunk() != Some(word) {
            return self.fail("expected a value");
        }
        self.at += N;
        Some(kind)
    }

    #[inline(always)]
    fn number(&mut self) -> Option<()> {
        self.at += usize::from(self.byte() == b'-');
        if self.byte() == b'0' {
            self.at += 1;
            if self.text[self.at..].first_chunk() == Some(b".000000") {
                self.note_number_to_respell();
            }
        } else {
            self.digits()?;
        }
        if self.byte() == b'.' {
            self.at += 1;
            self.digits()?;
        }
        if matches!(self.byte(), b'e' | b'E') {
            self.note_number_to_respell();
            self.at += 1;
            self.at += usize::from(matches!(self.byte(), b'+' | b'-'));
            self.digits()?;
        }
        Some(())
    }

    /// jq writes a tiny number with an exponent, and has its own way to write exponents.
    #[cold]
    fn note_number_to_respell(&mut self) {
        self.irregular += 1;
        self.has_numbers_to_respell = true;
    }

    #[inline(always)]
    fn digits(&mut self) -> Option<()> {
        let count = runs::digits(&self.text[self.at..]);
        self.at += count;
        if count == 0 { self.fail("expected a digit") } else { Some(()) }
    }

    #[inline(always)]
    fn string(&mut self) -> Option<()> {
        self.at += 1;
        loop {
            self.at += runs::ordinary(&self.text[self.at..]);
            match self.byte() {
                b'"' => break,
                b'\\' => self.escape()?,
                0x7f => (self.at, self.irregular) = (self.at + 1, self.irregular + 1),
                _ => return self.fail("a control character in a string"),
            }
        }
        self.at += 1;
        Some(())
    }

    fn escape(&mut self) -> Option<()> {
        let Some((character, length)) = text::unescape(&self.text[self.at..]) else {
            return self.fail("a bad escape in a string");
        };
        self.irregular += u32::from(length > 2 || character == '/');
        self.at += length;
        Some(())
    }

    /// Steps over what follows a child, and returns whether another child comes.
    #[inline(always)]
    fn more(&mut self, close: u8, problem: &'static str) -> Option<bool> {
        let byte = self.peek();
        if byte != b',' && byte != close {
            return self.fail(problem);
        }
        self.at += 1;
        Some(byte == b',')
    }

    /// Steps over the opening bracket, and returns whether a child comes.
    #[inline(always)]
    fn open(&mut self, close: u8) -> bool {
        self.at += 1;
        let empty = self.peek() == close;
        self.at += usize::from(empty);
        !empty
    }

    /// Returns the first element.
    fn array(&mut self, depth: usize) -> Option<Value> {
        let mut elements = Children::NONE;
        let mut more = self.open(b']');
        while more {
            let element = self.value(depth)?;
            self.nodes.link(&mut elements, element);
            more = self.more(b']', "expected `,` or `]`")?;
        }
        Some(elements.first)
    }

    /// Returns the first member, and whether the object is untidy.
    fn object(&mut self, depth: usize) -> Option<(Value, bool)> {
        let (mut members, mut count, mut untidy) = (Children::NONE, 0, false);
        // One bit for each name's hash. Only a name whose bit is taken can be a repeat.
        let mut hashes = 0u64;
        let mut more = self.open(b'}');
        while more {
            if self.peek() != b'"' {
                return self.fail("expected a name in quotes");
            }
            let (start, irregular) = (self.at, self.irregular);
            count += 1;
            self.string()?;
            untidy |= self.irregular != irregular || count > FEW_MEMBERS;
            let name = self.span_from(start);
            let quoted = name.of(self.text);
            let bit = 1
                << ((quoted.len() * 11
                    + usize::from(quoted[1]) * 5
                    + usize::from(quoted[quoted.len() - 2]))
                    % 64);
            if hashes & bit != 0 && !untidy {
                untidy = self
                    .nodes
                    .siblings(members.first)
                    .any(|member| self.nodes[member].name.of(self.text) == quoted);
            }
            hashes |= bit;

            if self.peek() != b':' {
                return self.fail("expected `:`");
            }
            self.at += 1;
            let member = self.value(depth)?;
            self.nodes[member].name = name;
            self.nodes.link(&mut members, member);
            more = self.more(b'}', "expected `,` or `}`")?;
        }
        Some((members.first, untidy))
    }
}
