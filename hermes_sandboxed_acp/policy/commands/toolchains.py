"""Which commands a project's manifests call for, and which package gives each command.

A package is only ever suggested from the table here. A name that came from the container could
lead the user to install a stranger's code.
"""

import re
from collections.abc import Callable, Collection, Iterable

# Each package of `build.packages`, with the commands that it gives.
_PACKAGES = {
    ("apt", "build-essential"): "cc c++ gcc g++ ld x86_64-linux-gnu-gcc aarch64-linux-gnu-gcc",
    ("apt", "cargo"): "cargo rustc",
    ("apt", "default-jdk-headless"): "java javac",
    ("apt", "golang-go"): "go gofmt",
    ("apt", "maven"): "mvn",
    ("apt", "ninja-build"): "ninja",
    ("apt", "openssh-client"): "ssh",
    ("apt", "php-cli"): "php",
    ("apt", "ruby-bundler"): "bundle",
    **{
        ("apt", name): name
        for name in (
            *("autoconf", "clang", "cmake", "composer", "git", "gradle", "make", "meson"),
            *("npm", "pkg-config", "rsync", "ruby", "sqlite3", "wget", "zip"),
        )
    },
    ("apt", "nodejs"): "node",
    **{("pip", name): name for name in ("hatch", "pdm", "pipenv", "poetry", "tox", "uv")},
    **{("npm", name): name for name in ("bun", "deno", "pnpm", "yarn")},
}
_PACKAGE_OF = {name: package for package, names in _PACKAGES.items() for name in names.split()}
# Debian's releases of these are too old for many projects.
_BASES = {
    "cargo": "rust:1-bookworm",
    "rustc": "rust:1-bookworm",
    "go": "golang:1-bookworm",
}

_MANIFESTS = {
    "package.json": "node npm",
    "pnpm-lock.yaml": "pnpm",
    "pnpm-workspace.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "deno.json": "deno",
    "deno.jsonc": "deno",
    "uv.lock": "uv",
    "poetry.lock": "poetry",
    "pdm.lock": "pdm",
    "Pipfile": "pipenv",
    "Cargo.toml": "cargo cc",
    "go.mod": "go",
    "pom.xml": "javac mvn",
    "build.gradle": "javac gradle",
    "build.gradle.kts": "javac gradle",
    "Makefile": "make",
    "CMakeLists.txt": "cmake c++",
    "meson.build": "meson cc",
    "configure.ac": "autoconf make cc",
    "binding.gyp": "make c++",
    "Gemfile": "ruby bundle",
    "composer.json": "php composer",
}
# What a manifest calls for only if its text says so.
_MENTIONS = {
    "package.json": {
        rf'"packageManager"\s{{0,9}}:\s{{0,9}}"{name}@': name for name in ("pnpm", "yarn", "bun")
    },
    "pyproject.toml": {
        r"(?m)^\[tool\.poetry\b": "poetry",
        r"(?m)^\[tool\.uv\b": "uv",
        r"""build-backend {0,9}= {0,9}["']maturin""": "cargo cc",
    },
    "Makefile": {r"\$[({]CC[)}]|\bgcc\b|\.c\b": "cc", r"\$[({]CXX[)}]|\bg\+\+|\.cpp\b": "c++"},
}
# Those of the commands above that our base image has.
IN_THE_BASE_IMAGE = ("make", "node", "npm", "pnpm", "uv", "yarn")
# A wrapper script downloads its own copy of the tool.
WRAPPERS = {"mvnw": "mvn", "gradlew": "gradle"}


def is_known(command: str) -> bool:
    return command in _PACKAGE_OF


def called_for(name: str, beside: Collection[str], read: Callable[[], str]) -> list[str]:
    """The commands that the file `name` calls for. `beside` has the names in its folder."""
    commands = _MANIFESTS.get(name, "").split()
    if name == "Makefile" and any(other.endswith(".c") for other in beside):
        commands.append("cc")
    if mentions := _MENTIONS.get(name):
        text = read()
        for pattern, names in mentions.items():
            commands += names.split() if re.search(pattern, text) else []
    return commands


def packages_for(commands: Iterable[str]) -> dict[str, list[str]]:
    """The lists of `build.packages` that give these commands."""
    packages: dict[str, list[str]] = {}
    for manager, package in sorted({_PACKAGE_OF[name] for name in commands if is_known(name)}):
        packages.setdefault(manager, []).append(package)
    return packages


def remedy(commands: Iterable[str], own_image: str | None) -> str:
    """How to get `commands` into the image. `own_image` is its name, if we do not build it."""
    commands = list(commands)
    packages = packages_for(commands)
    lists = ", ".join(f"{manager}: [{', '.join(names)}]" for manager, names in packages.items())
    how = "add its apt, pip or npm package to `build.packages` in your config"
    if lists:
        how += f", as in `build: {{packages: {{{lists}}}}}`"
    if own_image:
        return f"To get a tool, put it in {own_image}, or make that `build.base` and {how}."
    if base := next((_BASES[name] for name in commands if name in _BASES), None):
        how += f", or for a newer release set `build.base: {base}`"
    return f"To get a tool, {how}."
