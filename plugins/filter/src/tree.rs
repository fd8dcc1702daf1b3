//! JSON values as spans of one text. The buffers are reused, so a record allocates nothing.

use std::borrow::Cow;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use headrace_primitives::{append, are_equal};

use crate::scan::NameLengths;
use crate::text;

/// A JSON value in a [`Document`](crate::Document), good until that loads its next record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value(u32);

impl Value {
    /// JSON's `null`.
    pub const NULL: Self = Self(0);
    pub(crate) const FALSE: Self = Self(1);
    pub(crate) const TRUE: Self = Self(2);
    /// What the `tombstone` filter gives.
    pub const TOMBSTONE: Self = Self(3);
    /// Ends a list of children. The shared `null` is never a child itself, only copies of it are.
    pub(crate) const END: Self = Self::NULL;

    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }

    pub(crate) fn of(truth: bool) -> Self {
        if truth { Self::TRUE } else { Self::FALSE }
    }
}

/// In jq's order of values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Null,
    False,
    True,
    Number,
    String,
    Array,
    Object,
    Tombstone,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Span {
    pub(crate) start: u32,
    pub(crate) end: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Node {
    pub(crate) kind: Kind,
    /// `text` is exactly how jq writes the value.
    pub(crate) verbatim: bool,
    /// Empty for an array or object that a filter has built.
    pub(crate) text: Span,
    /// Its name as jq writes it, with the quotes, if it is a member of an object. No two members share one.
    pub(crate) name: Span,
    pub(crate) first_child: Value,
    pub(crate) next: Value,
}

impl Node {
    #[inline]
    pub(crate) fn new(kind: Kind, text: Span, verbatim: bool) -> Self {
        Self {
            kind,
            verbatim,
            text,
            name: Span::default(),
            first_child: Value::END,
            next: Value::END,
        }
    }
}

/// The children of an array or object that is being put together.
#[derive(Clone, Copy)]
pub(crate) struct Children {
    pub(crate) first: Value,
    last: Value,
}

impl Children {
    pub(crate) const NONE: Self = Self { first: Value::END, last: Value::END };
}

/// How much of a tree is in use.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    text: usize,
    nodes: usize,
}

const CONSTANTS: [(Kind, &str); 4] =
    [(Kind::Null, "null"), (Kind::False, "false"), (Kind::True, "true"), (Kind::Tombstone, "null")];

pub(crate) struct Tree {
    pub(crate) text: Vec<u8>,
    pub(crate) nodes: Nodes,
    /// Some number in the text is one that jq spells in another way, such as `1e3`.
    pub(crate) has_numbers_to_respell: bool,
    pub(crate) name_lengths: NameLengths,
    empty: Mark,
}

pub(crate) struct Nodes(Vec<Node>);

impl Nodes {
    #[inline]
    pub(crate) fn push(&mut self, node: Node) -> Value {
        self.0.push(node);
        Value(self.0.len() as u32 - 1)
    }

    /// What the next `push` returns.
    #[inline]
    pub(crate) fn upcoming(&self) -> Value {
        Value(self.0.len() as u32)
    }

    #[inline]
    pub(crate) fn after_upcoming(&self) -> Value {
        Value(self.0.len() as u32 + 1)
    }

    /// Whether the next `push` would have to allocate.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.0.len() == self.0.capacity()
    }

    /// All nodes, in the order in which they were added.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Node> {
        self.0.iter()
    }

    /// Adds `child`, which has no parent yet, to the end of `children`.
    #[inline]
    pub(crate) fn link(&mut self, children: &mut Children, child: Value) {
        match std::mem::replace(&mut children.last, child) {
            Value::END => children.first = child,
            last => self[last].next = child,
        }
    }

    /// `first` and the children after it.
    #[inline]
    pub(crate) fn siblings(&self, first: Value) -> impl Iterator<Item = Value> {
        let present = |value| (value != Value::END).then_some(value);
        std::iter::successors(present(first), move |&value| present(self[value].next))
    }
}

impl std::ops::Index<Value> for Nodes {
    type Output = Node;

    #[inline]
    fn index(&self, value: Value) -> &Node {
        &self.0[value.0 as usize]
    }
}

impl std::ops::IndexMut<Value> for Nodes {
    #[inline]
    fn index_mut(&mut self, value: Value) -> &mut Node {
        &mut self.0[value.0 as usize]
    }
}

impl Span {
    #[inline]
    pub(crate) fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    #[inline]
    pub(crate) fn of(self, text: &[u8]) -> &[u8] {
        &text[self.start as usize..self.end as usize]
    }
}

impl Default for Tree {
    fn default() -> Self {
        let mut tree = Self {
            text: Vec::new(),
            nodes: Nodes(Vec::new()),
            has_numbers_to_respell: false,
            name_lengths: NameLengths::default(),
            empty: Mark { text: 0, nodes: 0 },
        };
        for (kind, text) in CONSTANTS {
            tree.scalar(kind, text.as_bytes());
        }
        tree.empty = tree.mark();
        tree
    }
}

impl Tree {
    pub(crate) fn mark(&self) -> Mark {
        Mark { text: self.text.len(), nodes: self.nodes.0.len() }
    }

    pub(crate) fn rewind(&mut self, mark: Mark) {
        self.text.truncate(mark.text);
        self.nodes.0.truncate(mark.nodes);
    }

    pub(crate) fn clear(&mut self) {
        self.rewind(self.empty);
        self.has_numbers_to_respell = false;
    }

    /// The span of what `write` adds to the text.
    #[inline]
    pub(crate) fn append(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Span {
        let start = self.text.len() as u32;
        write(&mut self.text);
        Span { start, end: self.text.len() as u32 }
    }

    /// Adds a value that has no children, from its JSON as it is written out.
    pub(crate) fn scalar(&mut self, kind: Kind, json: &[u8]) -> Value {
        let span = self.append(|text| append(text, json));
        self.nodes.push(Node::new(kind, span, true))
    }

    pub(crate) fn string(&mut self, bytes: &[u8]) -> Value {
        let span = self.append(|out| text::quote(bytes, out));
        self.nodes.push(Node::new(Kind::String, span, true))
    }

    /// Adds a copy of `value` to `children`. The copy shares the original's own children.
    #[inline]
    pub(crate) fn adopt(&mut self, children: &mut Children, name: Span, value: Value) {
        let copy = self.nodes.push(Node { name, next: Value::END, ..self.nodes[value] });
        self.nodes.link(children, copy);
    }

    /// Like [`Self::adopt`], but takes the place of a member that has this name already.
    pub(crate) fn put(&mut self, members: &mut Children, name: Span, value: Value) {
        match self.named(members.first, name.of(&self.text)) {
            Some(member) => {
                self.nodes[member] =
                    Node { name, next: self.nodes[member].next, ..self.nodes[value] }
            }
            None => self.adopt(members, name, value),
        }
    }

    /// Leaves one member of each name, as jq does: the last one's value, in the first one's place. It takes linear time.
    pub(crate) fn merge_repeated_names(&mut self, object: Value) {
        let (mut kept, mut first_of_name) = (Children::NONE, HashMap::new());
        let mut member = self.nodes[object].first_child;
        while member != Value::END {
            let next = std::mem::replace(&mut self.nodes[member].next, Value::END);
            match first_of_name.entry(self.nodes[member].name.of(&self.text)) {
                Entry::Vacant(entry) => self.nodes.link(&mut kept, *entry.insert(member)),
                Entry::Occupied(entry) => {
                    let first = *entry.get();
                    self.nodes[first] = Node { next: self.nodes[first].next, ..self.nodes[member] };
                }
            }
            member = next;
        }
    }

    /// The member, from `first` on, with this name in quotes.
    #[inline(always)]
    pub(crate) fn named(&self, first: Value, quoted: &[u8]) -> Option<Value> {
        let mut member = first;
        while member != Value::END {
            let Node { name, next, .. } = self.nodes[member];
            if (name.end - name.start) as usize == quoted.len()
                && are_equal(name.of(&self.text), quoted)
            {
                return Some(member);
            }
            member = next;
        }
        None
    }

    pub(crate) fn container(&mut self, kind: Kind, children: Children) -> Value {
        self.nodes
            .push(Node { first_child: children.first, ..Node::new(kind, Span::default(), false) })
    }

    #[inline]
    pub(crate) fn kind(&self, value: Value) -> Kind {
        self.nodes[value].kind
    }

    /// Appends a span of the text. Copying a fixed number of bytes and then cutting them short is quickest.
    #[inline(always)]
    pub(crate) fn copy(&self, span: Span, out: &mut Vec<u8>) {
        let length = (span.end - span.start) as usize;
        match self.text[span.start as usize..].first_chunk::<16>() {
            Some(chunk) if length <= chunk.len() => {
                let end = out.len() + length;
                out.extend_from_slice(chunk);
                out.truncate(end);
            }
            _ => append(out, span.of(&self.text)),
        }
    }

    #[inline]
    pub(crate) fn source(&self, value: Value) -> &[u8] {
        self.nodes[value].text.of(&self.text)
    }

    pub(crate) fn children(&self, value: Value) -> impl Iterator<Item = Value> {
        self.nodes.siblings(self.nodes[value].first_child)
    }

    pub(crate) fn is_truthy(&self, value: Value) -> bool {
        self.kind(value) > Kind::False
    }

    pub(crate) fn as_string(&self, value: Value) -> Option<Cow<'_, [u8]>> {
        (self.kind(value) == Kind::String).then(|| text::unquote(self.source(value)))
    }
}
