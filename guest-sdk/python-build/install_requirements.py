"""python install_requirements.py REQUIREMENTS FOLDER: installs packages for the guest's interpreter.

It chooses the releases that pip would choose on CPython 3.14 anywhere else, and takes the pure wheel of
each where there is one. A release that has native code is never passed over for an older one. It is
installed too, and printed on a line of standard output, so that the build can refuse it by name.

No options make pip do this, so `adapt_pip` replaces four of its functions. `headrace build` runs this with
the pip of `pip.txt`, and no other.
"""

import contextlib
import re
import sys
from collections.abc import Iterable
from importlib.metadata import Distribution, distributions

from pip._internal.cli import cmdoptions
from pip._internal.cli.main import main as pip
from pip._internal.models.wheel import Wheel
from pip._vendor.packaging import markers
from pip._vendor.packaging.requirements import Requirement
from pip._vendor.packaging.tags import Tag
from pip._vendor.packaging.utils import canonicalize_name

# The interpreter inside componentize-py, in the terms of a requirement's markers.
GUEST = {
    "implementation_name": "cpython",
    "implementation_version": "3.14.0",
    "os_name": "posix",
    "platform_machine": "wasm32",
    "platform_python_implementation": "CPython",
    "platform_release": "0.0.0",
    "platform_system": "wasi",
    "platform_version": "0.0.0",
    "python_full_version": "3.14.0",
    "python_version": "3.14",
    "sys_platform": "wasi",
}
SHARED_LIBRARY = re.compile(r"\.(so(\.\d+)*|pyd|dll|dylib)$")


def adapt_pip() -> None:
    def is_candidate(wheel: Wheel, pure_tags: Iterable[Tag]) -> bool:
        return not wheel.file_tags.isdisjoint(pure_tags) or any(tag.platform != "any" for tag in wheel.file_tags)

    def rank(wheel: Wheel, pure_tags: list[Tag], ranks: dict[Tag, int]) -> int:
        return min(ranks.get(tag, len(pure_tags) - 1) for tag in wheel.file_tags)

    for owner, name, replacement in [
        # A native wheel for any platform stands for its release, and ranks below the pure wheels of that release.
        (Wheel, "supported", is_candidate),
        (Wheel, "find_most_preferred_tag", rank),
        # Otherwise pip refuses `--python-version` unless it may ignore the releases that are only source.
        (cmdoptions, "check_dist_restriction", lambda *_, **__: None),
        # Even with that option, pip would judge markers by the Python that it runs on.
        (markers, "default_environment", GUEST.copy),
    ]:
        setattr(owner, name, replacement)


def is_native(package: Distribution) -> bool:
    is_pure_wheel = re.search(r"^Tag: .*-none-any$", package.read_text("WHEEL") or "", re.MULTILINE)
    return not is_pure_wheel and any(SHARED_LIBRARY.search(file.name) for file in package.files or [])


def needed_by(package: Distribution, installed: list[Distribution]) -> list[Distribution]:
    """The shortest chain of packages that leads from this one to a line of the requirements."""
    chains, seen = [[package]], {package.name}
    for chain in chains:
        if chain[-1].read_text("REQUESTED") is not None:
            return chain[1:]
        name = canonicalize_name(chain[-1].name)
        for other in installed:
            names = {canonicalize_name(Requirement(line).name) for line in other.requires or []}
            if name in names and other.name not in seen:
                seen.add(other.name)
                chains.append([*chain, other])
    return []


def main(requirements: str, folder: str) -> int:
    adapt_pip()
    options = ["--quiet", "--no-compile", "--no-warn-conflicts", "--platform=any", "--python-version=3.14"]
    with contextlib.redirect_stdout(sys.stderr):
        if status := pip(["install", *options, "--requirement", requirements, "--target", folder]):
            return status
    installed = sorted(distributions(path=[folder]), key=lambda package: package.name)
    for package in filter(is_native, installed):
        chain = [package, *needed_by(package, installed)]
        print(", needed by ".join(f"{link.name} {link.version}" for link in chain))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
