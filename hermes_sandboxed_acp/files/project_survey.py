"""Looks at a project for `init`: what it holds that a team would want to set.

An agent may have written any of it. So names only ever come out as literal patterns, and a package
comes only from our own table.
"""

import posixpath
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISDIR, S_ISREG

from ..config.workspace import WorkspaceSettings
from ..policy.commands import toolchains
from ..policy.files.paths import is_environment_example
from ..policy.files.patterns import literal
from . import substitutes
from .manifests import needed_commands
from .scan.scanner import WorkspaceScanner
from .walk import MODE

_MOST_OF_A_KIND = 10
# These often hold a copy of real data. Those among the tests are the tests' own.
_DATA_ENDINGS = (".sqlite", ".sqlite3", ".db", ".dump", ".rdb", ".sql.gz", ".har")
_TEST_FOLDERS = {"test", "tests", "testdata", "fixtures", "spec", "examples"}
# The folders that each manifest's tool fills beside it, with output that fits only one machine.
_BUILD_FOLDERS = {
    "Cargo.toml": ("target",),
    "pom.xml": ("target",),
    "build.gradle": (".gradle",),
    "build.gradle.kts": (".gradle",),
    "tox.ini": (".tox",),
}
# The files that tell of each tool that `allow --packages` knows.
_PACKAGE_MANAGERS = {
    "pip": ("pyproject.toml", "requirements.txt", "setup.py"),
    "uv": ("uv.lock",),
    "npm": ("package.json",),
    "pnpm": ("pnpm-lock.yaml",),
    "yarn": ("yarn.lock",),
    "cargo": ("Cargo.toml",),
    "go": ("go.mod",),
    "maven": ("pom.xml",),
}


@dataclass(frozen=True)
class Survey:
    data: list[str]  # patterns for databases and dumps
    examples: dict[str, str]  # each hidden environment file, with the example beside it
    build_folders: list[str]  # patterns
    package_managers: list[str]
    packages: dict[str, list[str]]  # what the base image lacks, for `build.packages`
    manifests: list[str]  # the names of the files that call for those


def survey(root: Path) -> Survey:
    # The file is for the whole team, so this user's own patterns have no say.
    scanner = WorkspaceScanner(WorkspaceSettings(), root)
    entries = scanner.scan().entries
    files = [path for path in sorted(entries) if S_ISREG(entries[path][MODE])]
    lacking = {
        command: manifest
        for command, manifest in needed_commands(root).items()
        if command not in toolchains.IN_THE_BASE_IMAGE
    }
    near_the_top = {posixpath.basename(path) for path in files if path.count("/") < 2}
    build_folders = [
        f"/{folder}/"
        for manifest, folders in _BUILD_FOLDERS.items()
        for folder in folders
        if manifest in entries and folder in entries and S_ISDIR(entries[folder][MODE])
    ]
    return Survey(
        data=_data_patterns(files),
        examples=_examples(scanner, files),
        build_folders=sorted(set(build_folders)),
        package_managers=[
            tool for tool, names in _PACKAGE_MANAGERS.items() if near_the_top.intersection(names)
        ],
        packages=toolchains.packages_for(lacking),
        manifests=sorted({posixpath.basename(path) for path in lacking.values()}),
    )


def _data_patterns(files: list[str]) -> list[str]:
    found = [
        f"/{literal(path)}"
        for path in files
        if path.endswith(_DATA_ENDINGS) and _TEST_FOLDERS.isdisjoint(path.split("/"))
    ]
    return [pattern for pattern in found if _can_be_written(pattern)][:_MOST_OF_A_KIND]


def _examples(scanner: WorkspaceScanner, files: list[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    hidden = scanner.tree.hidden.keys() & files
    for example in files:
        path = example.rpartition(".")[0]  # `.env` for `.env.example`
        is_pair = path in hidden and is_environment_example(posixpath.basename(example))
        if is_pair and _can_be_written(example) and not substitutes.source_fault(scanner, example):
            found.setdefault(path, example)
    return dict(list(found.items())[:_MOST_OF_A_KIND])


def _can_be_written(text: str) -> bool:
    """Whether `trust` would take it, and read it as it is meant."""
    return text.isprintable() and "*" not in text and not text.startswith("~")
