//! Writes a closed window as JSON.

use std::io::Write;

use crate::calendar::timestamp;
use crate::shape::Closed;
use crate::values::Values;

#[derive(Default)]
pub struct Formatter {
    json: Vec<u8>,
    /// The last window's start and end, and their members as JSON, since many keys share them.
    bounds: Option<(i64, i64)>,
    bounds_json: Vec<u8>,
}

impl Formatter {
    pub fn format(&mut self, values: &Values, window: &Closed) -> &[u8] {
        let Closed { key, start, end, summary, distinct } = *window;
        if self.bounds.replace((start, end)) != Some((start, end)) {
            self.bounds_json.clear();
            for (name, time) in [("start", start), ("end", end)] {
                let places = if time % 1000 == 0 { 0 } else { 3 };
                _ = write!(self.bounds_json, r#","{name}":"{:.places$}""#, timestamp(time));
            }
        }
        let json = &mut self.json;
        json.clear();
        json.extend(br#"{"key":"#);
        _ = serde_json::to_writer(&mut *json, &key.map(String::from_utf8_lossy));
        json.extend_from_slice(&self.bounds_json);
        summary.write(values, distinct, json);
        json.push(b'}');
        json
    }
}
