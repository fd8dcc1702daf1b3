//! One record as jq filters see it: its content, and the variables that hold the rest of it.

use std::borrow::Cow;

use headrace_primitives::append;
use headrace_sdk::{Context, Error, Output, Record, Result, SUCCESS};

use crate::full::Converted;
use crate::tree::{Children, Kind, Tree, Value};
use crate::{Filter, runs, text};

headrace_sdk::choices! {
    /// How content becomes a value, or a value content.
    pub enum Format {
        /// As JSON.
        Json = "json",
        /// As one string, like jq's `--raw-input` and `--raw-output`.
        Text = "text",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Variable {
    Input,
    Key,
    Timestamp,
    Headers,
    Attributes,
}

impl Variable {
    pub(crate) const ALL: [Self; 5] =
        [Self::Input, Self::Key, Self::Timestamp, Self::Headers, Self::Attributes];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Input => "$input",
            Self::Key => "$key",
            Self::Timestamp => "$timestamp",
            Self::Headers => "$headers",
            Self::Attributes => "$attributes",
        }
    }
}

/// Holds the values of one record at a time.
pub struct Document {
    pub(crate) tree: Tree,
    /// The variables that some filter reads. The others' columns are never fetched.
    needed: Vec<Variable>,
    variables: [Value; Variable::ALL.len()],
    pub(crate) converted: Converted,
    pub(crate) spare: Vec<Value>,
}

impl Document {
    /// A document on which these filters can run.
    pub fn new<'a>(filters: impl IntoIterator<Item = &'a Filter>) -> Self {
        let mut needed = Vec::new();
        for variable in filters.into_iter().flat_map(|filter| &filter.variables) {
            if !needed.contains(variable) {
                needed.push(*variable);
            }
        }
        let variables = [Value::NULL; Variable::ALL.len()];
        let (tree, converted) = Default::default();
        Self { tree, needed, variables, converted, spare: Vec::new() }
    }

    /// Forgets all earlier values, and returns the record's content: `null` for a tombstone.
    #[inline]
    pub fn load(&mut self, record: Record, format: Format) -> Result<Value> {
        let input =
            self.load_content((!record.is_tombstone()).then(|| record.content()), format)?;
        self.load_variables(record, input);
        Ok(input)
    }

    /// Like [`Self::load`], for filters that [do not read the content](Filter::may_read_content).
    pub fn load_without_content(&mut self, record: Record) {
        self.tree.clear();
        self.converted.clear();
        self.load_variables(record, Value::NULL);
    }

    #[inline]
    fn load_variables(&mut self, record: Record, input: Value) {
        if !self.needed.is_empty() {
            self.load_needed_variables(record, input);
        }
    }

    fn load_needed_variables(&mut self, record: Record, input: Value) {
        for &variable in &self.needed {
            let tree = &mut self.tree;
            self.variables[variable as usize] = match variable {
                Variable::Input => input,
                Variable::Key => record.key().map_or(Value::NULL, |key| tree.string(key)),
                Variable::Timestamp => record
                    .timestamp()
                    .map_or(Value::NULL, |ms| tree.scalar(Kind::Number, ms.to_string().as_bytes())),
                Variable::Headers => object(tree, record.headers()),
                Variable::Attributes => object(
                    tree,
                    record
                        .attributes()
                        .map(|(name, value)| (name.as_bytes(), Some(value.as_bytes()))),
                ),
            };
        }
    }

    /// Like [`Self::load`], for filters that read no variable but `$input`.
    pub fn load_content(&mut self, content: Option<&[u8]>, format: Format) -> Result<Value> {
        self.tree.clear();
        self.converted.clear();
        let input = match content {
            None => Value::NULL,
            Some(content) => self
                .add(content, format)
                .map_err(|error| error.context("the record is not JSON"))?,
        };
        self.variables[Variable::Input as usize] = input;
        Ok(input)
    }

    /// Like [`Self::load`], for JSON and headers that are no record's. The other variables are `null`.
    pub fn load_json<'a>(
        &mut self,
        content: Option<&[u8]>,
        headers: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    ) -> Result<Value> {
        self.load_content(None, Format::Json)?;
        let input = content.map_or(Ok(Value::NULL), |content| self.add(content, Format::Json))?;
        self.variables[Variable::Input as usize] = input;
        self.variables[Variable::Headers as usize] =
            object(&mut self.tree, headers.map(|(name, value)| (name, Some(value))));
        Ok(input)
    }

    /// Adds a further value. It is `invalid` if it is not in the format.
    pub fn add(&mut self, content: &[u8], format: Format) -> Result<Value> {
        if format == Format::Text {
            return Ok(self.tree.string(content));
        }
        let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
        let span = self.tree.append(|text| append(text, content));
        let scanned = self.tree.scan(span.start as usize);
        if !scanned.as_ref().is_ok_and(|it| it.is_ascii) {
            str::from_utf8(content).or_invalid("not UTF-8")?;
        }
        Ok(scanned.map_err(Error::invalid)?.value)
    }

    pub(crate) fn variable(&self, variable: Variable) -> Value {
        self.variables[variable as usize]
    }

    /// Whether the value is `null`, or an array or object with nothing but nulls in it.
    #[inline]
    pub fn is_blank(&self, value: Value) -> bool {
        match self.tree.kind(value) {
            Kind::Null | Kind::Tombstone => true,
            Kind::Array | Kind::Object => self.has_only_blanks(value),
            _ => false,
        }
    }

    fn has_only_blanks(&self, container: Value) -> bool {
        self.tree.children(container).all(|child| self.is_blank(child))
    }

    /// Whether the value is `null`.
    pub fn is_null(&self, value: Value) -> bool {
        matches!(self.tree.kind(value), Kind::Null | Kind::Tombstone)
    }

    /// The digits as JSON, if the value is a number.
    pub fn as_number(&self, value: Value) -> Option<&[u8]> {
        (self.tree.kind(value) == Kind::Number).then(|| self.tree.source(value))
    }

    /// The bytes, if the value is a string.
    pub fn as_string(&self, value: Value) -> Option<Cow<'_, [u8]>> {
        self.tree.as_string(value)
    }

    /// The elements, if the value is an array.
    pub fn elements(&self, value: Value) -> Option<impl Iterator<Item = Value>> {
        (self.tree.kind(value) == Kind::Array).then(|| self.tree.children(value))
    }

    /// The names and values in order, if the value is an object.
    pub fn members(&self, value: Value) -> Option<impl Iterator<Item = (Cow<'_, [u8]>, Value)>> {
        let name = |member| text::unquote(self.tree.nodes[member].name.of(&self.tree.text));
        (self.tree.kind(value) == Kind::Object)
            .then(|| self.tree.children(value).map(move |member| (name(member), member)))
    }

    /// A copy of the object in which this member has this value, if it is an object.
    pub fn with_member(&mut self, object: Value, name: &str, value: Value) -> Option<Value> {
        let mut members = self.tree.copy_members(object, &[])?;
        let name = self.tree.append(|out| text::quote(name.as_bytes(), out));
        self.tree.put(&mut members, name, value);
        Some(self.tree.container(Kind::Object, members))
    }

    /// Appends what [`Self::with_member`] would give, but for the member's value. Returns the place in `out` where
    /// that belongs, or `None` if this is no object.
    pub fn write_around_member(
        &self,
        object: Value,
        name: &str,
        out: &mut Vec<u8>,
    ) -> Option<usize> {
        (self.tree.kind(object) == Kind::Object)
            .then(|| self.tree.write_around_member(object, name, out))
    }

    /// Appends compact JSON, with the members of each object sorted by name. The bytes of a binary key or header stay
    /// as they are.
    pub fn write_sorted(&self, value: Value, out: &mut Vec<u8>) {
        self.tree.write_sorted(value, out);
    }

    /// Appends the form in which partition values and the keys of tables are compared: a string's bytes, or any other
    /// value as [`Self::write_sorted`] writes it.
    pub fn write_key(&self, value: Value, out: &mut Vec<u8>) {
        match self.tree.kind(value) {
            Kind::String => append(out, &text::unquote(self.tree.source(value))),
            Kind::Array | Kind::Object => self.write_sorted(value, out),
            _ => self.tree.write(value, out),
        }
    }

    /// Like [`Self::write_sorted`], but members keep their order, and numbers are spelled as the record spells them.
    pub fn write_as_read(&self, value: Value, out: &mut Vec<u8>) {
        self.tree.write_as_read(value, out);
    }

    /// Appends the value as `jq -c` writes it, or for [`Format::Text`] as `jq -cr` does.
    pub fn write(&self, value: Value, format: Format, out: &mut Vec<u8>) {
        if let (Format::Text, Kind::String) = (format, self.tree.kind(value)) {
            return out.extend_from_slice(&text::unquote(self.tree.source(value)));
        }
        let start = out.len();
        self.tree.write(value, out);
        if !runs::is_ascii(&out[start..])
            && let Cow::Owned(repaired) = String::from_utf8_lossy(&out[start..])
        {
            out.splice(start.., repaired.into_bytes());
        }
    }

    /// Makes an output on `success` with the value as its content.
    pub fn emit<'s>(&self, record: Record<'s>, value: Value, format: Format) -> Output<'s> {
        if value == Value::TOMBSTONE {
            return record.emit_tombstone(SUCCESS);
        }
        let written = record.emit_with(SUCCESS, |buffer| {
            self.write(value, format, buffer);
            Ok(())
        });
        written.expect("writing a value does not fail")
    }

    /// A string's bytes, any other value's JSON, or nothing for `null`.
    pub fn to_text(&self, value: Value) -> Option<Cow<'_, [u8]>> {
        match self.tree.kind(value) {
            Kind::Null | Kind::Tombstone => None,
            Kind::String => self.tree.as_string(value),
            Kind::Number => Some(self.tree.source(value).into()),
            _ => {
                let mut json = Vec::new();
                self.write(value, Format::Json, &mut json);
                Some(json.into())
            }
        }
    }
}

/// An object of strings and nulls. Of names that repeat, the last wins.
fn object<'a>(
    tree: &mut Tree,
    entries: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
) -> Value {
    let mut members = Children::NONE;
    for (name, bytes) in entries {
        let name = tree.append(|out| text::quote(name, out));
        let value = bytes.map_or(Value::NULL, |bytes| tree.string(bytes));
        tree.adopt(&mut members, name, value);
    }
    let object = tree.container(Kind::Object, members);
    tree.merge_repeated_names(object);
    object
}
