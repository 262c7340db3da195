"""Finds the commands in a shell line, and says whether they are all there is to it.

    line                     commands                              plain
    git status && ls "a b"   (git, status), (ls, a b)              the same
    ls > out                 (ls,)                                 None
    sh -c 'rm x'             (sh, -c, rm x), (rm, x)               (sh, -c, rm x)
    echo $(rm x)             (echo, $(rm x)), (rm, x)              None

Deny rules use `commands`, which is a best effort. Allow rules use `plain`, which has to be exact.
The parser is tree-sitter's, whose grammar is not the shell's own. So a line counts as plain only
if a regular expression agrees about each command, and no byte of the line is unaccounted for.
"""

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
# The parser takes quadratic time in the number of these when a line is cut short.
MAX_PIPES_AND_ARRAYS = 1000
SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh", "ash"})

_MAX_NESTING = 3
_JOINERS = frozenset({"program", "list", "pipeline", "&&", "||", "|", ";"})
# This matches a word that every shell reads alike, with no expansion, glob, escape or comment.
# `HEAD~1` and `stash@{0}` are such words, and `~/x` and `a@{b,c}` are not.
# The groups are atomic and not possessive, because Python before 3.11.5 gets `(?:...)++` wrong.
_WORD = (
    r"(?>(?:[A-Za-z0-9_@%+=:,./-]|(?<=[A-Za-z0-9])[~^]|(?<=@)\{[a-z0-9]++\}"
    r"""|'[^'\0]*+'|"[^"$`\\!\0]*+")+)"""
)
# The lookahead refuses a leading assignment, such as `PATH=. ls`.
_LITERAL_COMMAND = rf"(?![^ \t]*=){_WORD}(?>(?:[ \t]++{_WORD})*)"
_KEYWORDS = frozenset(
    {"time", "coproc", "if", "then", "else", "elif", "fi", "do", "done", "esac", "function"}
)


@dataclass(frozen=True)
class ShellLine:
    # These are all the commands that were found, also in substitutions, loops and `sh -c`.
    commands: tuple[Words, ...]
    # This is set only if the line is nothing but literal commands joined by ; && || | or newlines.
    plain: tuple[Words, ...] | None


@cache
def _bash() -> "Language":
    import tree_sitter_bash
    from tree_sitter import Language

    return Language(tree_sitter_bash.language())


def is_too_large(line: str) -> bool:
    return len(line) > MAX_LINE or line.count("|") + line.count("=(") > MAX_PIPES_AND_ARRAYS


def parse(line: str, nesting: int = 0) -> ShellLine:
    """A line that is too large has no commands and is not plain, so check `is_too_large` too."""
    from tree_sitter import Parser

    if is_too_large(line):
        return ShellLine((), None)
    source = line.encode(errors="replace")
    root = Parser(_bash()).parse(source).root_node
    commands: list[Words] = []
    is_plain = not root.has_error
    covered = 0  # The source up to this offset is known to be plain.
    # The walk has a stack of its own, because the agent chooses how deep the tree is.
    pending = [root]
    while pending:
        node = pending.pop()
        if node.type == "command":
            commands.append(_words(node, source))
        if is_plain and (node.type == "command" or not node.child_count):
            piece = source[node.start_byte : node.end_byte].decode(errors="replace")
            skipped = source[covered : node.start_byte].strip(b" \t\n")
            is_literal = node.type == "command" and _is_literal(piece, commands[-1])
            is_plain = not skipped and (is_literal or node.type in _JOINERS)
            covered = node.end_byte
            if is_plain:
                continue  # A literal command has no other command inside it.
        is_plain = is_plain and node.type in _JOINERS
        pending += reversed(node.children)
    is_plain = is_plain and not source[covered:].strip(b" \t\n")
    plain = tuple(commands) if is_plain and commands else None

    scripts = list(filter(None, map(_script_in, commands)))
    if scripts and nesting < _MAX_NESTING:
        commands += parse("\n".join(scripts), nesting + 1).commands
    return ShellLine(tuple(commands), plain)


def _is_literal(piece: str, words: Words) -> bool:
    return bool(re.fullmatch(_LITERAL_COMMAND, piece)) and bool(words) and words[0] not in _KEYWORDS


def _words(command: "Node", source: bytes) -> Words:
    """A command's program and arguments, without their quotes."""
    parts = [command.child_by_field_name("name"), *command.children_by_field_name("argument")]
    # In `git >log push`, the grammar files `push` under the redirection, but it is an argument.
    if command.parent and command.parent.type == "redirected_statement":
        for redirect in command.parent.children_by_field_name("redirect"):
            parts += redirect.children_by_field_name("destination")[1:]
    words: list[bytes] = []
    end = -1
    for part in filter(None, parts):
        # Nested substitutions would be copied once for each level. Their commands are found
        # separately, so the start of the text is enough here.
        text = source[part.start_byte : part.end_byte]
        text = text[:64] if text.lstrip(b'"').startswith((b"$(", b"<(", b">(")) else text
        # Parts that touch are one word to the shell, even where the grammar splits them.
        words.append(words.pop() + text if part.start_byte == end else text)
        end = part.end_byte
    return tuple(_unquoted(word.decode(errors="replace")) for word in words)


def _unquoted(word: str) -> str:
    """`shlex` is slow, so it gets only the words that have a backslash."""
    if "\\" not in word:
        if "'" not in word and '"' not in word:
            return word
        return re.sub(r"""'([^']*+)'|"([^"]*+)["]""", r"\1\2", word)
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
