//! Calls every import of `events` and `tables`, with no SDK. It takes one input in each trigger, and does the same as
//! `../c`.

use std::sync::atomic::{AtomicBool, Ordering};

use exports::headrace::processor::plugin::Guest;
use headrace::processor::types::{Column, ProcessorError, Trigger};
use headrace::processor::{events, session, tables};

wit_bindgen::generate!({ path: "../../../../wit", world: "processor" });
export!(EventImports);

const MARK_TICK: u8 = 6;
const CLOSING_TICK: u8 = 7;

/// The first closing tick asks for another.
static HAS_ASKED_AGAIN: AtomicBool = AtomicBool::new(false);

struct EventImports;

impl Guest for EventImports {
    fn describe() -> String {
        r#"{"name": "event-imports"}"#.into()
    }

    fn configure(_: String) -> Result<String, String> {
        let settings = r#"{"stateful": true, "partitioned": true, "event-time": true, "mark-lag": 1000,
                           "inputs": 1, "tables": ["prices"]}"#;
        Ok(settings.into())
    }

    fn on_trigger(_: Trigger) -> Result<(), ProcessorError> {
        match session::contents().marks.first() {
            Some(&MARK_TICK) => {}
            Some(&CLOSING_TICK) if !HAS_ASKED_AGAIN.swap(true, Ordering::Relaxed) => {
                events::tick_again(0)
            }
            Some(&CLOSING_TICK) => emit(b"closed|", events::times()[0]),
            _ => transform(),
        }
        session::settle(&[0]);
        Ok(())
    }
}

/// The output lists what the host answered, with a `|` after each answer.
fn transform() {
    let values = events::partition_values();
    let (time, mark) = (events::times()[0], events::marks()[0]);
    assert!(!first(&events::origins()).is_empty());
    assert!(events::node_mark().is_none_or(|node_mark| node_mark <= mark));
    let answers = [
        first(&values),
        first(&tables::get("prices", &one(first(&values)))),
        first(&events::came_from()),
        events::inputs()[0].as_bytes(),
        if time < mark { b"late" } else { b"in time" },
        b"",
    ]
    .join(&b'|');
    emit(&answers, time);
}

fn emit(content: &[u8], timestamp: i64) {
    session::emit(&session::Outputs {
        parents: vec![0],
        parent_ends: vec![],
        relationships: vec![],
        contents: one(content),
    });
    session::set_timestamps(&[0], &[timestamp]);
}

fn first(column: &Column) -> &[u8] {
    &column.data[..column.ends[0] as usize]
}

fn one(bytes: &[u8]) -> Column {
    Column { data: bytes.into(), ends: vec![bytes.len() as u32], marks: vec![] }
}
