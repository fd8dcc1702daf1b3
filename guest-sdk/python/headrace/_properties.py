"""A dataclass as the node's `with`: its description for the host, and an instance from the host's JSON."""

import dataclasses
from datetime import timedelta
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NewType, Union, get_args, get_origin, get_type_hints

from ._wire import millis

Secret = NewType("Secret", str)
"""A property that the host never shows."""

Size = NewType("Size", int)
"""A number of bytes, which a flow writes as `64KiB`."""

_TYPES: dict[object, str] = {
    str: "string",
    Secret: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    timedelta: "duration",
    Size: "size",
    list[str]: "list",
    dict[str, str]: "map",
    Any: "json",
}


def describe(config: type | None) -> list[dict[str, Any]]:
    if config is None:
        return []
    if not dataclasses.is_dataclass(config):
        raise TypeError(f"annotate the processor's second parameter with a dataclass, not {config!r}")
    hints = get_type_hints(config, include_extras=True)
    return [_describe(field, hints[field.name]) for field in dataclasses.fields(config) if field.init]


def _describe(field: dataclasses.Field[Any], hint: Any) -> dict[str, Any]:
    described: dict[str, Any] = {"name": field.name.replace("_", "-")}
    if get_origin(hint) is Annotated:
        hint, text = get_args(hint)[:2]
        described["description"] = str(text)
    if get_origin(hint) in (Union, UnionType):
        choices = [choice for choice in get_args(hint) if choice is not NoneType]
        hint = choices[0] if len(choices) == 1 else hint
    if get_origin(hint) is Literal:
        hint, described["choices"] = str, list(get_args(hint))
    if hint not in _TYPES:
        raise TypeError(
            f"the property {field.name} cannot be a {hint!r}: use str, int, float, bool, timedelta, Size, Secret, "
            "list[str], dict[str, str], a Literal of strings, or Any for JSON"
        )
    described |= {"type": _TYPES[hint], "secret": hint is Secret}

    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    if default is dataclasses.MISSING:
        described["required"] = True
    elif isinstance(default, timedelta):
        whole, part = divmod(millis(default), 1000)
        described["default"] = f"{millis(default)}ms" if part else f"{whole}s"
    elif default is not None:
        described["default"] = f"{default}B" if hint is Size else default
    return described


def read(config: type | None, given: dict[str, Any]) -> Any:
    if config is None:
        return None
    names = [field.name for field in dataclasses.fields(config) if field.init]
    values = {}
    for name, described in zip(names, describe(config), strict=True):
        if (value := given.get(described["name"])) is not None:
            values[name] = timedelta(milliseconds=value) if described["type"] == "duration" else value
    return config(**values)
