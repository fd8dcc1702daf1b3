"""Reading the flow's tables."""

from collections.abc import Iterable

from wit_world.imports import tables as host

from ._wire import Data, pack, to_bytes, unpack


class Table:
    """The latest record for each key, as it is now. The node's `allow.tables` must name the table.

    A key that the table's filter gave is text: a string as it is, and anything else as compact JSON.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def get(self, key: Data) -> bytes | None:
        """The content of the key's record, or None if it has none."""
        return self.get_many([key])[0]

    def get_many(self, keys: Iterable[Data]) -> list[bytes | None]:
        """The contents for many keys, in one call to the host."""
        return unpack(host.get(self.name, pack([to_bytes(key) for key in keys])))
