"""The keys that a project's file may set, and the values that it may not give them.

This is an allow-list: a key that is added to the schema is refused until it is entered here. Even
an accepted file is written by other people, so it gets nothing of the host: no path outside the
project, no credential, variable, port or private address, and no say in what runs there.

`project_layer.py` has the rules that depend on the user's own config.
"""

import re
from typing import Any

from ..policy.files.host_executable import by_variables
from ..policy.files.names import fold_letters
from ..policy.files.paths import PathRules
from ..policy.network.addresses import is_special
from ..policy.network.hosts import is_address, parse_rule

# Each of these gives the agent something, as the text says.
GRANTS = {
    "network.allow": "The agent can reach these hosts, and so send them all that it can read.",
    "workspace.reveal": "It can read these files, though they look like secrets.",
    "workspace.unprotect": "It can change these files, which your machine runs unasked.",
    "workspace.substitute": "A hidden file shows it another file of the project.",
    "workspace.private": "It gets empty folders of its own here, and their files never come back.",
    "workspace.caches": "What it writes in these folders of its HOME is kept for later runs.",
    "approvals.allow": "With `permission: smart`, it can run these commands without a question.",
    "env": "Its own program, and all that it runs, get these variables.",
    **dict.fromkeys(
        ("build.packages.apt", "build.packages.pip", "build.packages.npm"),
        "These are installed in its image. Their code runs in a build, with your whole network.",
    ),
    **dict.fromkeys(
        ("limits.memory", "limits.cpus", "limits.pids"), "It can use this much of your machine."
    ),
}
# Each of these counts only where it is stricter than what holds already. The strictest is last.
STRICTNESS = {
    "permission": ("allow", "smart", "ask", "deny"),
    "workspace.mode": ("direct", "review", "readonly"),
    "network.hosted_tools": ("allow", "deny"),
    "network.unlisted": ("ask", "deny"),
}
# Each of these can only take something from the agent.
RESTRICTIONS = (
    *("network.deny", "network.rules", "workspace.hide", "workspace.protect", "approvals.deny"),
    *STRICTNESS,
)

PATTERN_KEYS = tuple(
    f"workspace.{name}" for name in ("hide", "reveal", "protect", "unprotect", "private")
)
# The time to match a pattern grows with a name's length to the power of this number.
_MAX_WILDCARDS = 4


def may_set(key: str) -> bool:
    return key in GRANTS or key in RESTRICTIONS


def value_fault(key: str, value: Any) -> str:
    """Why no project may give `key` this value, or "". For a list or map, it is one member."""
    if key == "network.allow":
        return _host_fault(parse_rule(value).host)
    if key in PATTERN_KEYS:
        return _pattern_fault(key, value)
    if key == "env":
        return _variable_fault(*value)
    return ""


def _variable_fault(name: str, value: str) -> str:
    if name == "TZ" and value.startswith(("/", ":")):
        return "that names a file of the host; give a zone's name"
    # This would do what `trust_project` does, and by files that can change after `trust`.
    if name == "HOME" or name.startswith("XDG_") or by_variables(f"{name}=".encode()):
        return "it could make the agent's own program load the project's code or settings"
    return ""


def _host_fault(host: str) -> str:
    """A name that merely resolves to a private address is refused by the proxy."""
    if f".{host}".endswith(".localhost") or (is_address(host) and is_special(host)):
        return "it leads to the user's own machine or network"
    if host.startswith("*.") and host.count(".") == 1:
        return "it covers a whole top-level domain"
    return ""


def _pattern_fault(key: str, pattern: str) -> str:
    if not pattern.isprintable():
        return "it holds a no-break space, a line break or an invisible character"
    if key in ("workspace.hide", "workspace.protect") and fold_letters(pattern).lstrip()[:1] == "!":
        return "an exception with `!` could lift the user's own pattern"
    if pattern.removeprefix("!").startswith("~/") or ".." in pattern.split("/"):
        return "it names a path outside the project"
    if len(re.findall(r"\*+", pattern)) > _MAX_WILDCARDS:
        return f"it has more than {_MAX_WILDCARDS} wildcards"
    try:
        PathRules(hide=[pattern])
    except ValueError:
        return "it is not a valid line of .gitignore"
    return ""
