use headrace_sdk::{Context, Processor, Record, Refusal, Result, SUCCESS, Setup};
use serde_json::{Map, Value};

/// Adds `visit` to each record: how many there have been with its key.
struct Count;

impl Processor for Count {
    type Config = ();

    fn new((): (), setup: &mut Setup) -> Result<Self, Refusal> {
        setup.stateful();
        Ok(Self)
    }

    fn process(&mut self, record: Record) -> Result {
        let (key, state) =
            (record.key().or_invalid("the record has no key")?, record.session().state());
        let earlier =
            state.get(key).and_then(|bytes| bytes.try_into().ok()).map_or(0, u64::from_be_bytes);
        state.put(record, key, (earlier + 1).to_be_bytes());

        let mut request: Map<String, Value> = record.json()?;
        request.insert("visit".into(), (earlier + 1).into());
        record.emit_json(SUCCESS, &request)?;
        Ok(())
    }
}

headrace_sdk::export!(Count);
