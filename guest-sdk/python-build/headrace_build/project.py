"""Which of the project's own files the plugin needs: the modules that it can import, and the files that they name."""

import ast
import glob
import importlib
import importlib.util
import sys
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path

from . import PROJECT
from .path_patterns import UNKNOWN, PathPatterns, last_name, parse

# A pattern such as `*.yaml` is not meant for the files that every project has.
_SETUP = ["flow.yaml", "*.test.yaml", "sample.txt", "requirements.txt", "pyproject.toml", "processor.wasm", "sdk"]
_SETUP += ["test_*.py", "conftest.py", "setup.py", "tests"]
_HOW_TO_INCLUDE = "list them under `[tool.headrace]` in pyproject.toml, as `include = [...]`"


class Project:
    """Make it after the processor has been imported, which may have changed `sys.path`."""

    def __init__(self) -> None:
        self._modules: dict[Path, ast.Module] = {}
        self._seen: set[str] = set()
        self._warnings: list[str] = []
        self._include, self._exclude = _read_settings()
        for module in list(sys.modules.values()):
            self._add_module(Path(str(getattr(module, "__dict__", {}).get("__file__"))))
        for path in self._include:
            for file in path.rglob("*.py") if path.is_dir() else [path]:
                self._add_module(file)
        # A module that is found may import more, or assign a name that an `import_module` call uses.
        known = 0
        while known < len(self._modules):
            known, self._patterns = len(self._modules), PathPatterns(dict(self._modules))
            for name in list(self._imported_names()):
                self._add_top_level(name)

    def import_libraries(self) -> None:
        """Imports the libraries that functions import, so that no record waits for them to be compiled."""
        for file, tree in self._modules.items():
            for node, is_optional in _import_statements(tree, is_optional=False):
                for name, members in _targets(node):
                    if _locate(name.partition(".")[0]) == []:
                        try:
                            __import__(name, fromlist=members)
                        except Exception as error:
                            if not is_optional:
                                place = f"{file.relative_to(PROJECT)}:{node.lineno}"
                                self._warnings.append(f"{place} will trap if it runs: {error}")

    def report(self) -> dict[str, list[str]]:
        """Paths are relative to the project. The build expands folders, and leaves out what looks secret."""
        packages = {file.parent for file in self._modules if (file.parent / "__init__.py").is_file()} - {PROJECT}
        lists = {
            "modules": self._modules.keys(),
            "wanted": {*packages, *self._named_paths(), *self._include},
            "forced": {path for path, is_exact in self._include.items() if is_exact and path.is_file()},
            "excluded": self._exclude.keys(),
        }
        report = {key: sorted(str(path.relative_to(PROJECT)) for path in paths) for key, paths in lists.items()}
        return {**report, "warnings": self._warnings}

    def _add_module(self, file: Path) -> None:
        if file.suffix != ".py" or not file.is_relative_to(PROJECT) or file in self._modules:
            return
        if not any(file.is_relative_to(excluded) for excluded in self._exclude):
            try:
                self._modules[file] = parse(file)
            except (SyntaxError, OSError) as error:
                self._warnings.append(f"{file.relative_to(PROJECT)} cannot be imported: {error}")

    def _add_top_level(self, name: str) -> None:
        if name not in self._seen:
            self._seen.add(name)
            for path in _locate(name):
                for file in path.rglob("*.py") if path.is_dir() else [path]:
                    self._add_module(file)

    def _imported_names(self) -> Iterator[str]:
        for file, tree in self._modules.items():
            for node in ast.walk(tree):
                match node:
                    case ast.Import() | ast.ImportFrom():
                        yield from (name.partition(".")[0] for name, _ in _targets(node))
                    case ast.Call(function, [name, *_]) if last_name(function) in ("import_module", "__import__"):
                        for pattern in self._patterns.evaluate(name, file):
                            yield from _top_level_names(pattern.partition(".")[0])

    def _named_paths(self) -> Iterator[Path]:
        for pattern in self._patterns.used():
            if pattern.removeprefix(str(PROJECT)).strip("/*"):
                yield from _matches(pattern)
                continue
            # This could be any file of the project, so take only those whose path is a string in the code.
            spelled = [PROJECT / text for text in self._patterns.strings() if _is_relative_path(text)]
            files = [path for path in spelled if path.is_file()]
            yield from files
            if not files and UNKNOWN in pattern:
                warning = f"the code opens files of the project whose names it does not say: {_HOW_TO_INCLUDE}"
                self._warnings += {warning} - {*self._warnings}


def _is_relative_path(text: str) -> bool:
    return len(text) < 200 and text.isprintable() and not text.startswith("/") and ".." not in text.split("/")


def _matches(pattern: str) -> list[Path]:
    if not pattern.startswith(f"{PROJECT}/") or not pattern.isprintable():
        return []
    if Path(pattern).exists(follow_symlinks=False):
        return [Path(pattern)]
    found = map(Path, glob.glob(pattern, recursive=True))
    return [path for path in found if not any(path.full_match(f"{PROJECT}/{name}") for name in _SETUP)]


def _top_level_names(pattern: str) -> list[str]:
    if UNKNOWN not in pattern:
        return [pattern]
    packages = [path for path in _matches(f"{PROJECT}/{pattern}") if (path / "__init__.py").is_file()]
    return [path.stem for path in packages + _matches(f"{PROJECT}/{pattern}.py")]


def _locate(name: str) -> list[Path]:
    """The file or the folders of a top-level module, if it is the project's own."""
    try:
        spec = importlib.util.find_spec(name) if name.isidentifier() else None
    except ValueError:
        return []
    places: Iterable[str] = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return [path for path in map(Path, places) if path.is_relative_to(PROJECT)]


def _targets(node: ast.Import | ast.ImportFrom) -> list[tuple[str, list[str]]]:
    """The modules of an absolute import, each with the names that it takes from them."""
    if isinstance(node, ast.Import):
        return [(alias.name, []) for alias in node.names]
    return [(node.module, [alias.name for alias in node.names])] if node.module and not node.level else []


def _import_statements(node: ast.AST, *, is_optional: bool) -> Iterator[tuple[ast.Import | ast.ImportFrom, bool]]:
    """Each import, and whether it is inside a `try`."""
    for child in ast.iter_child_nodes(node):
        match child:
            case ast.Import() | ast.ImportFrom():
                yield child, is_optional
            case ast.stmt() | ast.excepthandler() | ast.match_case():
                yield from _import_statements(child, is_optional=is_optional or isinstance(child, ast.Try))


def _read_settings() -> list[dict[Path, bool]]:
    """What `include` and `exclude` match, and for each path whether it was written out in full."""
    file = PROJECT / "pyproject.toml"
    document = tomllib.loads(file.read_text("utf-8-sig")) if file.is_file() else {}
    settings = document.get("tool", {}).get("headrace", {})
    if unknown := settings.keys() - {"include", "exclude"}:
        raise SettingsError(f"has `{min(unknown)}`, but its keys are `include` and `exclude`")
    matched: dict[str, dict[Path, bool]] = {"include": {}, "exclude": {}}
    for key, patterns in settings.items():
        if not isinstance(patterns, list) or not all(isinstance(it, str) and _is_relative_path(it) for it in patterns):
            raise SettingsError(f"`{key}` must be a list of paths or patterns inside the project")
        for pattern in patterns:
            paths = _matches(str(PROJECT / pattern))
            if not paths and key == "include":
                raise SettingsError(f"includes `{pattern}`, which matches no file or folder in the project")
            matched[key] |= {path: path == PROJECT / pattern for path in paths}
    return list(matched.values())


class SettingsError(Exception):
    def __init__(self, problem: str) -> None:
        super().__init__(f"[tool.headrace] in pyproject.toml {problem}")
