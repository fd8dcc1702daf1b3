//! Takes one row's entries from the columns, and writes its JSON.

use super::column::{Column, Value};
use super::shape::{Kind, Node};
use super::variant::Variant;
use crate::read::json::{Json, SortedMembers};
use crate::read::{Fault, Result};

pub struct Assembler<'a> {
    pub columns: &'a mut [Column],
    pub out: &'a mut Json,
}

impl Assembler<'_> {
    fn write(&mut self, node: &Node) -> Result {
        if self.take_null(node)? {
            self.out.null();
            return Ok(());
        }
        self.write_present(node)
    }

    /// Writes a value that is not null.
    pub fn write_present(&mut self, node: &Node) -> Result {
        match &node.kind {
            Kind::Scalar(meaning) => {
                meaning.write(self.columns[node.columns.start].take()?, self.out)
            }
            Kind::Struct(members) => {
                self.out.raw(b"{");
                for member in members {
                    self.out.raw(&member.label);
                    self.write(&member.node)?;
                    self.out.comma()?;
                }
                self.out.close(b'}');
                Ok(())
            }
            Kind::List(item) => self.repeat(node, *b"[]", |this| this.write(item)),
            Kind::Map { key, value } => self.repeat(node, *b"{}", |this| {
                this.write_key(key)?;
                this.write(value)
            }),
            Kind::Variant(_) => {
                let metadata = self.take_bytes(node.member("metadata"))?.unwrap_or_default();
                self.write_variant(node, Variant::new(&metadata))
            }
        }
    }

    fn repeat(
        &mut self,
        node: &Node,
        [open, close]: [u8; 2],
        mut write_item: impl FnMut(&mut Self) -> Result,
    ) -> Result {
        self.out.raw(&[open]);
        let mut has_item = self.definition(node)? > node.definition;
        if !has_item {
            self.pass(node)?;
        }
        while has_item {
            write_item(self)?;
            self.out.comma()?;
            has_item = self.columns[node.columns.start].repetition()? > node.repetition;
        }
        self.out.close(close);
        Ok(())
    }

    /// A key that is not a string becomes the string of its JSON.
    fn write_key(&mut self, key: &Node) -> Result {
        let start = self.out.bytes.len();
        self.write(key)?;
        if self.out.bytes[start] != b'"' {
            let json = self.out.bytes.split_off(start);
            self.out.string(&json)?;
        }
        self.out.raw(b":");
        Ok(())
    }

    /// A writer may move any part of a variant out of its encoded `value`, and into the ordinary
    /// columns under `typed_value`. Each item or member there is again such a pair.
    fn write_variant(&mut self, pair: &Node, variant: Variant<'_>) -> Result {
        let encoded = self.take_bytes(pair.member("value"))?;
        let typed = match pair.member("typed_value") {
            Some(typed) if !self.take_null(typed)? => typed,
            _ => return variant.write(encoded.as_deref().unwrap_or(Variant::NULL), self.out),
        };
        match &typed.kind {
            Kind::Struct(members) => {
                self.out.raw(b"{");
                // Their order would otherwise depend on which of them the writer has moved.
                let mut sorted = SortedMembers::after(self.out);
                for member in members {
                    if self.is_missing(&member.node)? {
                        self.pass(&member.node)?;
                        continue;
                    }
                    self.out.raw(&member.label);
                    self.write_variant(&member.node, variant)?;
                    sorted.end_member(member.name.as_bytes(), self.out)?;
                }
                if let Some(others) = &encoded {
                    variant.write_members(others, &mut sorted, self.out)?;
                }
                sorted.finish(self.out);
                self.out.close(b'}');
                Ok(())
            }
            Kind::List(item) => {
                self.repeat(typed, *b"[]", |this| this.write_variant(item, variant))
            }
            _ => self.write_present(typed),
        }
    }

    /// Whether a variant's object lacks this member.
    fn is_missing(&mut self, pair: &Node) -> Result<bool> {
        for half in ["value", "typed_value"].into_iter().filter_map(|name| pair.member(name)) {
            if self.definition(half)? >= half.definition {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn take_bytes(&mut self, node: Option<&Node>) -> Result<Option<Vec<u8>>> {
        let Some(node) = node else { return Ok(None) };
        if self.take_null(node)? {
            return Ok(None);
        }
        match self.columns[node.columns.start].take()? {
            Value::Bytes(bytes) => Ok(Some(bytes.to_vec())),
            _ => Err(Fault::damaged("a variant is not stored as bytes")),
        }
    }

    /// Takes the next value if it is null.
    #[inline]
    fn take_null(&mut self, node: &Node) -> Result<bool> {
        let is_null = self.definition(node)? < node.definition;
        if is_null {
            self.pass(node)?;
        }
        Ok(is_null)
    }

    #[inline]
    fn definition(&mut self, node: &Node) -> Result<i16> {
        self.columns[node.columns.start].definition()
    }

    /// A null or an empty list has one entry in each of its columns. But for a null array of a
    /// fixed size, DuckDB writes one for each item that the array would have had.
    fn pass(&mut self, node: &Node) -> Result {
        for column in &mut self.columns[node.columns.clone()] {
            column.pass()?;
            while column.repetition()? > node.repetition {
                column.pass()?;
            }
        }
        Ok(())
    }
}
