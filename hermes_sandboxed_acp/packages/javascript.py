"""Asks npm, pnpm and Yarn for their registries, and writes their settings for the container.

A map of registries has the main one under `registry`, and a scope's under `@scope:registry`.
"""

import functools
import json
import re
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from ..config.index_tokens import TokenSource
from ..files import nofollow
from ..network.index_grants import PLACEHOLDER
from ..network.index_tokens import expand, parse_npmrc
from ..policy.network.index_urls import endpoint_of
from .answer import Answer
from .file_hosts import Probe
from .grant import Index
from .host_tools import HostTools

_MAIN = "registry"
_KEY = re.compile(r"(@[\w.~-]+:)?registry")
_VARIABLES = "npm_config_"
_SAMPLE = "ms"  # It is small, and every mirror of the public registry has it.
_MAX_MANIFEST = 1 << 20


def ask_npm(tools: HostTools) -> Answer:
    npm, answer = tools.find("npm"), Answer(tools)
    files = _usual_files(tools)
    said = json.loads(tools.run(npm, "config", "list", "--json"))
    files = tools.settings_files(said.get("userconfig"), *files, said.get("globalconfig"))
    chosen = _chosen(tools, files)
    # npm does not print an address that has a password in it.
    indexes = _add(answer, _registries(said) | chosen, files)
    answer.home_files[".npmrc"] = _npmrc(indexes, chosen)
    answer.stand_in_files["yarn"] = {
        ".yarnrc": _yarnrc(indexes),
        ".yarnrc.yml": _yarnrc_yml(indexes),
    }
    return answer


def ask_pnpm(tools: HostTools) -> Answer:
    pnpm, answer = tools.find("pnpm"), Answer(tools)
    folders = (tools.config_home / "pnpm", tools.home / "Library/Preferences/pnpm")
    own = [folder / name for folder in folders for name in ("auth.ini", "rc")]
    files = _usual_files(tools) + tools.settings_files(*own)
    said = json.loads(tools.run(pnpm, "config", "list", "--json"))
    files += tools.settings_files(said.get("npm-globalconfig"))
    chosen = _chosen(tools, files)
    indexes = _add(answer, chosen | _registries(said), files)
    answer.home_files[".config/pnpm/rc"] = _npmrc(indexes, indexes)
    answer.kindred_files[".npmrc"] = _npmrc(indexes, chosen)
    return answer


def ask_yarn(tools: HostTools) -> Answer:
    """Outside a project `yarn` is mostly version 1, so the file of later ones is read too."""
    yarn, answer = tools.find("yarn", "yarnpkg"), Answer(tools)
    later_files = tools.settings_files(tools.home / ".yarnrc.yml")
    files = _usual_files(tools) + tools.settings_files(tools.home / ".yarnrc")
    later = _registries_of_later_yarn(tools, later_files)
    if tools.run(yarn, "--version").startswith("1."):
        registries: dict[str, str] = {}
        # It prints its own settings and then npm's, which win.
        for line in tools.run(yarn, "config", "list", "--json", "--offline").splitlines():
            if (message := json.loads(line))["type"] == "inspect":
                registries |= _registries(message["data"])
    else:
        registries = later | {_MAIN: tools.run(yarn, "config", "get", "npmRegistryServer")}
    indexes = _add(answer, registries, files, later_files)
    answer.home_files[".yarnrc"] = _yarnrc(indexes)
    answer.kindred_files[".npmrc"] = _npmrc(indexes, _chosen(tools, files))
    later_indexes = _add(answer, later, files, later_files)
    answer.home_files[".yarnrc.yml"] = _yarnrc_yml(indexes | later_indexes)
    return answer


def _usual_files(tools: HostTools) -> list[str]:
    user, system = map(_variables(tools).get, ("userconfig", "globalconfig"))
    return tools.settings_files(user or tools.home / ".npmrc", system)


def _variables(tools: HostTools) -> dict[str, str]:
    lower = {name.lower(): value for name, value in tools.environ.items() if value}
    return {name[len(_VARIABLES) :]: lower[name] for name in lower if name.startswith(_VARIABLES)}


def _registries(settings: Mapping[str, Any]) -> dict[str, str]:
    return {key: str(value) for key, value in settings.items() if _KEY.fullmatch(key) and value}


def _chosen(tools: HostTools, files: Sequence[str]) -> dict[str, str]:
    """The registries that the user set, as opposed to the tool's own defaults."""
    settings: dict[str, str] = {}
    for file in reversed(files):
        settings |= parse_npmrc(Path(file).read_text("utf-8-sig", "replace"), tools.environ)
    return _registries(settings | _variables(tools))


def _registries_of_later_yarn(tools: HostTools, files: Sequence[str]) -> dict[str, str]:
    settings = (files and yaml.safe_load(Path(files[0]).read_bytes())) or {}
    found = {
        _MAIN: tools.environ.get("YARN_NPM_REGISTRY_SERVER") or settings.get("npmRegistryServer")
    }
    for scope, block in (settings.get("npmScopes") or {}).items():
        found[f"@{scope}:registry"] = block.get("npmRegistryServer")
    return {key: expand(url, tools.environ) for key, url in _registries(found).items()}


def _add(
    answer: Answer,
    registries: Mapping[str, str],
    files: Sequence[str],
    yarn_files: Sequence[str] = (),
) -> dict[str, Index]:
    """Returns those of the registries that can be granted."""
    tools, indexes = answer.tools, {}
    variables = [f"${name}" for name in tools.environ if name.lower().endswith("registry")]
    for key, url in sorted(registries.items(), key=lambda item: item[0] != _MAIN):
        scope = key.rpartition(":")[0]
        sources = [
            *(TokenSource("yarnrc", file, scope) for file in yarn_files),
            *(TokenSource("npmrc", place) for place in (f"${_VARIABLES}", *files)),
            *(TokenSource("url", place) for place in (*variables, *files)),
        ]
        sample = _dependency_in(scope, tools.root) if scope else _SAMPLE
        find_files = functools.partial(_find_files, sample) if sample else None
        if index := answer.add(f"`{key}`", url, sources, find_files):
            indexes[key] = index
    return indexes


def _dependency_in(scope: str, root: Path) -> str | None:
    """A scope's registry has no package that we could know of, so the project must name one.

    The name is all that is taken from the workspace. Where its file lies is the registry's word.
    """
    manifest = (nofollow.read_file(root / "package.json", _MAX_MANIFEST) or b"").decode("latin-1")
    match = re.search(rf'"({re.escape(scope)}/\w[\w.-]{{0,99}})"\s*:', manifest, re.ASCII)
    return match[1] if match else None


def _npmrc(indexes: Mapping[str, Index], chosen: Container[str]) -> str:
    """Names only the `chosen` registries. Yarn would take npm's default in place of its own."""
    lines = [f"{key}={index.url}\n" for key, index in indexes.items() if key in chosen]
    # With no token at all, `npm publish` would ask for a login in place of showing our refusal.
    addresses = (index.url.partition(":")[2] for index in indexes.values() if index.token)
    lines += [f"{address.rstrip('/')}/:_authToken={PLACEHOLDER}\n" for address in addresses]
    return "".join(dict.fromkeys(lines))


def _yarnrc(indexes: Mapping[str, Index]) -> str:
    return "".join(f"{json.dumps(key)} {json.dumps(each.url)}\n" for key, each in indexes.items())


def _yarnrc_yml(indexes: Mapping[str, Index]) -> str:
    settings: dict[str, Any] = {}
    for key, index in indexes.items():
        scope = key.rpartition(":")[0].lstrip("@")
        block = settings.setdefault("npmScopes", {}).setdefault(scope, {}) if scope else settings
        block["npmRegistryServer"] = index.url
        if index.url.startswith("http:"):
            settings.setdefault("unsafeHttpWhitelist", []).append(endpoint_of(index.url).host)
    return yaml.safe_dump(settings)


async def _find_files(package: str, probe: Probe) -> bool:
    url = f"{probe.index.url.rstrip('/')}/{package.replace('/', '%2f')}"
    page = await probe.read(url, package, "application/vnd.npm.install-v1+json, application/json")
    try:
        *_, newest = json.loads(page.text)["versions"].values()
        file_url = str(newest["dist"]["tarball"])
    except (ValueError, KeyError, TypeError, AttributeError):
        return False
    await probe.follow(file_url, package)
    return True
