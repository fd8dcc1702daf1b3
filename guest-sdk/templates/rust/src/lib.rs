use headrace_sdk::{Error, Processor, Record, Refusal, Result, SUCCESS, Setup};

headrace_sdk::properties! {
    /// Greets each name.
    struct Greeter {
        /// What to say before the name.
        greeting: String = "Hello",
    }
}

impl Processor for Greeter {
    type Config = Self;

    fn new(config: Self, _: &mut Setup) -> Result<Self, Refusal> {
        Ok(config)
    }

    fn process(&mut self, record: Record) -> Result {
        let name = record.text()?;
        if name.is_empty() {
            return Err(Error::invalid("the record has no name"));
        }
        record.emit(SUCCESS, format!("{}, {name}!", self.greeting)).set_attribute("name", name);
        Ok(())
    }
}

headrace_sdk::export!(Greeter);
