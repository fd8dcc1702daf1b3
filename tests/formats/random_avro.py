"""Random Avro schemas that are full of unions whose branches look alike in JSON, and random values of them."""

import random
import struct
from decimal import Decimal
from typing import Any

TEXTS = ["", "A", "B", "AAAA", "NaN", "12.5", "1970-01-02", "string", "long", "map", "größe"]
INTEGERS = [0, 1, -1, 7, 2**24 + 1, 2**31 - 1]
FLOATS = [0.0, 1.0, 7.0, 0.1, -2.5, 1e30, float("inf"), float("nan")]


class Generator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.names = 0

    def schema(self, fields: int) -> Any:
        return {**self.named("record"), "fields": [{"name": f"f{n}", "type": self.union(3)} for n in range(fields)]}

    def named(self, kind: str) -> dict[str, Any]:
        self.names += 1
        return {"type": kind, "name": f"test.T{self.names}"}

    def union(self, depth: int) -> list[Any]:
        kinds = ["null", "boolean", "int", "long", "float", "double", "string", "bytes", "enum", "fixed"]
        kinds += ["record", "record", "record", "array", "map"] if depth else []
        return [self.branch(kind, depth - 1) for kind in self.random.sample(kinds, self.random.randint(2, 6))]

    def branch(self, kind: str, depth: int) -> Any:
        is_logical = self.random.random() < 0.3
        match kind:
            case "int" if is_logical:
                return {"type": kind, "logicalType": "date"}
            case "long" if is_logical:
                return {"type": kind, "logicalType": "timestamp-millis"}
            case "bytes" if is_logical:
                return {"type": kind, "logicalType": "decimal", "precision": 30, "scale": self.random.choice([0, 2])}
            case "enum":
                return {**self.named(kind), "symbols": ["A", "B"]}
            case "fixed":
                return {**self.named(kind), "size": 3}
            case "record":
                names = self.random.sample(["id", "string"], self.random.randint(1, 2))
                return {**self.named(kind), "fields": [{"name": it, "type": self.union(depth)} for it in names]}
            case "array":
                return {"type": kind, "items": self.union(depth)}
            case "map":
                return {"type": kind, "values": self.union(depth)}
        return kind

    def value(self, schema: Any) -> Any:
        """A union's value is a pair of its branch's name and the value, which is how fastavro is told the branch."""
        choice = self.random.choice
        if isinstance(schema, list):
            branch = choice(schema)
            return (branch if isinstance(branch, str) else branch.get("name", branch["type"]), self.value(branch))
        match schema if isinstance(schema, str) else schema["type"]:
            case "boolean":
                return choice([True, False])
            case "int":
                return choice(INTEGERS)
            case "long":
                return choice([*INTEGERS, 2**53 + 1, -(2**63)])
            case "float":
                return struct.unpack("f", struct.pack("f", choice(FLOATS)))[0]
            case "double":
                return choice([*FLOATS, self.random.random()])
            case "string":
                return choice(TEXTS)
            case "bytes" if isinstance(schema, dict):
                return Decimal(choice([1, -7, 100, 10**25 + 1])).scaleb(-schema["scale"])
            case "bytes" | "fixed":
                return choice([bytes(3), self.random.randbytes(3)])
            case "enum":
                return choice(schema["symbols"])
            case "record":
                return {field["name"]: self.value(field["type"]) for field in schema["fields"]}
            case "array":
                return [self.value(schema["items"]) for _ in range(self.random.randint(0, 3))]
            case "map":
                keys = sorted(self.random.sample(TEXTS, self.random.randint(0, 3)))
                return {key: self.value(schema["values"]) for key in keys}
        return None
