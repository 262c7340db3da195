"""The variables and the files in HOME that the agent starts with.

Nothing is inherited from the host. A variable gets in only if the config sets it, names it under
`pass_env`, or lists it as a credential, and a credential only in the form that the proxy chose.
"""

from collections.abc import Mapping
from pathlib import Path

from ..channel.guest_code import guest_source
from ..channel.host import HOME, PROXY_PORT
from ..config.schema import EnvironmentSettings
from ..errors import UsageError

_PROXY = f"http://127.0.0.1:{PROXY_PORT}"
_JAVA_OPTIONS = "JAVA_TOOL_OPTIONS"

# Every process inside gets these, our own scripts too. Programs disagree on the names' case.
BASE_ENV = {
    "LANG": "C.UTF-8",
    **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), _PROXY),
    **dict.fromkeys(("NO_PROXY", "no_proxy"), "localhost,127.0.0.1,::1"),
}


def expand_home(value: str) -> str:
    """`~/agent.py` means the file in the container's HOME, and no shell is there to expand it."""
    return HOME + value[1:] if value.startswith("~/") else value


def agent_env(
    settings: EnvironmentSettings, host_env: Mapping[str, str], proxy_env: Mapping[str, str]
) -> dict[str, str]:
    """`proxy_env` holds the credentials, or their placeholders, and names our trust store."""
    untrusted = {} if settings.trust_project else settings.untrusted_project.env
    env = {name: expand_home(value) for name, value in (untrusted | settings.env).items()}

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


def home_files(settings: EnvironmentSettings) -> dict[str, bytes]:
    """The content of each file that the config puts in HOME, by its path there."""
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
    return {path: text.encode() for path, text in texts.items()}
