from dataclasses import dataclass
from typing import Annotated

from headrace import InvalidError, Record, processor


@dataclass
class Config:
    greeting: Annotated[str, "What to say before the name."] = "Hello"


@processor(name="my-processor")
def process(record: Record, config: Config) -> None:
    """Greets each name."""
    name = record.text
    if not name:
        raise InvalidError("the record has no name")
    record.emit(f"{config.greeting}, {name}!").set_attribute("name", name)
