//! A plugin that does what each record tells it, and answers with one line. It uses no SDK, so
//! that it can break the rules which an SDK keeps.

mod http;
mod misbehave;
mod reach;

use std::hint::black_box;
use std::sync::OnceLock;
use std::time::Duration;

use serde_json::{Value, json};

use self::exports::headrace::processor::plugin::Guest;
use self::headrace::processor::types::{Column, ErrorKind, ProcessorError, Trigger};
use self::headrace::processor::{logging, session, state};

wit_bindgen::generate!({ path: "../../../wit", world: "processor" });
export!(Probe);

/// Tests make other versions by overwriting the name in the built file. Some versions misbehave.
static VERSION: &str = "probe-version:one     ";
static PROPERTIES: OnceLock<Value> = OnceLock::new();

fn version() -> &'static str {
    black_box(VERSION).rsplit(':').next().unwrap().trim_end()
}

fn property(name: &str) -> &'static str {
    PROPERTIES.get().unwrap()[name].as_str().unwrap_or_default()
}

struct Probe;

impl Guest for Probe {
    fn describe() -> String {
        json!({
            "name": "probe",
            "version": version(),
            "description": "Does as it is told.\u{1b}[2J",
            "properties": [
                {"name": "token", "secret": true, "default": "built-in-token"},
                {"name": "label", "description": "Ends each stamp."},
                {"name": "route", "description": "A second relationship."},
                {"name": "start", "choices": ["work", "refuse", "panic"], "default": "work"},
            ],
        })
        .to_string()
    }

    fn configure(properties: String) -> Result<String, String> {
        PROPERTIES.get_or_init(|| serde_json::from_str(&properties).unwrap());
        match (version(), property("start")) {
            ("sleepy", _) => std::thread::sleep(Duration::MAX),
            ("picky", _) | (_, "refuse") => return Err(format!("I do not like {properties}")),
            (_, "panic") => panic!("I cannot stand {properties}"),
            _ => {}
        }
        let mut relationships = vec!["success", property("route")];
        relationships.retain(|name| !name.is_empty());
        Ok(json!({"relationships": relationships, "stateful": true}).to_string())
    }

    fn on_trigger(_: Trigger) -> Result<(), ProcessorError> {
        let contents = session::contents();
        let (mut start, mut answered) = (0, Vec::new());
        let mut answers = Column { ends: Vec::new(), ..column(b"") };
        for (input, &end) in (0..).zip(&contents.ends) {
            let order = str::from_utf8(&contents.data[start..end as usize]).unwrap();
            start = end as usize;
            match obey(input, order) {
                Ok(answer) => {
                    answers.data.extend(answer.as_bytes());
                    answers.ends.push(answers.data.len() as u32);
                    answered.push(input);
                }
                Err(message) => _ = session::fail(input, &invalid(message)),
            }
        }
        emit(&answered, answers);
        session::settle(&answered);
        Ok(())
    }
}

fn obey(input: u32, order: &str) -> Result<String, String> {
    let order = order.replace("TOKEN", property("token")).replace("\\n", "\n");
    let (verb, text) = order.split_once(' ').unwrap_or((&order, ""));
    match verb {
        "stamp" if version() == "broken" => panic!("this version is broken"),
        "stamp" => return Ok(stamp(input, text)),
        "toil" => {
            (0..20_000).for_each(|step| _ = black_box(step));
            return Ok(stamp(input, text));
        }
        "log" => logging::log("warn", text),
        "print" => println!("{text}"),
        "eprint" => eprintln!("{text}"),
        "panic" => panic!("{text}"),
        "fail" => return Err(text.into()),
        "yield" => session::yield_for(Some(1), text),
        "get" | "follow" | "post" | "tunnel" => return Ok(http::obey(verb, text)),
        "crowd" => return Ok(http::crowd(text)),
        "misbehave" => misbehave::obey(input, text),
        _ => return Ok(reach::obey(verb, text).unwrap_or_else(|error| format!("error: {error}"))),
    }
    Ok("done".into())
}

/// `TEXT COUNT VERSION`, where the count is of all stamps so far, and is kept in state.
fn stamp(input: u32, text: &str) -> String {
    let key = column(b"count");
    let count = state::get(&key).data.try_into().map_or(0, u64::from_le_bytes) + 1;
    state::put(&[input], &key, &column(&count.to_le_bytes()), &[]);
    format!("{text} {count} {}{}", version(), property("label"))
}

fn emit(parents: &[u32], contents: Column) {
    let (parent_ends, relationships) = (Vec::new(), Vec::new());
    session::emit(&session::Outputs {
        parents: parents.to_vec(),
        parent_ends,
        relationships,
        contents,
    });
}

fn column(bytes: &[u8]) -> Column {
    Column { data: bytes.to_vec(), ends: vec![bytes.len() as u32], marks: Vec::new() }
}

fn invalid(message: String) -> ProcessorError {
    ProcessorError { kind: ErrorKind::Invalid, message, penalty_ms: None }
}
