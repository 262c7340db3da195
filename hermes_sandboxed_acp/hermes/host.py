"""Looks up the home, folder, variables and settings of the Hermes that makes a request.

One gateway process can serve several Hermes profiles, and keeps the current one in context
variables. So these functions must be called on the request's own thread, not on our event loop.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .. import state
from ..config.loader import load
from ..config.schema import Settings
from ..records import Json


class _Loaded(NamedTuple):
    """Settings, with the content of the file and the values of the variables that made them."""

    settings: Settings
    content: bytes | None
    overrides: list[str | None]


# By Hermes home and agent.
_loaded: dict[tuple[Path, str | None], _Loaded] = {}


def home() -> Path:
    """This profile's home. From here on, `state.hermes_home` returns it too, in this context."""
    from hermes_constants import get_hermes_home

    folder = Path(get_hermes_home())
    state.bound_hermes_home.set(folder)
    return folder


def working_folder() -> Path:
    from agent.runtime_cwd import resolve_agent_cwd

    return Path(resolve_agent_cwd())


def environment() -> dict[str, str]:
    """This profile's variables, with its `.env` and secret sources, but no other profile's keys."""
    from agent.secret_scope import current_secret_scope
    from hermes_cli.config import get_env_value, load_env

    scope = current_secret_scope()
    if scope is None:
        return {**load_env(), **os.environ}
    return {
        name: value
        for name in {*os.environ, *load_env(), *scope}
        if (value := get_env_value(name)) is not None
    }


def setting(section: str, key: str) -> Any:
    """One of Hermes' own settings, such as `skills.inline_shell`."""
    from hermes_cli.config import load_config_readonly

    block = load_config_readonly().get(section)
    return block.get(key) if isinstance(block, dict) else None


def tools_of(terminal: Any) -> list[Json]:
    """The tools that the first request from Hermes' terminal will most likely offer."""
    from model_tools import get_tool_definitions  # type: ignore[import-not-found]

    chosen = {name: getattr(terminal, name) for name in ("enabled_toolsets", "disabled_toolsets")}
    return list(get_tool_definitions(**chosen, quiet_mode=True))


def settings_for(agent: str | None, environ: Mapping[str, str] | None = None) -> Settings:
    """The agent's merged config in this Hermes. Placed plugins call this.

    Hermes' config is long, so it is parsed again only after it or an override has changed.
    """
    environ = environment() if environ is None else environ
    folder = home()
    try:
        content = (folder / "config.yaml").read_bytes()
    except OSError:
        # The loader says what is wrong, if anything is.
        content = None

    def made_now(settings: Settings) -> _Loaded:
        overrides = [environ.get(name) for name in settings.profile.overrides]
        return _Loaded(settings, content, overrides)

    earlier = _loaded.get((folder, agent))
    if content is not None and earlier and earlier == made_now(earlier.settings):
        return earlier.settings
    settings = load(hermes=True, agent=agent, environ=environ)
    _loaded[folder, agent] = made_now(settings)
    return settings
