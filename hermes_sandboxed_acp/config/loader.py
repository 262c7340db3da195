"""Finds the one config file and stacks its layers.

`load` is the way in. `_ConfigFile` checks what no single layer can see: the mistakes at the file's
top level, by which a whole block of policy would be ignored.
"""

import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import platformdirs

from ..errors import UsageError
from ..state import hermes_home
from .hermes_skills import with_skill_folders
from .layers import Layer, full_key_for, merge, near_miss, nested
from .login import login_path
from .network import VendorApiSettings
from .schema import COMMAND_LINE, ENGINES, Settings

BLOCK = "acp_sandbox"
VENDOR_BLOCKS = ("junie_acp", "cursor_acp")

_PROFILES = Path(__file__).parent.parent / "agents"
# At the top level of any file, even Hermes' own, these can only be ours with a lost indent.
_POLICY_KEYS = {
    *("deny", "hide", "protect", "permission", "mode", "engine", "runtime"),
    *("network.allow", "network.deny", "workspace.mode", "workspace.hide", "workspace.protect"),
    *("limits.memory", "limits.cpus", "limits.pids"),
}
_HOST_PATHS = ("network.ca_bundle", "workspace.path")


def _read(path: Path) -> dict[Any, Any]:
    # PyYAML is slow to import, and a command may have no file to read.
    from .document import read_document

    return read_document(path)


def usual_file(*, hermes: bool) -> Path:
    """The user's own config, or Hermes'."""
    folder = hermes_home() if hermes else platformdirs.user_config_path("acp-sandbox")
    return (folder / "config.yaml").absolute()


def shipped_names() -> list[str]:
    return sorted(path.stem for path in _PROFILES.glob("*.yaml"))


@functools.cache
def _shipped_profile(name: str) -> Layer:
    return Layer(f"profile {name}", "", _read(_PROFILES / f"{name}.yaml"))


@functools.cache
def shipped_vendor_api(name: str) -> VendorApiSettings:
    return merge([_shipped_profile(name)]).network.vendor_api


def has_broker_switch(agent: str | None) -> bool:
    return agent in shipped_names() and (_PROFILES / f"brokered/{agent}.yaml").exists()


def _with_conditional_layers(layers: list[Layer], agent: str) -> list[Layer]:
    """Adds what follows from `broker`, a stored login and distrust, below all the user's keys."""
    settings = merge(layers)
    if settings.profile.broker and has_broker_switch(agent):
        layers = [layers[0], _shipped_profile(f"brokered/{agent}"), *layers[1:]]
        settings = merge(layers)
    login, given = settings.profile.login, settings.environment
    if login.is_brokered and login_path(agent).exists():
        hosts = nested({"network.allow": login.tokens.all_hosts})
        layers = [Layer(f"profile {agent}, signed in", "", hosts), *layers]
    if given.untrusted_project.hide and not given.trust_project:
        hidden = nested({"workspace.hide": given.untrusted_project.hide})
        layers = [Layer(f"profile {agent}, without trust_project", "", hidden), *layers]
    return layers


def _lost_its_indent(key: object, value: object) -> bool:
    """Hermes has a top-level `network` of its own, so a block is known by the keys inside it."""
    nested_keys = {f"{key}.{inner}" for inner in value} if isinstance(value, dict) else set()
    return key in _POLICY_KEYS or not nested_keys.isdisjoint(_POLICY_KEYS)


class _ConfigFile:
    """The user's config file, with every block of ours checked whichever agent is chosen."""

    def __init__(self, named: Path | None, hermes: bool) -> None:
        self.path = named.absolute() if named else usual_file(hermes=hermes)
        self.exists = named is not None or os.path.lexists(self.path)
        self.document = _read(self.path) if self.exists else {}
        # Hermes' config has many top-level keys of its own, some with the same names as ours.
        is_hermes = hermes or self.path.parent == hermes_home() or "model" in self.document
        self._check_top_level(must_have_a_block=named is not None, ours_alone=not is_hermes)
        self._check_extension()
        block, agents = self.document.get(BLOCK), None
        if isinstance(block, dict):
            block = dict(block)
            agents = block.pop("agents", None)
        if not isinstance(agents, dict | None):
            raise self._error(
                f"{BLOCK}.agents: expected one block for each agent's name", "See docs/agents.md."
            )
        self.common = self.layer(f"{BLOCK}.", block)
        self.agents = {
            str(name): self.layer(f"{BLOCK}.agents.{name}.", keys)
            for name, keys in (agents or {}).items()
        }
        self._check_agent_names()
        self.vendors = {name: self.vendor_layer(name) for name in VENDOR_BLOCKS}

    def layer(self, prefix: str, block: Any, tolerant: bool = False) -> Layer:
        layer = Layer(str(self.path), prefix, block, tolerant)
        for key in _HOST_PATHS:
            if key in layer.values:
                layer.values[key] = self._host_path(layer.values[key])
        if folders := layer.values.get("workspace.read"):
            layer.values["workspace.read"] = tuple(map(self._host_path, folders))
        # `sandbox: podman` both takes over the vendor's provider and chooses the engine.
        engine = layer.values.get("sandbox")
        if engine in ENGINES and layer.values.setdefault("engine", engine) != engine:
            raise self._error(
                f"{prefix}sandbox and {prefix}engine name different engines", "Keep one of them."
            )
        return layer

    def vendor_layer(self, name: str) -> Layer:
        return self.layer(f"{name}.", self.document.get(name), tolerant=True)

    def _host_path(self, path: str) -> str:
        """A path is relative to the config file, wherever the command is run."""
        return str(self.path.parent / os.path.expanduser(path))

    def _error(self, cause: str, remedy: str) -> UsageError:
        return UsageError("bad_config", f"{self.path}: {cause}.", remedy)

    def _check_agent_names(self) -> None:
        """A block named almost like a shipped agent, with no program of its own, is a typo."""
        for name, layer in self.agents.items():
            meant = name not in shipped_names() and near_miss(name, shipped_names())
            if meant and not layer.values.keys() & {"command", "image", "build.dockerfile"}:
                raise self._error(
                    f"{BLOCK}.agents.{name}: no such agent", f"Did you mean `{meant}`?"
                )

    def _check_top_level(self, must_have_a_block: bool, ours_alone: bool) -> None:
        """Refuse a misspelt block of ours, and a key of ours that stands outside its block."""
        ours = (BLOCK, *VENDOR_BLOCKS)
        for key in self.document.keys() - set(ours):
            if meant := near_miss(str(key).partition(".")[0], ours):
                raise self._error(
                    f"{key}: unknown key",
                    f"Did you mean `{meant}:`, with its keys indented below it?",
                )
        strays = [key for key in self.document if key not in ours]
        if must_have_a_block and len(strays) == len(self.document):
            raise self._error(
                f"it has none of the blocks {', '.join(ours)}", f"Put the keys under `{BLOCK}:`."
            )
        for key in strays:
            if str(key)[:1].isspace():
                raise self._error(
                    f"{key!r} is indented with no-break spaces",
                    "Retype its indent with plain spaces.",
                )
            if _lost_its_indent(key, self.document[key]) or (
                ours_alone and (key == "agents" or full_key_for(key))
            ):
                raise self._error(
                    f"{key}: unknown key at the top level", f"Indent it under `{BLOCK}:`."
                )

    def _check_extension(self) -> None:
        """A `config.yml` in place of `config.yaml` would be ignored without a word."""
        misnamed = self.path.with_suffix(".yml")
        if not self.exists and misnamed.exists():
            raise UsageError(
                "bad_config", f"{misnamed} is not read.", f"Rename it to {self.path.name}."
            )


def profile_names(*, file: Path | None = None, hermes: bool = False) -> list[str]:
    return sorted({*shipped_names(), *_ConfigFile(file, hermes).agents})


def load(
    *,
    file: Path | None = None,
    hermes: bool = False,
    agent: str | None = None,
    flags: Mapping[str, Any] | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Settings:
    """The merged settings for `agent`, from `file`, or else Hermes' config or the user's.

    Later layers win: the shipped profile, `acp_sandbox`, `agents.NAME`, the vendor's block, the
    environment, and `flags`, whose keys are dotted.
    """
    config = _ConfigFile(file, hermes)
    command_line = Layer(COMMAND_LINE, "", nested(flags or {}))
    layers = [config.common]
    # An image and a command together are a whole agent, which the default one must not add to.
    if agent is None and not {"image", "command"} <= command_line.values.keys():
        agent = config.common.values.get("agent")
    if agent is not None:
        names = sorted({*shipped_names(), *config.agents})
        if agent not in names:
            meant = near_miss(agent, names, 0.6)
            remedy = f"Did you mean `{meant}`?" if meant else f"Choose one of: {', '.join(names)}."
            raise UsageError("unknown_agent", f"There is no agent named {agent!r}.", remedy)
        if agent in shipped_names():
            layers.insert(0, _shipped_profile(agent))
        if agent in config.agents:
            layers.append(config.agents[agent])
    # The layers so far say which vendor's block and which variables come next.
    so_far = merge(layers)
    if so_far.profile.vendor_block:
        layers.append(
            config.vendors.get(so_far.profile.vendor_block)
            or config.vendor_layer(so_far.profile.vendor_block)
        )
    # The order is reversed so that the variable that a profile lists first wins.
    for variable, key in reversed(so_far.profile.overrides.items()):
        if value := environ.get(variable, "").strip():
            layers.append(Layer(f"${variable}", "", nested({key: value})))
    if agent is not None:
        layers = _with_conditional_layers(layers, agent)
    settings = merge([*layers, command_line], str(config.path) if config.exists else None)
    if hermes:
        settings = with_skill_folders(settings, config.document, hermes_home())
    profile, sources = dataclasses.replace(settings.profile, agent=agent), settings.sources
    sources = dataclasses.replace(sources, warnings=(*sources.warnings, *_warnings(settings)))
    return dataclasses.replace(settings, profile=profile, sources=sources)


def _warnings(settings: Settings) -> Iterator[str]:
    profile = settings.profile
    if profile.image and profile.build.packages:
        yield (
            f"The image {profile.image} is used as it is, without `build.packages`. "
            "To add them to it, name it under `build.base` instead."
        )
    for credential in settings.environment.credentials:
        if credential.flag and credential.mode == "direct":
            yield (
                f"{credential.env} goes on a command line, where any user of this machine can read "
                "it. Take its `flag` out, or give it `mode: broker`."
            )
