"""Which files of the user's home `share` may copy, judged by their names and content.

Beyond the workspace's rules for secrets, an agent's own folder needs care. Next to instructions and
skills it holds logins, the history of other projects, and settings that would undo our profile: by
approving commands, trusting the project or turning telemetry on. Each release of an agent adds
files there, so we list what may be taken, and not what may not.

    .claude/CLAUDE.md              yes   a document
    .claude/skills/lint/run.py     yes   in a folder of instructions
    .claude/settings.json          no
    .claude/plans/other-job.md     only if `share` names that folder or file
"""

import os
from collections.abc import Iterable

from ..secrets.redaction import Redactor
from .names import fold
from .paths import PathRules, ancestors, protected_kind, within
from .secret_content import NEVER_SECRET_ENDINGS, as_utf8, holds_secret

_AGENT_SETTINGS = "agent settings"
_NOT_INSTRUCTIONS = "an agent's own settings, login or history"
_DOCUMENTS = (".md", ".mdc")
# Everything in these is for the agent to read or to run.
_INSTRUCTION_FOLDERS = ("skills", "commands", "agents", "prompts", "output-styles")
# Claude and Cursor keep documents here, and Codex the commands that it need not ask about.
_MIXED_FOLDERS = ("rules",)
_BESIDE_THEIR_FOLDERS = (
    ".claude.json",
    ".config/cursor",
    ".config/github-copilot",
    ".local/share/opencode",
    ".local/state/opencode",
)
# An agent's folder in HOME is mostly named like its folder in a project. These are not.
_ONLY_IN_HOME = (".copilot", ".config/opencode")


def secret_name(rules: PathRules, path: str, is_dir: bool) -> str | None:
    """The rule that would hide `path`, or a folder above it, in a workspace."""
    above = (rules.hidden(folder, True) for folder in ancestors(path))
    return next(filter(None, above), None) or rules.hidden(path, is_dir)


def agents_own(path: str, is_dir: bool, *, named: bool) -> str | None:
    """Why this path of HOME stays out although it is no secret. `named` paths are in `share`."""
    folded = fold(path)
    if folded.startswith(_BESIDE_THEIR_FOLDERS):
        return _NOT_INSTRUCTIONS
    if (folder := _agents_folder(folded)) is None:
        return None
    below = folded.removeprefix(folder).split("/")[1:]
    if below and below[0] in _INSTRUCTION_FOLDERS:
        return None
    if is_dir:
        may_be_taken = named or len(below) != 1 or below[0] in _MIXED_FOLDERS
    else:
        may_be_taken = folded.endswith(_DOCUMENTS)
    return None if may_be_taken else _NOT_INSTRUCTIONS


def _agents_folder(path: str) -> str | None:
    top = path.partition("/")[0]
    return top if protected_kind(top) == _AGENT_SETTINGS else within(path, _ONLY_IN_HOME)


def secret_content(redactor: Redactor, names: Iterable[str], content: bytes) -> bool:
    """A document may well say `password: example`, so there only a real key's shape counts."""
    if redactor.find(os.fsdecode(as_utf8(content))):
        return True
    documents = (*NEVER_SECRET_ENDINGS, *_DOCUMENTS)
    return any(holds_secret(name, content) for name in names if not fold(name).endswith(documents))
