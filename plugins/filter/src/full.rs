//! The whole jq language, run by the jq library.

use std::cell::RefCell;

use headrace_libjq::{Json, View};
use headrace_marks::Marks;

use crate::document::{Document, Variable};
use crate::scan::MAX_DEPTH;
use crate::text;
use crate::trace::Trace;
use crate::tree::{Kind, Tree, Value};

/// A filter's own `error(.)` can quote a whole record.
const MAX_MESSAGE: usize = 500;

pub(crate) struct Program(RefCell<headrace_libjq::Program>);

impl Program {
    pub(crate) fn compile(code: &str, variables: &[Variable]) -> Result<Self, String> {
        let names: Vec<_> = variables.iter().map(|variable| variable.name()).collect();
        headrace_libjq::Program::compile(code, &names).map(|program| Self(program.into()))
    }

    pub(crate) fn run(
        &self,
        document: &mut Document,
        variables: &[Variable],
        input: Value,
        outputs: &mut Vec<Value>,
    ) -> Result<(), String> {
        let (input, variables) = arguments(document, variables, input);
        let emit = |output| add(&mut document.tree, &output).map(|output| outputs.push(output));
        self.0.borrow_mut().run(input, variables, emit).map_err(shorten)
    }

    /// Like [`Self::run`], and returns the marks of each output.
    pub(crate) fn run_marked(
        &self,
        document: &mut Document,
        variables: &[Variable],
        input: Value,
        marks: &Marks,
        outputs: &mut Vec<Value>,
    ) -> Result<Vec<Marks>, String> {
        let (input, variables) = arguments(document, variables, input);
        let (trace, mut moved) = (Trace::new(&input, marks), Vec::new());
        let emit = |output| {
            outputs.push(add(&mut document.tree, &output)?);
            moved.push(trace.marks_of(&output));
            Ok(())
        };
        self.0.borrow_mut().run(input, variables, emit).map_err(shorten)?;
        Ok(moved)
    }
}

/// The input and the variables, as jq's values.
fn arguments(document: &mut Document, variables: &[Variable], input: Value) -> (Json, Vec<Json>) {
    let mut convert = |variable: Option<Variable>| {
        let value = variable.map_or(input, |variable| document.variable(variable));
        document.converted.get(&document.tree, variable, value)
    };
    let variables = variables.iter().map(|&variable| convert(Some(variable))).collect();
    (convert(None), variables)
}

/// The record's values that jq has been given, because several filters often read the same ones. There is a slot for
/// the latest input, and then one for each variable.
#[derive(Default)]
pub(crate) struct Converted(Vec<Option<(Value, Json)>>);

impl Converted {
    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }

    fn get(&mut self, tree: &Tree, variable: Option<Variable>, value: Value) -> Json {
        if self.0.is_empty() {
            headrace_libjq::start_record(&tree.text);
            self.0.resize(1 + Variable::ALL.len(), None);
        }
        let known = self.0.iter().flatten().find(|(known, _)| *known == value);
        let json = known.map_or_else(|| convert(tree, value), |(_, json)| json.clone());
        self.0[variable.map_or(0, |variable| 1 + variable as usize)] = Some((value, json.clone()));
        json
    }
}

fn convert(tree: &Tree, value: Value) -> Json {
    match tree.kind(value) {
        Kind::Null => Json::null(),
        Kind::False => Json::boolean(false),
        Kind::True => Json::boolean(true),
        Kind::Number => Json::literal(tree.source(value)),
        Kind::String => Json::string(&text::unquote(tree.source(value))),
        Kind::Array => Json::array(tree.children(value).map(|element| convert(tree, element))),
        Kind::Object => Json::object(tree.children(value).map(|member| {
            (text::unquote(tree.nodes[member].name.of(&tree.text)), convert(tree, member))
        })),
        Kind::Tombstone => Json::tombstone(),
    }
}

/// Adds one of jq's outputs to the tree.
fn add(tree: &mut Tree, output: &Json) -> Result<Value, String> {
    if let View::Tombstone = output.view() {
        return Ok(Value::TOMBSTONE);
    }
    let start = tree.text.len();
    write(output, 0, &mut tree.text)?;
    tree.scan_output(start)
}

/// Writes as `jq -c` does, except that the bytes of a binary string stay as they are.
fn write(value: &Json, depth: usize, out: &mut Vec<u8>) -> Result<(), String> {
    match value.view() {
        View::Tombstone => return Err("`tombstone` cannot be part of a value".to_owned()),
        View::Null => out.extend(b"null"),
        View::Boolean(truth) => out.extend(if truth { "true" } else { "false" }.bytes()),
        View::Number => _ = value.write_number(out),
        View::String(bytes) => text::quote(&bytes, out),
        View::Array | View::Object if depth == MAX_DEPTH => return Err(too_deep()),
        View::Array => {
            out.push(b'[');
            for (index, element) in value.elements().enumerate() {
                out.extend((index > 0).then_some(b','));
                write(&element, depth + 1, out)?;
            }
            out.push(b']');
        }
        View::Object => {
            out.push(b'{');
            for (index, (name, member)) in value.members().enumerate() {
                out.extend((index > 0).then_some(b','));
                write(&name, depth, out)?;
                out.push(b':');
                write(&member, depth + 1, out)?;
            }
            out.push(b'}');
        }
    }
    Ok(())
}

impl Tree {
    /// Indexes a filter's output, which the text holds from `start` on, written as jq writes it.
    pub(crate) fn scan_output(&mut self, start: usize) -> Result<Value, String> {
        // It is JSON, so only its depth can be refused.
        let value = self.scan(start).map_err(|_| too_deep())?.value;
        self.nodes[value].verbatim = true;
        Ok(value)
    }
}

fn too_deep() -> String {
    format!("the output nests more than {MAX_DEPTH} deep")
}

fn shorten(mut message: String) -> String {
    if message.len() > MAX_MESSAGE {
        // The cause can be at either end.
        let middle = message.floor_char_boundary(MAX_MESSAGE / 2)
            ..message.ceil_char_boundary(message.len() - 100);
        message.replace_range(middle, " ... ");
    }
    message
}
