from headrace import Record, processor


@processor(name="copy")
def process(record: Record) -> None:
    record.emit(record.content)
