"""Reads Hermes' `.env` file for a command that was given `--hermes`.

That file holds the keys of all of Hermes' providers and chat platforms. A command takes from it
only the variables that the run's config names, so that no other secret is in our process to leak.
"""

import os

from ..errors import UsageError
from ..state import hermes_home
from .schema import Settings

_REVIEWER_KEYS = ("TYPESAFE_API_KEY", "OPENROUTER_API_KEY")


def read_hermes_env() -> dict[str, str]:
    """The file's variables that have a value, parsed by the library that Hermes itself uses."""
    from dotenv import dotenv_values

    path = hermes_home() / ".env"
    try:
        values = dotenv_values(path, encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError("bad_config", f"{path} is not UTF-8.", "Save it as UTF-8.") from None
    if any("\0" in f"{name}{value}" for name, value in values.items()):
        raise UsageError("bad_config", f"{path} holds NUL characters.", "Save it as UTF-8.")
    return {name: value for name, value in values.items() if value}


def export_named_variables(settings: Settings, hermes_env: dict[str, str]) -> None:
    """Put the variables that `settings` name in our environment, as if they had been exported.

    From there they are brokered and redacted like any other key. The file wins over an exported
    value, because it does so in Hermes.
    """
    named = [credential.env for credential in settings.environment.credentials]
    named += settings.environment.pass_env
    if settings.permissions.reviewer.provider:
        named += _REVIEWER_KEYS
    os.environ.update({name: hermes_env[name] for name in named if name in hermes_env})
