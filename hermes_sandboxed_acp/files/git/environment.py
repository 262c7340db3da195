"""Gives the container's git its settings through the environment, so that no file is needed."""

from collections.abc import Mapping


def git_environment(settings: Mapping[str, str], users_env: Mapping[str, str]) -> dict[str, str]:
    """Git reads numbered settings. Ours are numbered after those in the user's own `env`."""
    users_count = users_env.get("GIT_CONFIG_COUNT", "")
    first = int(users_count) if users_count.isdecimal() else 0
    env = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for index, (key, value) in enumerate(settings.items(), first):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return env
