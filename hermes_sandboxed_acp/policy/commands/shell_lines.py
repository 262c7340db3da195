"""Finds the commands in a shell line, and says whether they are all there is to it."""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node

Words = tuple[str, ...]

MAX_LINE = 32 << 10
MAX_PIPES_AND_ARRAYS = 1000  # the parser is quadratic in these when a line is cut short
SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh", "ash"})

_MAX_NESTING = 3
_JOINERS = frozenset({"program", "list", "pipeline", "&&", "||", "|", ";"})
# A word that every shell reads alike: no expansion, glob, escape or comment. `HEAD~1` is one, `~/x` is not.
_WORD = r"""(?:[A-Za-z0-9_@%+=:,./-]|(?<=[A-Za-z0-9])[~^]|'[^'\0]*+'|"[^"$`\\!\0]*+")++"""
_LITERAL_COMMAND = rf"(?![^ \t]*=){_WORD}(?:[ \t]++{_WORD})*+"
_KEYWORDS = frozenset(
    {"time", "coproc", "if", "then", "else", "elif", "fi", "do", "done", "esac", "function"}
)


@dataclass(frozen=True)
class ShellLine:
    commands: tuple[Words, ...]  # all that were found: in substitutions, loops and `sh -c` too
    plain: (
        tuple[Words, ...] | None
    )  # the line, if it is only literal commands joined by ; && || | or line breaks


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def is_too_large(line: str) -> bool:
    return len(line) > MAX_LINE or line.count("|") + line.count("=(") > MAX_PIPES_AND_ARRAYS


def parse(line: str, nesting: int = 0) -> ShellLine:
    from tree_sitter import Parser

    if is_too_large(line):
        return ShellLine((), None)
    source = line.encode(errors="replace")
    root = Parser(_bash()).parse(source).root_node
    commands: list[Words] = []
    is_plain = not root.has_error
    covered = 0
    pending = [root]
    while pending:
        node = pending.pop()
        if node.type == "command":
            commands.append(_words(node, source))
        if is_plain and (node.type == "command" or not node.child_count):
            # The grammar is not the shell's own, so check its reading: nothing but blanks lies between the pieces.
            piece = source[node.start_byte : node.end_byte].decode(errors="replace")
            is_plain = not source[covered : node.start_byte].strip(b" \t\n") and (
                node.type in _JOINERS
                or (node.type == "command" and _is_literal(piece, commands[-1]))
            )
            covered = node.end_byte
            if is_plain:
                continue
        is_plain = is_plain and node.type in _JOINERS
        pending += reversed(node.children)
    plain = (
        tuple(commands) if is_plain and commands and not source[covered:].strip(b" \t\n") else None
    )
    if nesting < _MAX_NESTING and (
        scripts := [script for words in commands if (script := _script_in(words))]
    ):
        commands += parse("\n".join(scripts), nesting + 1).commands
    return ShellLine(tuple(commands), plain)


def _is_literal(piece: str, words: Words) -> bool:
    return bool(re.fullmatch(_LITERAL_COMMAND, piece)) and bool(words) and words[0] not in _KEYWORDS


def _words(command: "Node", source: bytes) -> Words:
    parts = [command.child_by_field_name("name"), *command.children_by_field_name("argument")]
    if (
        command.parent and command.parent.type == "redirected_statement"
    ):  # in `git >log push`, push is an argument
        for redirect in command.parent.children_by_field_name("redirect"):
            parts += redirect.children_by_field_name("destination")[1:]
    words: list[bytes] = []
    end = -1
    for part in filter(None, parts):
        # A substitution's text comes again with each command inside it; its start is enough for a rule.
        text = source[part.start_byte : part.end_byte]
        text = text[:64] if text.lstrip(b'"').startswith((b"$(", b"<(", b">(")) else text
        words.append(words.pop() + text if part.start_byte == end else text)
        end = part.end_byte
    return tuple(_unquoted(word.decode(errors="replace")) for word in words)


def _unquoted(word: str) -> str:
    if "\\" not in word:
        return (
            re.sub(r"""'([^']*+)'|"([^"]*+)["]""", r"\1\2", word)
            if "'" in word or '"' in word
            else word
        )
    try:
        return " ".join(shlex.split(word))
    except ValueError:
        return word


def _script_in(words: Words) -> str | None:
    """The text that `eval` or `sh -c` would run."""
    if words[:1] == ("eval",):
        return " ".join(words[1:])
    in_shell = False
    for word, following in pairwise(words):
        in_shell = in_shell or word.rpartition("/")[2] in SHELLS
        if in_shell and word.startswith("-") and word[1:].isalpha() and "c" in word:
            return following
    return None
