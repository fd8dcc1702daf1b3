"""Writes Parquet files with pyarrow and DuckDB into the current folder, and checks those that Headrace wrote.

A sample is NAME.parquet with the JSON of its rows in NAME.jsonl. If Headrace is to write it again, NAME.columns has
the `columns`, and `verify` compares each NAME.*.written with NAME.parquet.
"""

import json
import random
import sys
import uuid
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

INF = float("inf")
ID = "00112233-4455-6677-8899-aabbccddeeff"


def same(*texts, parse=json.loads):
    return [(parse(text), text) for text in texts]


def integers(kind, low, high):
    return (getattr(pa, kind)(), kind, same(str(low), str(high), "0"))


def decimals(kind, precision, scale):
    most = "9" * (precision - scale) + ("." + "9" * scale if scale else "")
    least = "0." + "0" * (scale - 1) + "1" if scale else "1"
    values = same(most, f"-{most}", least, f"-{least}", parse=Decimal)
    return (kind(precision, scale), f"decimal({precision},{scale})", values)


NOT_FINITE = [(float("nan"), '"NaN"'), (INF, '"Infinity"'), (-INF, '"-Infinity"')]
TEXTS = same('""', r'"a\"b\\c\n\u0000"', '"größe 😀"')
POINT = pa.struct([("x", pa.int32()), ("tags", pa.list_(pa.string()))])

# Arrow's type, the column that takes its JSON, and values with their JSON.
ARROW = [
    (pa.bool_(), "boolean", same("true", "false")),
    *(integers(f"int{bits}", -(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)),
    *(integers(f"uint{bits}", 1, 2**bits - 1) for bits in (8, 16, 32, 64)),
    (pa.float32(), "float", same("0.1", "-2.5") + NOT_FINITE),
    (pa.float64(), "double", same("0.1", "5e-324") + NOT_FINITE),
    (pa.float16(), "double", same("0.0999755859375", "65504.0") + NOT_FINITE),
    *(decimals(pa.decimal128, *digits) for digits in [(4, 0), (9, 2), (18, 6), (19, 1), (38, 10)]),
    *(decimals(pa.decimal256, *digits) for digits in [(39, 0), (76, 30)]),
    decimals(pa.decimal32, 7, 2),
    decimals(pa.decimal64, 15, 2),
    *((kind, "string", TEXTS) for kind in [pa.string(), pa.large_string(), pa.string_view()]),
    (pa.dictionary(pa.int8(), pa.string()), "string", TEXTS),
    (pa.binary(), "binary", [(b"", '""'), (b"\xff\x00", '"/wA="')]),
    (pa.binary(3), "binary", [(b"abc", '"YWJj"')]),
    (pa.uuid(), "uuid", [(uuid.UUID(ID).bytes, f'"{ID}"')]),
    (pa.json_(), "json", same('{"a":[1.10,"b c"]}', "12345678901234567890123", parse=str)),
    (pa.date32(), "date", [(-719162, '"0001-01-01"'), (19782, '"2024-02-29"'), (2932897, '"+010000-01-01"')]),
    (pa.date64(), "date", [(date(1969, 12, 31), '"1969-12-31"')]),
    (pa.time32("s"), "time(s)", [(86399, '"23:59:59.000"')]),
    (pa.time32("ms"), "time(ms)", [(1, '"00:00:00.001"')]),
    (pa.time64("us"), "time", [(3_600_000_001, '"01:00:00.000001"')]),
    (pa.time64("ns"), "time(ns)", [(1, '"00:00:00.000000001"')]),
    (pa.timestamp("s"), "local-timestamp(s)", [(-1, '"1969-12-31T23:59:59.000"')]),
    (pa.timestamp("ms"), "local-timestamp(ms)", [(-1, '"1969-12-31T23:59:59.999"')]),
    (pa.timestamp("us"), "local-timestamp", [(datetime.max, '"9999-12-31T23:59:59.999999"')]),
    (pa.timestamp("ns"), "local-timestamp(ns)", [(1, '"1970-01-01T00:00:00.000000001"')]),
    (pa.timestamp("ms", "Asia/Tokyo"), "timestamp(ms)", [(1700000000123, '"2023-11-14T22:13:20.123Z"')]),
    (pa.timestamp("us", "UTC"), "timestamp", [(-62167219200000001, '"-000001-12-31T23:59:59.999999Z"')]),
    (pa.timestamp("ns", "+01:00"), "timestamp(ns)", [(2**63 - 2, '"2262-04-11T23:47:16.854775806Z"')]),
    (pa.duration("ns"), "int64", same("-1500")),
    (pa.null(), "string", []),
    (pa.list_(pa.int64()), ["int64"], same("[]", "[null]", "[1,null,2]")),
    (pa.large_list(pa.list_(pa.string())), [["string"]], same("[[]]", '[null,["a"],[],["b",null]]')),
    (pa.list_(pa.int8(), 2), ["int8"], same("[1,2]", "[3,4]", "[5,6]", "[7,8]", "[9,0]", "[null,1]")),
    (POINT, {"x": "int32", "tags": ["string"]}, same('{"x":null,"tags":null}', '{"x":1,"tags":["a"]}')),
    (pa.list_(POINT), [{"x": "int32", "tags": ["string"]}], same('[null,{"x":1,"tags":[]}]')),
    (pa.map_(pa.string(), pa.list_(pa.int8())), {"map(string)": ["int8"]}, same("{}", '{"b":[1],"":null,"a":[]}')),
    (pa.map_(pa.int32(), pa.bool_()), {"map(int32)": "boolean"}, [([(-1, True)], '{"-1":true}')]),
    (pa.map_(pa.date32(), pa.int8()), {"map(date)": "int8"}, [([(0, 1)], '{"1970-01-01":1}')]),
]

# DuckDB's value, the column that takes its JSON, and the JSON.
DUCKDB = [
    ("18446744073709551615::ubigint", "uint64", "18446744073709551615"),
    ("4294967295::uinteger", "uint32", "4294967295"),
    ("(-128)::int1", "int8", "-128"),
    ("-0.5::decimal(4,1)", "decimal(4,1)", "-0.5"),
    ("-1234567890.12::decimal(12,2)", "decimal(12,2)", "-1234567890.12"),
    ("'-1234567890123456789.5'::decimal(25,3)", "decimal(25,3)", "-1234567890123456789.500"),
    ("'nan'::float", "float", '"NaN"'),
    ("interval '14 months 3 days 1.5 seconds'", "interval", "[14,3,1500]"),
    (f"'{ID}'::uuid", "uuid", f'"{ID}"'),
    ("'b'::enum('a', 'b')", "string", '"b"'),
    ("'\\xFF'::blob", "binary", '"/w=="'),
    ("'24:00:00'::time", "time", '"24:00:00.000000"'),
    ("'infinity'::date", "date", '"infinity"'),
    ("'-infinity'::timestamp", "local-timestamp", '"-infinity"'),
    ("'200000-01-01 00:00:00'::timestamp", "local-timestamp", '"+200000-01-01T00:00:00.000000"'),
    ("'2026-01-31 10:00:00+02'::timestamptz", "timestamp", '"2026-01-31T08:00:00.000000Z"'),
    ("'2026-01-31 10:00:00.123456789'::timestamp_ns", "local-timestamp(ns)", '"2026-01-31T10:00:00.123456789"'),
    ("{'a b': [1.5::decimal(3,1), null]}", {"a b": ["decimal(3,1)"]}, '{"a b":[1.5,null]}'),
    ("map {1.5::double: {'n': 1}}", {"map(double)": {"n": "int32"}}, '{"1.5":{"n":1}}'),
]

# Each value is alone in its file and then among the others, so that DuckDB stores it both typed and encoded.
VARIANTS = [
    *((f"'{text}'::json", text) for text in ['{"a":1,"b":[1,"x",null],"c":{"d":1.5}}', '{"a":"s","e":true}', "[]"]),
    ("'" + json.dumps(list(range(300))) + "'::json", json.dumps(list(range(300))).replace(" ", "")),
    (f"'{'long' * 20}'", f'"{"long" * 20}"'),
    *((value, text) for value, _, text in DUCKDB[2:7] + DUCKDB[8:9] + DUCKDB[10:11] + DUCKDB[15:17]),
    ("'2026-01-31'::date", '"2026-01-31"'),
]


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def expect(name, lines, columns=None):
    Path(f"{name}.jsonl").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    if columns:
        Path(f"{name}.columns").write_text(json.dumps(columns))


def row(texts):
    return "{" + ",".join(f'"c{index}":{text}' for index, text in enumerate(texts)) + "}"


def arrow_types():
    padded = [values + [(None, "null")] * (6 - len(values)) for _, _, values in ARROW]
    arrays = [
        pa.array([value for value, _ in values], kind) for (kind, _, _), values in zip(ARROW, padded, strict=True)
    ]
    table = pa.table({f"c{index}": array for index, array in enumerate(arrays)})
    lines = [row(text for _, text in values) for values in zip(*padded, strict=True)]
    pq.write_table(table, "arrow.parquet")
    expect("arrow", lines, {f"c{index}": column for index, (_, column, _) in enumerate(ARROW)})
    others = {codec: {"compression": codec} for codec in ["none", "gzip", "brotli", "lz4", "zstd"]}
    others["v2"] = {"data_page_version": "2.0", "use_dictionary": False, "store_decimal_as_integer": True}
    others["old-lists"] = {"use_compliant_nested_type": False, "store_schema": False, "write_page_checksum": True}
    for name, options in others.items():
        pq.write_table(table, f"arrow-{name}.parquet", **options)
        expect(f"arrow-{name}", lines)
    deltas = {"use_dictionary": False, "column_encoding": "DELTA_BINARY_PACKED"}
    pq.write_table(table.select(["c3"]).rename_columns(["c0"]), "wrapping.parquet", **deltas)
    expect("wrapping", [row([text]) for _, text in padded[3]])
    pq.write_table(table.slice(0, 0), "empty.parquet")
    expect("empty", [], {f"c{index}": column for index, (_, column, _) in enumerate(ARROW)})

    times = pa.table({"c0": pa.array([datetime.min, datetime.max], pa.timestamp("us"))})
    pq.write_table(times, "int96.parquet", use_deprecated_int96_timestamps=True)
    expect("int96", [row(['"0001-01-01T00:00:00.000000000"']), row(['"9999-12-31T23:59:59.999999000"'])])


def duckdb_types():
    select = ", ".join(f"({value}) as c{index}" for index, (value, _, _) in enumerate(DUCKDB))
    lines = [row(text for _, _, text in DUCKDB)]
    duckdb.sql(f"copy (select {select}) to 'duckdb.parquet'")
    expect("duckdb", lines, {f"c{index}": column for index, (_, column, _) in enumerate(DUCKDB)})
    for codec in ["uncompressed", "gzip", "brotli", "lz4", "lz4_raw", "zstd"]:
        duckdb.sql(f"copy (select {select}) to 'duckdb-{codec}.parquet' (compression {codec}, parquet_version v2)")
        expect(f"duckdb-{codec}", lines)
    duckdb.sql("""copy (select e'{ "a" :\\n [1, " \\\\" "] }'::json c0, map {[1]: 2} c1) to 'odd.parquet'""")
    expect("odd", [row(['{"a":[1," \\" "]}', '{"[1]":2}'])])


def duckdb_habits():
    """DuckDB writes deltas that need 33 bits, and an entry for each item of an array that is null."""
    numbers = [2**31 - 1, -(2**31), 2**31 - 2, 7, 1 - 2**31]
    arrays = [[[1, 2], None], None, [None, [None, 3]], None, [[4, 5], [6, 7]]]
    rows = [(number, number + 2**31, compact(array)) for number, array in zip(numbers, arrays, strict=True)]
    values = ", ".join(f"('{a}'::int, {b}::uint32, {c}::int[2][2])" for a, b, c in rows)
    duckdb.sql(f"copy (from (values {values}) t(c0, c1, c2)) to 'habits.parquet' (parquet_version v2)")
    assert pq.read_metadata("habits.parquet").row_group(0).column(0).encodings == ("DELTA_BINARY_PACKED",)
    expect("habits", [row(one) for one in rows])


def variants():
    for name, cases in [*((index, [case]) for index, case in enumerate(VARIANTS)), ("all", VARIANTS)]:
        rows = ", ".join(f"(({value})::variant)" for value, _ in [*cases, ("null", None)])
        duckdb.sql(f"copy (from (values {rows}) t(c0)) to 'variant-{name}.parquet'")
        expect(f"variant-{name}", [*(row([text]) for _, text in cases), row(["null"])])


def nested(count):
    """Rows with lists of all lengths, over many pages and row groups."""
    rng = random.Random(1)

    def maybe(make):
        return None if rng.random() < 0.15 else make()

    def several(make):
        return maybe(lambda: [maybe(make) for _ in range(rng.choice([0, 1, 2, 9]))])

    def item():
        sizes = maybe(lambda: {key: several(lambda: rng.getrandbits(40)) for key in rng.sample("abc", 2)})
        return {"name": maybe(lambda: "n" * rng.randrange(20)), "sizes": sizes}

    rows = [{"id": n, "text": maybe(lambda: str(rng.random())), "items": several(item)} for n in range(count)]
    kind = pa.struct([("name", pa.string()), ("sizes", pa.map_(pa.string(), pa.list_(pa.int64())))])
    schema = pa.schema([pa.field("id", pa.int64(), False), ("text", pa.string()), ("items", pa.list_(kind))])
    table, lines = pa.Table.from_pylist(rows, schema), [compact(one) for one in rows]
    small = {"row_group_size": count // 3, "data_page_size": 500, "write_batch_size": 30}
    pq.write_table(table, "nested.parquet", **small)
    columns = {"id": "int64", "text": "string", "items": [{"name": "string", "sizes": {"map(string)": ["int64"]}}]}
    expect("nested", lines, columns)
    deltas = {"id": "DELTA_BINARY_PACKED", "text": "DELTA_BYTE_ARRAY"}
    deltas["items.list.element.name"] = "DELTA_LENGTH_BYTE_ARRAY"
    for version in ["1.0", "2.0"]:
        options = {"use_dictionary": False, "column_encoding": deltas, "data_page_version": version}
        pq.write_table(table, f"nested-{version[0]}.parquet", compression="none", **options, **small)
        expect(f"nested-{version[0]}", lines)
    duckdb.sql("copy (from 'nested.parquet') to 'nested-duckdb.parquet' (parquet_version v2)")
    expect("nested-duckdb", lines)


def plain(column):
    """Values that compare equal whichever of Arrow's types for them is used."""
    if pa.types.is_temporal(column.type):
        column = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
    return repr(column.to_pylist())


def verify():
    written = sorted(Path().glob("*.written"))
    assert written
    for path in written:
        original = path.name.split(".")[0] + ".parquet"
        ours, theirs = pq.read_table(path), pq.read_table(original)
        assert ours.column_names == theirs.column_names, path
        for name in ours.column_names:
            assert plain(ours[name]) == plain(theirs[name]), (path, name, ours[name], theirs[name])
        tables = [duckdb.sql(f"select columns(*)::varchar from read_parquet('{file}')") for file in (path, original)]
        types = [duckdb.read_parquet(str(file)).types for file in (path, original)]
        for our_row, their_row in zip(*(table.fetchall() for table in tables), strict=True):
            for name, a, b, our_type, their_type in zip(ours.column_names, our_row, their_row, *types, strict=True):
                # A half float has become a double, and a column of nulls one of strings.
                if our_type != their_type:
                    assert (str(our_type), str(their_type)) in [("DOUBLE", "FLOAT"), ("VARCHAR", '"NULL"')], (
                        f"{path}, {name}: {our_type} for {their_type}"
                    )
                else:
                    assert a == b, (path, name, a, b)
        if original == "arrow.parquet":
            verify_statistics(path, original)


def verify_statistics(path, original):
    """Readers skip row groups by these, so wrong ones would hide rows."""
    ours, theirs = (pq.read_metadata(file).row_group(0) for file in (path, original))
    for index in range(ours.num_columns):
        a, b = ours.column(index).statistics, theirs.column(index).statistics
        if b and b.has_min_max and b.logical_type.type in ["INT", "DECIMAL", "STRING"]:
            assert (a.min, a.max, a.null_count) == (b.min, b.max, b.null_count), (path, index, a, b)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["types"]:
            arrow_types()
            duckdb_types()
            duckdb_habits()
        case ["variants"]:
            variants()
        case ["nested", count]:
            nested(int(count))
        case ["verify"]:
            verify()
        case other:
            sys.exit(f"unknown arguments: {other}")
