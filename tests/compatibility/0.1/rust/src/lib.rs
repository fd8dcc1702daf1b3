//! Calls every import, with no SDK. It takes one record in each trigger, and does the same as `../c`.

use exports::headrace::processor::plugin::Guest;
use headrace::processor::types::{Column, ErrorKind, Pairs, ProcessorError, Trigger};
use headrace::processor::{logging, session, state, streams};

wit_bindgen::generate!({ path: "../../../../wit", world: "processor" });
export!(EveryImport);

const TICK: u8 = 3;
const LAST_TICK: u8 = 4;

struct EveryImport;

impl Guest for EveryImport {
    fn describe() -> String {
        r#"{"name": "every-import", "properties": [{"name": "refuse", "type": "boolean"}]}"#.into()
    }

    fn configure(properties: String) -> Result<String, String> {
        if properties.contains("true") {
            return Err("as asked".into());
        }
        Ok(r#"{"relationships": ["unused", "success"], "stateful": true}"#.into())
    }

    fn on_trigger(trigger: Trigger) -> Result<(), ProcessorError> {
        assert!(session::elapsed_ms() <= trigger.time_limit_ms);
        session::claim(1);
        let contents = session::contents();
        match first(&contents) {
            _ if matches!(contents.marks.first(), Some(&(TICK | LAST_TICK))) => {
                session::settle(&[0])
            }
            b"error" => return Err(error(ErrorKind::Invalid)),
            b"rollback" => session::rollback(true, Some(7000)),
            b"fail" => {
                let retried = session::attempts()[0] > 0;
                let kind = if retried { ErrorKind::Invalid } else { ErrorKind::Transient };
                session::fail(0, &error(kind));
            }
            content => transform(content),
        }
        Ok(())
    }
}

/// The output lists what the host answered, with a `|` after each answer.
fn transform(content: &[u8]) {
    let previous = state::get(&one(b"last"));
    state::put(&[0], &one(b"last"), &one(content), &[0]);
    let page = state::scan(b"la", Some(b"las"), 10);
    let (headers, attributes) = (session::headers(), session::attributes());

    let stream = streams::create();
    for answer in [
        &streams::read(0, 0, streams::size(0) as u32),
        first(&session::keys()),
        first(&headers.values),
        first(&attributes.names),
        first(&session::attribute("colour")),
        first(&session::came_by()),
        first(&previous),
        first(&page.keys),
    ] {
        streams::append(stream, answer);
        streams::append(stream, b"|");
    }

    session::emit(&session::Outputs {
        parents: vec![0],
        parent_ends: vec![],
        relationships: vec![1],
        contents: one(b""),
    });
    streams::attach(stream, 0);
    session::set_keys(&[0], &one(b"new key"));
    session::set_timestamps(&[0], &[session::timestamps()[0] + 1000]);
    session::set_headers(&[0], &pair(b"header", b"set"));
    session::set_attributes(&[0], &pair(b"attribute", b"set"));
    session::penalize(&[0], Some(20));
    session::report(0, "SEND", "urn:every-import", false);
    session::add_count("records", 1);
    session::settle(&[0]);
    session::commit();
    session::yield_for(Some(3), "resting");
    logging::log("info", "transformed");
}

fn first(column: &Column) -> &[u8] {
    &column.data[..column.ends.first().map_or(0, |&end| end as usize)]
}

fn one(bytes: &[u8]) -> Column {
    Column { data: bytes.into(), ends: vec![bytes.len() as u32], marks: vec![] }
}

fn pair(name: &[u8], value: &[u8]) -> Pairs {
    Pairs { ends: vec![1], names: one(name), values: one(value) }
}

fn error(kind: ErrorKind) -> ProcessorError {
    ProcessorError { kind, message: "as asked".into(), penalty_ms: Some(5000) }
}
