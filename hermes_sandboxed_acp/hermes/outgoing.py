"""The one way by which text gets from a sandbox into Hermes.

Hermes prints a reply in a terminal, or its gateway acts on it. So all text is escaped for a
terminal, and then defused for the gateway, unless it is known to go to the terminal alone. That
holds for our own notices and errors too, since they quote the agent. In those, our commands are
also rewritten for a Hermes user.
"""

import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from ..config.schema import Sources
from ..errors import SandboxError
from ..policy.files.reply_paths import DefusedStream, NamedFile, ReplyDefuser
from ..report import escaping
from .config_keys import with_hermes_keys
from .remedies import with_hermes_commands

# Hermes shows only about this much of an error.
_SHOWN_ERROR_CHARS = 490

# The tags of text that Hermes takes out of a reply. From one that is never closed it takes all that
# follows, our warnings included. A name too long to wait for counts as one of them.
_HIDING_TAG = re.compile(
    r"<(?=/?(?:[\w.:-]{64}|(?:[\w.-]+:)?(?:think(?:ing)?|thought|reasoning(?:_scratchpad)?"
    r"|思考|反思|推理|推敲|tool_(?:calls?|result)|function_calls?|arg_(?:key|value)"
    r"|memory-context)\b)|/(?:[\w.-]+:)?function>)",
    re.IGNORECASE,
)
_UNFINISHED_TAG = re.compile(r"</?[\w.:-]{0,63}\Z")


def _defuser() -> ReplyDefuser:
    # A newer gateway may attach more kinds of file. It is slow to import, and loaded if it runs.
    gateway = sys.modules.get("gateway.platforms.base")
    return ReplyDefuser(os.listdir("/"), getattr(gateway, "MEDIA_DELIVERY_EXTS", ()))


def safe_text(text: str) -> str:
    """A whole text, such as the agent's reasoning, as Hermes may have it."""
    return _defuser().defuse(escaping.terminal(text))


def for_hermes_user(message: str, home: Path, sources: Sources | None = None) -> str:
    """A message of ours, with the commands and keys that work for this Hermes."""
    return with_hermes_keys(with_hermes_commands(message, home), home, sources)


def safe_error(error: SandboxError, home: Path, sources: Sources | None = None) -> SandboxError:
    """`error` as Hermes may show it. The agent's last lines are cut, so that the remedy fits."""
    cause, _, last_lines = escaping.terminal(error.message).partition("\n")
    # An error in the config file names its place already, and speaks of the keys in that block.
    is_placed = cause.startswith(str(home / "config.yaml"))
    cause = with_hermes_commands(cause, home)
    remedy = error.remedy if is_placed else for_hermes_user(error.remedy, home, sources)
    room = max(80, _SHOWN_ERROR_CHARS - len(cause) - len(remedy))
    message = f"{cause}\n{last_lines[-room:]}".rstrip()
    return SandboxError(error.code, safe_text(message), safe_text(remedy))


class _InertTags:
    """Turns `<think>` and its like into `< think>`, which hides nothing, in text that streams."""

    def __init__(self) -> None:
        self._held = ""

    def feed(self, chunk: str) -> str:
        text = self._held + chunk
        unfinished = _UNFINISHED_TAG.search(text[-65:])
        self._held = unfinished[0] if unfinished else ""
        return _HIDING_TAG.sub("< ", text.removesuffix(self._held))

    def flush(self) -> str:
        held, self._held = self._held, ""
        return _HIDING_TAG.sub("< ", held)


class ReplyText:
    """The text of one reply. Each piece goes to `emit` as soon as it is known to be safe."""

    def __init__(self, emit: Callable[[str], None], *, in_terminal: bool) -> None:
        self._emit, self._in_terminal = emit, in_terminal
        self._defuser = _defuser()
        self._tags = _InertTags()
        self._escaping = escaping.TerminalStream()
        self._defusing = DefusedStream(self._defuser)
        self._as_written: list[str] = []
        self._pieces: list[str] = []
        self._gap = ""
        self.has_words = False
        self._is_in_paragraph = False

    @property
    def text(self) -> str:
        """All that has been emitted. It is whole after `end_paragraph`."""
        return "".join(self._pieces)

    def add(self, text: str) -> None:
        """Add some of the agent's words."""
        self._is_in_paragraph = self._is_in_paragraph or bool(text)
        self._add_escaped(self._escaping.feed(self._tags.feed(text)))

    def end_paragraph(self) -> None:
        """Release what was held back. Whatever comes next starts after an empty line."""
        if not self._is_in_paragraph:
            return
        self._is_in_paragraph = False
        self._add_escaped(self._escaping.feed(self._tags.flush()) + self._escaping.flush())
        self._append(self._defusing.flush())
        self._as_written.append("\n")
        self._escaping = escaping.TerminalStream()
        self._gap = "\n\n" if self.has_words else ""

    def named_files(self) -> list[NamedFile]:
        """The files that the text named before it was defused."""
        return self._defuser.named_files("".join(self._as_written))

    def attach(self, copy: Path) -> None:
        """Have the gateway send a file that we wrote ourselves. Nothing else skips the defuser."""
        self.end_paragraph()
        self._append(f"MEDIA:{copy}")
        self._is_in_paragraph = True

    def add_notice(self, notice: str, home: Path, sources: Sources | None = None) -> None:
        """Add a message of ours, in a code block, where file and host names are not Markdown."""
        notice = for_hermes_user(notice, home, sources)
        longest_run = max(map(len, re.findall("`+", notice)), default=0)
        fence = "`" * max(3, longest_run + 1)
        self.end_paragraph()
        self.add(f"{fence}\nacp-sandbox: {notice}\n{fence}")

    def _add_escaped(self, escaped: str) -> None:
        self._as_written.append(escaped)
        if self._in_terminal:
            self._append(escaped)
        else:
            self._append(self._defusing.feed(escaped))

    def _append(self, text: str) -> None:
        if text:
            self._pieces.append(self._gap + text)
            self._gap = ""
            self.has_words = self.has_words or not text.isspace()
            self._emit(self._pieces[-1])
