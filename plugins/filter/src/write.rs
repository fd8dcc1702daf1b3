//! Writes a tree's values as compact JSON.

use std::cell::OnceCell;
use std::collections::HashMap;

use headrace_libjq::Json;
use headrace_primitives::append;

use crate::text;
use crate::tree::{Kind, Tree, Value};

/// Numbers as jq spells them, and as the record does.
type Spellings<'a> = HashMap<Vec<u8>, &'a [u8]>;

impl Tree {
    /// Numbers are written as they were read.
    #[inline]
    pub(crate) fn write(&self, value: Value, out: &mut Vec<u8>) {
        if self.nodes[value].verbatim {
            return self.copy(self.nodes[value].text, out);
        }
        self.write_with(value, out, |digits, out| out.extend_from_slice(digits));
    }

    /// Writes an object that has a member of this name, last unless it has one already, and leaves that member's value
    /// out. Returns the place for the value.
    pub(crate) fn write_around_member(
        &self,
        object: Value,
        name: &str,
        out: &mut Vec<u8>,
    ) -> usize {
        let (mut quoted, mut place) = (Vec::new(), 0);
        text::quote(name.as_bytes(), &mut quoted);
        if let Some(member) = self.named(self.nodes[object].first_child, &quoted) {
            let write_child = |child, out: &mut Vec<u8>| {
                if child == member { place = out.len() } else { self.write(child, out) }
            };
            self.write_children(object, self.children(object), out, write_child);
            return place;
        }
        self.write(object, out);
        out.pop();
        out.extend(self.children(object).next().map(|_| b','));
        append(out, &quoted);
        out.extend(b":}");
        out.len() - 1
    }

    /// A copy of the value whose numbers are spelled as jq spells them.
    pub(crate) fn respell_numbers(&mut self, value: Value) -> Result<Value, String> {
        if self.nodes[value].verbatim {
            return Ok(value);
        }
        let mut json = Vec::new();
        self.write_with(value, &mut json, respell);
        let start = self.append(|text| text.extend_from_slice(&json)).start;
        self.scan_output(start as usize)
    }

    /// Writes the members of each object in the order of their names.
    pub(crate) fn write_sorted(&self, value: Value, out: &mut Vec<u8>) {
        let write_child = |child, out: &mut Vec<u8>| match self.kind(child) {
            Kind::Array | Kind::Object => self.write_sorted(child, out),
            _ => self.write(child, out),
        };
        match self.kind(value) {
            Kind::Array => self.write_children(value, self.children(value), out, write_child),
            Kind::Object => {
                let name = |&member: &Value| text::unquote(self.nodes[member].name.of(&self.text));
                let mut members: Vec<_> = self.children(value).collect();
                members.sort_unstable_by_key(name);
                self.write_children(value, members.into_iter(), out, write_child);
            }
            _ => self.write(value, out),
        }
    }

    /// Writes a filter's output with each number that jq has respelled as the record spells it.
    pub(crate) fn write_as_read(&self, value: Value, out: &mut Vec<u8>) {
        if self.has_numbers_to_respell {
            self.write_spelled(value, &OnceCell::new(), out);
        } else {
            self.write(value, out);
        }
    }

    /// `spellings` is filled in at the first number, since many values have none.
    fn write_spelled<'a>(
        &'a self,
        value: Value,
        spellings: &OnceCell<Spellings<'a>>,
        out: &mut Vec<u8>,
    ) {
        match self.kind(value) {
            Kind::Array | Kind::Object => {
                self.write_children(value, self.children(value), out, |child, out| {
                    self.write_spelled(child, spellings, out)
                })
            }
            Kind::Number => {
                let (digits, spellings) =
                    (self.source(value), spellings.get_or_init(|| self.spellings()));
                out.extend_from_slice(spellings.get(digits).unwrap_or(&digits));
            }
            _ => self.write(value, out),
        }
    }

    fn spellings(&self) -> Spellings<'_> {
        let mut spellings = Spellings::new();
        // The record's own numbers come before those of any output.
        for node in self.nodes.iter().filter(|node| node.kind == Kind::Number && !node.verbatim) {
            let (digits, mut respelled) = (node.text.of(&self.text), Vec::new());
            respell(digits, &mut respelled);
            spellings.entry(respelled).or_insert(digits);
        }
        spellings
    }

    /// `write_number` is given the numbers that jq may spell in another way.
    fn write_with(&self, value: Value, out: &mut Vec<u8>, write_number: fn(&[u8], &mut Vec<u8>)) {
        match self.kind(value) {
            _ if self.nodes[value].verbatim => self.copy(self.nodes[value].text, out),
            Kind::Number => write_number(self.source(value), out),
            Kind::String => text::quote(&text::unquote(self.source(value)), out),
            _ => self.write_children(value, self.children(value), out, |child, out| {
                match self.nodes[child].verbatim {
                    true => self.copy(self.nodes[child].text, out),
                    false => self.write_with(child, out, write_number),
                }
            }),
        }
    }

    fn write_children(
        &self,
        container: Value,
        children: impl Iterator<Item = Value>,
        out: &mut Vec<u8>,
        mut write_child: impl FnMut(Value, &mut Vec<u8>),
    ) {
        let is_object = self.kind(container) == Kind::Object;
        out.push(if is_object { b'{' } else { b'[' });
        for (index, child) in children.enumerate() {
            if index > 0 {
                out.push(b',');
            }
            if is_object {
                self.copy(self.nodes[child].name, out);
                out.push(b':');
            }
            write_child(child, out);
        }
        out.push(if is_object { b'}' } else { b']' });
    }
}

/// Writes a number as jq spells it, which for `1e3` is `1E+3`.
fn respell(digits: &[u8], out: &mut Vec<u8>) {
    Json::literal(digits).write_number(out);
}
