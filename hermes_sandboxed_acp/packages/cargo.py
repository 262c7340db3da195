"""Finds cargo's registries, and writes its settings for the container.

`cargo config` is not in stable releases, so the user's file is read here. Cargo itself is asked
only for its built-in registry.
"""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from ..config.index_tokens import TokenSource
from ..network.index_grants import PLACEHOLDER
from ..policy.network.index_urls import place_below
from .answer import Answer
from .file_hosts import Probe
from .grant import Index
from .host_tools import HostTools, unanswered

_BUILT_IN, _SPARSE = "crates-io", "sparse+"
_SAMPLE = {"crate": "serde", "version": "1.0.0", "prefix": "se/rd", "lowerprefix": "se/rd"}


def ask_cargo(tools: HostTools) -> Answer:
    answer = Answer(tools)
    folder = Path(tools.environ.get("CARGO_HOME") or tools.home / ".cargo")
    files = tools.settings_files(folder / "config", folder / "config.toml")[:1]
    settings = tomllib.loads(Path(files[0]).read_text("utf-8-sig")) if files else {}
    files = tools.settings_files(folder / "credentials", folder / "credentials.toml") + files

    def add(name: str, address: str) -> Index | None:
        if not address.startswith(_SPARSE):
            answer.notes.append(f"Left out the registry `{name}`, as it is not a sparse one.")
            return None
        variable = f"$CARGO_REGISTRIES_{name.upper().replace('-', '_')}_TOKEN"
        sources = [TokenSource("cargo", place, name) for place in (variable, *files)]
        sources += [TokenSource("url", file) for file in files]
        return answer.add(f"`{name}`", address.removeprefix(_SPARSE), sources, _find_files)

    named = {name: add(name, address) for name, address in _registries(tools, settings).items()}
    indexes = {name: index for name, index in named.items() if index}
    text = ""
    # The mirror stands in for the built-in registry, so that Cargo.lock goes on naming that one.
    if mirror := _replacement(settings):
        if mirror not in named:
            source = settings.get("source", {}).get(mirror, {})
            if index := add(mirror, source.get("registry", "")):
                indexes[mirror] = index
        if mirror in indexes:
            text = f"[source.{_BUILT_IN}]\nreplace-with = {json.dumps(mirror)}\n"
    else:
        # The user's token for this one serves only for publishing, so it is never read.
        answer.add("the built-in registry", _built_in_registry(tools), (), _find_files)
    for name, index in indexes.items():
        text += f"[registries.{json.dumps(name)}]\nindex = {json.dumps(_SPARSE + index.url)}\n"
        if index.token:
            # Cargo sends nothing to a registry that wants a token unless it has one itself.
            text += f'credential-provider = "cargo:token"\ntoken = "{PLACEHOLDER}"\n'
    answer.home_files[".cargo/config.toml"] = text
    return answer


def _registries(tools: HostTools, settings: dict[str, Any]) -> dict[str, str]:
    entries = settings.get("registries", {})
    found = {name: entry["index"] for name, entry in entries.items() if "index" in entry}
    for variable, address in tools.environ.items():
        if match := re.fullmatch(r"CARGO_REGISTRIES_(\w+)_INDEX", variable):
            # A variable's name does not show whether the registry's has hyphens or underscores.
            lower = match[1].lower()
            known = (name for name in entries if name.lower().replace("-", "_") == lower)
            found[next(known, lower.replace("_", "-"))] = address
    return found


def _replacement(settings: dict[str, Any]) -> str | None:
    """The name at the end of the chain of `replace-with`, if the built-in registry starts one."""
    sources, chain = settings.get("source", {}), [_BUILT_IN]
    while (name := sources.get(chain[-1], {}).get("replace-with")) and name not in chain:
        chain.append(name)
    return chain[-1] if chain[1:] else None


def _built_in_registry(tools: HostTools) -> str:
    """Cargo names the address when it fails to fetch it. This proxy fails before any connection."""
    (tools.folder / "lib.rs").touch()
    (tools.folder / "Cargo.toml").write_text(
        '[workspace]\n[package]\nname = "question"\nversion = "0.0.0"\n'
        '[lib]\npath = "lib.rs"\n[dependencies]\nacp-sandbox-question = "1"\n'
    )
    options = ('http.proxy="none://"', "net.retry=0", "net.offline=false")
    command = (tools.find("cargo"), "fetch", *(f"--config={option}" for option in options))
    if match := re.search(r"`(https?://\S+/)config\.json`", tools.run(*command, may_fail=True)):
        return match[1]
    raise unanswered(command, "it names no sparse registry, as cargo does from 1.70 on")


async def _find_files(probe: Probe) -> bool:
    """A registry's `config.json` has the address of its files, perhaps with `{crate}` in it."""
    page = await probe.read(f"{probe.index.url.rstrip('/')}/config.json", "", "application/json")
    try:
        template = str(json.loads(page.text)["dl"])
        if "{" not in template:
            template = template.rstrip("/") + "/{crate}/{version}/download"
        place = place_below(template.partition("{")[0].rpartition("/")[0])
    except (ValueError, KeyError, TypeError):
        return False
    await probe.add(place)
    sample = re.sub(r"\{([\w-]+)\}", lambda match: _SAMPLE.get(match[1], "0"), template)
    await probe.follow(sample, _SAMPLE["crate"])
    return True
