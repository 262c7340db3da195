"""Rewrites the commands in our messages so that they work for a Hermes user.

Remedies are written everywhere as `acp-sandbox COMMAND`. That is wrong in Hermes twice over: the
program is in Hermes' virtual environment, which is rarely on the PATH of its terminal, and without
`--hermes` it would read another config than the one that Hermes enforces.
"""

import re
import shlex
import sys
from pathlib import Path

OWN_SCRIPT = Path(sys.executable).with_name("acp-sandbox")

_READS_CONFIG = (
    "run|serve|exec|build|login|models|doctor|policy|ps|prune|diff|apply|discard|reviews|undo"
    "|allow|init|trust|agents"
)
_COMMAND = re.compile(rf"(?<![\w/.-])acp-sandbox (?:({_READS_CONFIG})|log|install-hermes)\b")
# Hermes passes no flags, so of "--reveal PATTERN (`workspace.reveal`)" only the key is of use.
_REVEAL = re.compile(r"--reveal (?:'([^'\n]*)' |(\S+) )?\(`workspace\.reveal`\)")


def _own_program() -> str:
    """This installation's `acp-sandbox`, as a shell finds it whatever the PATH."""
    if OWN_SCRIPT.exists():
        return shlex.quote(str(OWN_SCRIPT))
    # `pip install --user` puts scripts elsewhere. Without -P, Python would look for the package in
    # the current folder first, where an agent could have put one.
    return shlex.join([sys.executable, "-P", "-m", "hermes_sandboxed_acp.cli"])


def with_hermes_commands(text: str, home: Path | None = None) -> str:
    """`text`, with each of our commands in the form that a Hermes user can paste.

    "Run `acp-sandbox doctor`" becomes "Run `/opt/hermes/bin/acp-sandbox doctor --hermes`". A `home`
    other than the usual one is named too, since the user's own shell does not know of it.
    """

    def rewritten(found: re.Match[str]) -> str:
        command = _own_program() + found[0].removeprefix("acp-sandbox")
        if not found[1]:
            return command
        if home and home != Path("~/.hermes").expanduser():
            command = f"HERMES_HOME={shlex.quote(str(home))} {command}"
        return f"{command} --hermes"

    return _COMMAND.sub(rewritten, _REVEAL.sub(_reveal_key, text))


def _reveal_key(found: re.Match[str]) -> str:
    pattern = found[1] or found[2]
    return f"`workspace.reveal: ['{pattern}']`" if pattern else "`workspace.reveal`"
