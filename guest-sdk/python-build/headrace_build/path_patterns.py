"""Reads from the project's source which paths it can build from `__file__`, without running it.

An expression stands for a set of strings, in which `*` is a part that is known only when the code runs. So
`Path(__file__).parent / "tables" / f"{name}.csv"` is `/0/tables/*.csv`. A variable stands for all that is
assigned to it. Global variables and attributes are known by their name alone, which errs on the side of finding a path.
"""

import ast
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, product
from pathlib import Path

from . import PROJECT

type Patterns = set[str]

UNKNOWN = "*"
_MAX_COMBINATIONS = 1000
# Functions and methods that return the path that they are given, joined to any further arguments.
_JOINING = {"Path", "PurePath", "PosixPath", "join", "joinpath", "glob", "iglob", "str", "fspath", "as_file"}
_JOINING |= {"abspath", "realpath", "normpath", "resolve", "absolute", "expanduser", "as_posix"}
# Functions whose first argument is a module, and whose others lead from that module's folder to a file.
_RESOURCES = {"files", "get_data", "read_text", "read_binary", "open_text", "open_binary", "path", "resource_filename"}
_RESOURCE_MODULES = {"resources", "importlib_resources", "pkgutil", "pkg_resources"}
_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%(?:\(\w+\))?[-+0-9.]*[sdr]")


def last_name(node: ast.AST) -> str:
    """The `c` of `c` and of `a.b.c`."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _never_holds(test: ast.expr) -> bool:
    match test:
        case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
            return True
    return last_name(test) == "TYPE_CHECKING"


def parse(file: Path) -> ast.Module:
    """The code that can run in a guest. Each function's variables get names that no other function's have."""
    tree = ast.parse(file.read_bytes(), str(file))
    for branch in ast.walk(tree):
        if isinstance(branch, ast.If) and _never_holds(branch.test):
            branch.body = []
    for function in ast.walk(tree):
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
            nodes = list(ast.walk(function))
            local = {node.arg for node in nodes if isinstance(node, ast.arg)}
            local |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
            local -= {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
            for node in nodes:
                if isinstance(node, ast.Name) and node.id in local:
                    node.id += f"@{id(function)}"
                elif isinstance(node, ast.arg):
                    node.arg += f"@{id(function)}"
    return tree


class PathPatterns:
    def __init__(self, modules: dict[Path, ast.Module]) -> None:
        self._modules = modules
        self._assigned: dict[str, list[tuple[ast.expr, Path]]] = defaultdict(list)
        self._names: dict[str, Patterns] = {}
        # Expressions that are only assigned to a name, or are only a step towards a longer path.
        self._steps: set[ast.AST] = set()
        for file, tree in modules.items():
            for node in ast.walk(tree):
                for target, value in _assignments(node):
                    self._assigned[last_name(target)].append((value, file))
                    self._steps.add(value)

    def used(self) -> Patterns:
        """The paths in the project that the code opens, lists, or hands to code that might."""
        # The walk reaches an expression before its parts, so each step is known as one when its turn comes.
        return {
            posixpath.normpath(pattern)
            for file, tree in self._modules.items()
            for node in ast.walk(tree)
            if isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
            for pattern in self.evaluate(node, file)
            if node not in self._steps and not isinstance(node, ast.Constant)
            if f"{pattern}/".startswith(f"{PROJECT}/")
        }

    def strings(self) -> set[str]:
        nodes = (node for tree in self._modules.values() for node in ast.walk(tree))
        return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}

    def evaluate(self, node: ast.expr, file: Path) -> Patterns:
        def step(part: ast.expr) -> Patterns:
            self._steps.add(part)
            return self.evaluate(part, file)

        match node:
            case ast.Constant(str(text)):
                return {text}
            case ast.Name("__file__"):
                return {str(file)}
            case ast.Name("__name__" | "__package__"):
                return {".".join(file.relative_to(PROJECT).with_suffix("").parts)}
            case ast.Attribute(path, "parent"):
                return _up(step(path), 1)
            case ast.Subscript(ast.Attribute(path, "parents"), ast.Constant(int(index))):
                return _up(step(path), index + 1)
            case ast.Attribute(_, "pardir"):
                return {".."}
            case ast.Attribute(_, "sep"):
                return {"/"}
            case ast.Name(name) | ast.Attribute(_, name):
                return self._named(name)
            case ast.FormattedValue(value):
                return step(value)
            case ast.JoinedStr(parts):
                return _combine(map(step, parts), "".join)
            case ast.BinOp(left, ast.Add(), right):
                return _combine([step(left), step(right)], "".join)
            case ast.BinOp(left, ast.Div(), right):
                return _join([step(left), step(right)])
            case ast.BinOp(template, ast.Mod(), ast.Tuple(values)):
                return _fill(step(template), [step(value) for value in values])
            case ast.BinOp(template, ast.Mod(), value):
                return _fill(step(template), [step(value)])
            case ast.Call(ast.Attribute(template, "format"), values):
                return _fill(step(template), [step(value) for value in values])
            case ast.IfExp(_, one, other):
                return step(one) | step(other)
            case ast.BoolOp(_, options):
                return set().union(*map(step, options))
            case ast.Call():
                return self._call(node, file, step)
        return {UNKNOWN}

    def _call(self, call: ast.Call, file: Path, step: Callable[[ast.expr], Patterns]) -> Patterns:
        name = last_name(call.func)
        owner = call.func.value if isinstance(call.func, ast.Attribute) else None
        if name in _RESOURCES and (owner is None or last_name(owner) in _RESOURCE_MODULES):
            anchors = step(call.args[0]) if call.args else {UNKNOWN}
            return _join([{_module_folder(anchor, file) for anchor in anchors}, *map(step, call.args[1:])])
        if name == "dirname" and call.args:
            return _up(step(call.args[0]), 1)
        if owner and name == "with_name" and call.args:
            return _join([_up(step(owner), 1), step(call.args[0])])
        if owner and name == "with_suffix" and call.args:
            return _combine([{posixpath.splitext(path)[0] for path in step(owner)}, step(call.args[0])], "".join)
        if owner and name == "rglob" and call.args:
            return _join([step(owner), {"**"}, step(call.args[0])])
        if name in _JOINING:
            # The owner is a path in `folder.joinpath(name)`, and only a module in `os.path.join(folder, name)`.
            is_method = name in ("joinpath", "glob") or not call.args
            parts = [owner, *call.args] if owner and is_method and last_name(owner) != "glob" else call.args
            return _join(map(step, parts)) if parts else {UNKNOWN}
        # What one of the project's own functions returns.
        return self._named(name)

    def _named(self, name: str) -> Patterns:
        if name not in self._names:
            # This is what the name stands for inside its own definition.
            self._names[name] = {UNKNOWN}
            values = [self.evaluate(value, file) for value, file in self._assigned[name]] if name else []
            self._names[name] = set().union(*values) or {UNKNOWN}
        return self._names[name]


def _assignments(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """The names to which this node gives a value. A parameter's, or a loop variable's, may be anything."""
    anything = ast.Constant(UNKNOWN)
    match node:
        case ast.Assign(targets, value):
            yield from ((target, value) for target in targets if last_name(target))
        case ast.AnnAssign(target, _, ast.expr() as value) if last_name(target):
            yield target, value
        case ast.arg(name) | ast.keyword(str(name)):
            yield ast.Name(name), anything
        case ast.For(ast.Name() as target, ast.Tuple(values) | ast.List(values)):
            yield from ((target, value) for value in values)
        case ast.comprehension(ast.Name() as target, ast.Tuple(values) | ast.List(values)):
            yield from ((target, value) for value in values)
        case ast.For(target) | ast.comprehension(target) | ast.AugAssign(target):
            yield from ((name, anything) for name in ast.walk(target) if isinstance(name, ast.Name))
        case ast.FunctionDef(name):
            returns = (inner.value for inner in ast.walk(node) if isinstance(inner, ast.Return))
            yield from ((ast.Name(name), value) for value in returns if value)


def _module_folder(module: str, file: Path) -> str:
    if UNKNOWN in module:
        return str(file.parent)
    path = PROJECT.joinpath(*module.split("."))
    return str(path if path.is_dir() else path.parent) if path.is_dir() or Path(f"{path}.py").is_file() else UNKNOWN


def _fill(templates: Patterns, values: list[Patterns]) -> Patterns:
    """What `%` and `format` can make. Only a plain `%s` or `{}` is taken to show its value as it is."""
    filled = set()
    for template in templates:
        first, *texts = _PLACEHOLDER.split(template)
        parts, rest = [{first}], iter(values)
        for placeholder, text in zip(_PLACEHOLDER.findall(template), texts, strict=True):
            value = next(rest, {UNKNOWN})
            parts += [value if placeholder in ("%s", "{}") else {UNKNOWN}, {text}]
        filled |= _combine(parts, "".join)
    return filled


def _up(paths: Patterns, levels: int) -> Patterns:
    return {posixpath.normpath(path + "/.." * levels) if path.startswith("/") else UNKNOWN for path in paths}


def _join(parts: Iterable[Patterns]) -> Patterns:
    return _combine(parts, lambda names: posixpath.join(*names))


def _combine(parts: Iterable[Patterns], join: Callable[[tuple[str, ...]], str]) -> Patterns:
    # Paths in the project come first, so that the limit falls on other strings.
    ordered = [sorted(part, key=lambda text: (not text.startswith(str(PROJECT)), text)) for part in parts]
    return {text[:1024] for text in map(join, islice(product(*ordered), _MAX_COMBINATIONS))}
