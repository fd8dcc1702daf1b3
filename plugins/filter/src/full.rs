//! The whole jq language, run by jaq.

use std::io::Write;

use jaq_core::data::JustLut;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Exn, Vars, native};
use jaq_json::{Num, Rc, Val};

use crate::document::{Document, Variable};
use crate::scan::MAX_DEPTH;
use crate::text;
use crate::tree::{Tree, Value};

type Data = JustLut<Val>;

/// What `tombstone` in prelude.jq gives, as a byte string, which no JSON input can hold.
const TOMBSTONE: &[u8] = b"\0tombstone";
/// jaq's messages quote whole values.
const MAX_MESSAGE: usize = 500;

pub(crate) struct Program(jaq_core::Filter<Data>);

impl Program {
    pub(crate) fn compile(code: &str, variables: &[Variable]) -> Result<Self, String> {
        let prelude = load::parse(include_str!("prelude.jq"), |parser| parser.defs())
            .expect("the prelude parses");
        let definitions =
            jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs()).chain(prelude);
        let functions = jaq_core::funs()
            .chain(jaq_std::funs())
            .chain(jaq_json::funs())
            .chain([without_member()]);
        let arena = Arena::default();
        let modules =
            Loader::new(definitions).load(&arena, File { code, path: () }).map_err(|errors| {
                let expected = |what: &str, at| format!("expected {what} {}", place(code, at));
                match &errors[0].1 {
                    load::Error::Io(_) => "modules cannot be imported".to_owned(),
                    load::Error::Lex(errors) => expected(errors[0].0.as_str(), errors[0].1),
                    load::Error::Parse(errors) => expected(errors[0].0.as_str(), errors[0].1),
                }
            })?;
        let names = variables.iter().map(|variable| variable.name());
        let compiled =
            Compiler::default().with_funs(functions).with_global_vars(names).compile(modules);
        compiled.map(Self).map_err(|errors| {
            let (name, undefined) = &errors[0].1[0];
            format!("undefined {} `{name}` {}", undefined.as_str(), place(code, name))
        })
    }

    pub(crate) fn run(
        &self,
        document: &mut Document,
        variables: &[Variable],
        input: Value,
        outputs: &mut Vec<Value>,
    ) -> Result<(), String> {
        let converted = match &document.converted {
            Some((value, converted)) if *value == input => converted.clone(),
            _ => document.converted.insert((input, to_jaq(&document.tree, input))).1.clone(),
        };
        let values =
            variables.iter().map(|&variable| to_jaq(&document.tree, document.variable(variable)));
        let context = Ctx::<Data>::new(&self.0.lut, Vars::new(values));
        for output in self.0.id.run((context, converted)) {
            match output.map_err(Exn::get_err) {
                Ok(value) => outputs.push(from_jaq(&mut document.tree, &value)?),
                Err(Ok(error)) => return Err(message(&error.into_val())),
                Err(Err(other)) => match other.get_halt() {
                    Ok(0) => break,
                    _ => return Err("the filter halted with an error".to_owned()),
                },
            }
        }
        Ok(())
    }
}

fn without_member() -> native::Fun<Data> {
    native::run::<Data>(("without_member", native::v(1), |(mut context, mut value)| {
        if let Val::Obj(members) = &mut value {
            Rc::make_mut(members).shift_remove(&context.pop_var());
        }
        native::bome(Ok(value))
    }))
}

/// Where `part`, a slice of `code`, is.
fn place(code: &str, part: &str) -> String {
    let offset = part.as_ptr().addr().wrapping_sub(code.as_ptr().addr());
    let Some(before) = code.get(..offset).filter(|_| !part.is_empty()) else {
        return "at the end".to_owned();
    };
    let column = before.chars().rev().take_while(|&character| character != '\n').count() + 1;
    match before.matches('\n').count() {
        0 => format!("at character {column}"),
        lines => format!("in line {}, at character {column}", lines + 1),
    }
}

fn message(error: &Val) -> String {
    let mut message = match error {
        Val::TStr(text) => String::from_utf8_lossy(text).into_owned(),
        other => other.to_string(),
    };
    if message.len() > MAX_MESSAGE {
        // The cause is at either end: "cannot index {...} with 0".
        let middle = message.floor_char_boundary(MAX_MESSAGE / 2)
            ..message.ceil_char_boundary(message.len() - 100);
        message.replace_range(middle, " ... ");
    }
    message
}

fn parse(json: &[u8]) -> Val {
    jaq_json::read::parse_single(json).expect("jaq reads all that the scanner accepts")
}

fn to_jaq(tree: &Tree, value: Value) -> Val {
    match tree.source(value) {
        [] => {
            let mut json = Vec::new();
            tree.write(value, &mut json);
            parse(&json)
        }
        json => parse(json),
    }
}

fn from_jaq(tree: &mut Tree, value: &Val) -> Result<Value, String> {
    if matches!(value, Val::BStr(bytes) if **bytes == TOMBSTONE) {
        return Ok(Value::TOMBSTONE);
    }
    let start = tree.text.len();
    write(value, 0, &mut tree.text)?;
    let value = tree.scan(start).expect("what is written is JSON");
    tree.nodes[value].verbatim = true;
    Ok(value)
}

/// Writes JSON that the scanner has accepted as it would come out of jaq.
pub(crate) fn rewrite(json: &[u8], out: &mut Vec<u8>) {
    write(&parse(json), 0, out).expect("what was JSON can be written as JSON");
}

/// Writes as `jq -c` does. jaq's own writer has words for what JSON cannot hold, such as `NaN`.
pub(crate) fn write(value: &Val, depth: usize, out: &mut Vec<u8>) -> Result<(), String> {
    match value {
        Val::BStr(bytes) if **bytes == TOMBSTONE => {
            return Err("`tombstone` cannot be part of a value".to_owned());
        }
        Val::BStr(bytes) | Val::TStr(bytes) => text::quote(bytes, out),
        Val::Num(Num::Float(float)) if float.is_nan() => out.extend(b"null"),
        Val::Num(Num::Float(float)) if float.fract() == 0.0 && float.abs() < 1e17 => {
            _ = write!(out, "{}", *float as i64)
        }
        Val::Num(Num::Float(float)) => {
            _ = write!(out, "{}", Num::Float(float.clamp(f64::MIN, f64::MAX)))
        }
        // `tonumber` and `fromjson` keep a number's text, and accept more than JSON does.
        Val::Num(Num::Dec(text)) if !is_json_decimal(text) => {
            write(&Val::Num(Num::from_dec_str(text)), depth, out)?
        }
        Val::Num(number) => _ = write!(out, "{number}"),
        Val::Null | Val::Bool(_) => _ = write!(out, "{value}"),
        Val::Arr(_) | Val::Obj(_) if depth == MAX_DEPTH => {
            return Err(format!("the output nests more than {MAX_DEPTH} deep"));
        }
        Val::Arr(elements) => {
            out.push(b'[');
            for (index, element) in elements.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write(element, depth + 1, out)?;
            }
            out.push(b']');
        }
        Val::Obj(members) => {
            out.push(b'{');
            for (index, (name, member)) in members.iter().enumerate() {
                let (Val::TStr(name) | Val::BStr(name)) = name else {
                    return Err(format!("an object's key must be a string, not {}", message(name)));
                };
                out.extend((index > 0).then_some(b','));
                text::quote(name, out);
                out.push(b':');
                write(member, depth + 1, out)?;
            }
            out.push(b'}');
        }
    }
    Ok(())
}

/// Whether a decimal that jaq has read starts and ends as JSON requires.
fn is_json_decimal(text: &str) -> bool {
    let unsigned = text.strip_prefix('-').unwrap_or(text).as_bytes();
    matches!(unsigned, [b'1'..=b'9', ..] | [b'0', b'.' | b'e' | b'E', ..]) && !text.ends_with('.')
}
