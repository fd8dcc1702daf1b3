from headrace import Record, processor
from reshape import reshape


@processor(name="reshape")
def process(record: Record) -> None:
    if summary := reshape(record.json()):
        record.emit_json(summary)
