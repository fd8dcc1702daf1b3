//! The cheapest stage that does real work: it reads every record and writes it anew.

use headrace_sdk::{Processor, Record, Refusal, Result, SUCCESS, Setup};

struct Rewrite;

impl Processor for Rewrite {
    type Config = ();

    fn new((): (), _: &mut Setup) -> Result<Self, Refusal> {
        Ok(Self)
    }

    fn process(&mut self, record: Record) -> Result {
        record.emit(SUCCESS, record.content());
        Ok(())
    }
}

headrace_sdk::export!(Rewrite);
