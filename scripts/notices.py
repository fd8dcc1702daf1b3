"""Prints the licences of the third-party code in the binary and its bundled plugins, for `scripts/release`."""

import json
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parent.parent
NOTICE = re.compile(r"licen[cs]e|copying|copyright|notice|.*\.legal\.txt$", re.IGNORECASE)
RULE = "=" * 80

Package = dict[str, Any]


def cargo(folder: Path, *arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], cwd=folder, text=True)


def linked(folder: Path, selection: str, target: str) -> Iterator[Package]:
    """The crates that end up in what is built, without those that only build or test it."""
    tree = cargo(folder, "tree", selection, f"--target={target}", "--edges=normal,no-proc-macro", "--prefix=none")
    wanted = {tuple(line.split()[:2]) for line in tree.splitlines()}
    metadata = json.loads(cargo(folder, "metadata", "--format-version=1", f"--filter-platform={target}"))
    for package in metadata["packages"]:
        if package["source"] and (package["name"], f"v{package['version']}") in wanted:
            yield package


def notices(folder: Path) -> Iterator[tuple[Path, str]]:
    """The folder's licence files, at any depth, since a crate may carry a C library."""
    for path in sorted(folder.rglob("*")):
        if NOTICE.match(path.name) and path.suffix not in (".rs", ".c", ".h", ".yml") and path.is_file():
            yield path.relative_to(folder), path.read_text(encoding="utf-8", errors="replace").strip()


def main() -> None:
    packages = [
        *linked(REPOSITORY, "--package=headrace", "host-tuple"),
        *linked(REPOSITORY / "plugins", "--workspace", "wasm32-wasip2"),
    ]
    parts = {f"{package['name']} {package['version']}": package for package in packages}
    folders = {name: Path(package["manifest_path"]).parent for name, package in parts.items()}
    folders["dagre"] = REPOSITORY / "host/cli/console/page/vendor"
    folders["jq and oniguruma"] = REPOSITORY / "plugins/libjq/licenses"

    print("Headrace contains the software below. Its licence files follow the list, each text once.")
    print("Where a part offers a choice of licences, Headrace takes one that is not the GPL.\n")
    print("Rust's standard library: MIT OR Apache-2.0, https://github.com/rust-lang/rust")
    print("dagre: MIT, https://github.com/dagrejs/dagre")
    print("jq: MIT, with decNumber under the ICU licence, https://github.com/jqlang/jq")
    print("oniguruma: BSD-2-Clause, https://github.com/kkos/oniguruma")
    for name, package in sorted(parts.items()):
        # Some crates have no licence file, and name their authors only here.
        print(f"{name}: {package['license']}", *filter(None, [*package["authors"], package["repository"]]), sep=", ")

    owners: defaultdict[str, list[str]] = defaultdict(list)
    for name, folder in sorted(folders.items()):
        for path, text in notices(folder):
            owners[text].append(f"{name}, {path}")
    for text, names in owners.items():
        print("", RULE, *names, RULE, "", text, sep="\n")


if __name__ == "__main__":
    main()
