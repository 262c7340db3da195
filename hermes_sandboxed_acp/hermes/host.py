"""What a request needs to know of the Hermes that makes it. Call these on Hermes' thread: they read its context."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .. import state
from ..config.loader import load
from ..config.schema import Settings

_loaded: dict[tuple[Path, str | None], tuple[bytes | None, list[str | None], Settings]] = {}


def home() -> Path:
    from hermes_constants import get_hermes_home

    folder = Path(get_hermes_home())
    state.bound_hermes_home.set(folder)  # one gateway serves several
    return folder


def working_folder() -> Path:
    from agent.runtime_cwd import resolve_agent_cwd

    return Path(resolve_agent_cwd())


def environment() -> dict[str, str]:
    """This profile's variables: its .env file and secret sources too, and no secret of another profile."""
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
    from hermes_cli.config import load_config_readonly

    block = load_config_readonly().get(section)
    return block.get(key) if isinstance(block, dict) else None


def settings_for(agent: str | None, environ: Mapping[str, str] | None = None) -> Settings:
    """Parsed again only when the file or an overriding variable has changed: Hermes' config is long."""
    environ = environment() if environ is None else environ
    key = (home(), agent)
    try:
        content = (key[0] / "config.yaml").read_bytes()
    except OSError:
        content = None  # the loader says what is wrong, if anything
    if content is not None and key in _loaded:
        earlier_content, overrides, settings = _loaded[key]
        if content == earlier_content and overrides == [
            environ.get(name) for name in settings.profile.overrides
        ]:
            return settings
    settings = load(hermes=True, agent=agent, environ=environ)
    _loaded[key] = (content, [environ.get(name) for name in settings.profile.overrides], settings)
    return settings
