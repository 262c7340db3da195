"""The variables and the files in HOME that the agent starts with.

Only the time zone is inherited from the host. A variable gets in only if the config sets it, names
it under `pass_env`, or lists it as a credential, and that only in the form that the proxy chose.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from ..channel.guest_code import guest_source
from ..channel.host import PROXY_PORT, expand_home
from ..config.schema import EnvironmentSettings
from ..engines.base import HOSTNAME
from ..errors import UsageError
from ..guest.supervisor.protocol import ZONES
from .time_zone import find_zone
from .tool_defaults import TOOL_ENV, with_tool_files

_PROXY = f"http://127.0.0.1:{PROXY_PORT}"
_JAVA_OPTIONS = "JAVA_TOOL_OPTIONS"
# No spelling of this list suits every program, and `[::1]` makes httpx raise. The supervisor turns
# back what a program sends to the proxy all the same.
_OWN_ADDRESSES = f"localhost,127.0.0.1,::1,0.0.0.0,127.0.0.0/8,.localhost,{HOSTNAME}"

# Every process inside gets these, our own scripts too. Programs disagree on the names' case.
BASE_ENV = {
    "LANG": "C.UTF-8",
    **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), _PROXY),
    **dict.fromkeys(("NO_PROXY", "no_proxy"), _OWN_ADDRESSES),
    **TOOL_ENV,
}


def agent_env(
    settings: EnvironmentSettings, host_env: Mapping[str, str], proxy_env: Mapping[str, str]
) -> dict[str, str]:
    """`proxy_env` holds the credentials, or their placeholders, and names our trust store."""
    untrusted = {} if settings.trust_project else settings.untrusted_project.env
    env = {name: expand_home(value) for name, value in (untrusted | settings.env).items()}
    if "TZ" not in env and (zone := find_zone(host_env.get("TZ"))):
        env["TZ"] = zone.tz

    # A credential is left out here, or naming it under `pass_env` would undo the broker.
    credentials = {credential.env for credential in settings.credentials}
    for name in settings.pass_env:
        if name in host_env and name not in credentials:
            env[name] = host_env[name]

    # Java has one variable for both the user's options and our trust store.
    java_options = " ".join(filter(None, (env.get(_JAVA_OPTIONS), proxy_env.get(_JAVA_OPTIONS))))
    env.update(proxy_env)
    if java_options:
        env[_JAVA_OPTIONS] = java_options
    return env


def git_files(root: Path) -> dict[str, bytes]:
    """The user's own git settings, as far as they are allowed in, by their paths in HOME."""
    # Imported here, after the container has been asked for, so that the import costs no time.
    from ..files.git import settings

    return settings.home_files(root)


def home_files(
    settings: EnvironmentSettings, host_env: Mapping[str, str] = os.environ
) -> dict[str, bytes]:
    """The content of each file that the config and our defaults put in HOME, by its path there."""
    untrusted = {} if settings.trust_project else settings.untrusted_project.home_files
    texts = settings.home_files | untrusted
    try:
        for path, name in settings.bundled_files.items():
            texts[path] = guest_source(name)
    except OSError as error:
        raise UsageError(
            "bad_config",
            f"bundled_files: we ship no {error.filename}.",
            "Put your own files under home_files.",
        ) from None
    files = {path: text.encode() for path, text in with_tool_files(texts).items()}
    zone = find_zone(settings.env.get("TZ", host_env.get("TZ")))
    if zone and zone.rules:
        files[ZONES + zone.tz] = zone.rules
    return files
