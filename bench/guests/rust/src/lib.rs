use headrace_sdk::{Processor, Record, Refusal, Result, SUCCESS, Setup};

struct Copier;

impl Processor for Copier {
    type Config = ();

    fn new((): (), _: &mut Setup) -> Result<Self, Refusal> {
        Ok(Self)
    }

    fn process(&mut self, record: Record) -> Result {
        record.emit(SUCCESS, record.content());
        Ok(())
    }
}

headrace_sdk::export!(Copier);
