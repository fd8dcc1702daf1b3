//! Parses an order, drops it if it is small, and writes three of its fields.

mod order;

use headrace_sdk::{Processor, Record, Refusal, Result, SUCCESS, Setup};

use crate::order::Order;

struct Reshape;

impl Processor for Reshape {
    type Config = ();

    fn new((): (), _: &mut Setup) -> Result<Self, Refusal> {
        Ok(Self)
    }

    fn process(&mut self, record: Record) -> Result {
        if let Some(summary) = record.json::<Order>()?.reshape() {
            record.emit_json(SUCCESS, &summary)?;
        }
        Ok(())
    }
}

headrace_sdk::export!(Reshape);
