"""The operator's allow and deny rules. Allow rules are read narrowly, deny rules widely."""

import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache

from .shell_lines import ShellLine, Words

# Programs that run their arguments.
_WRAPPERS = frozenset(
    {
        "sudo",
        "doas",
        "env",
        "command",
        "builtin",
        "exec",
        "time",
        "nice",
        "nohup",
        "setsid",
        "stdbuf",
        "timeout",
    }
    | {"xargs", "find", "watch", "busybox"}
)


@cache
def rule_words(rule: str) -> Words:
    """A rule's words, each a glob pattern. Raises ValueError for a rule that could never match."""
    lexer = shlex.shlex(rule, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    words = tuple(lexer)
    if (
        not words
        or "\n" in rule
        or list(words) != shlex.split(rule)
        or any(_is_operator(word) for word in words)
    ):
        raise ValueError(
            f"a rule is one command, such as `git diff *`, without ; | & < > or brackets, not {rule!r}"
        )
    return words


def _is_operator(word: str) -> bool:
    return bool(word) and not word.strip(";|&<>()")


def allowing_rules(rules: Sequence[str], line: ShellLine) -> list[str]:
    """The rules that between them allow every command of the line; none if they do not."""
    used = []
    for words in line.plain or ():
        rule = next(
            (rule for rule in _about(rules, words[0]) if _allows(rule_words(rule), words)), None
        )
        if rule is None:
            return []
        used.append(rule)
    return list(dict.fromkeys(used))


def denying_rule(rules: Sequence[str], line: ShellLine) -> str | None:
    candidates = (
        (rule, words) for words in line.commands if words for rule in _about(rules, words[0])
    )
    return next((rule for rule, words in candidates if _denies(rule_words(rule), words)), None)


def _about(rules: Sequence[str], program: str) -> Sequence[str]:
    """A first sieve: the rules that could match a command of this program."""
    name = program.rpartition("/")[2]
    if name in _WRAPPERS:
        return rules
    return [rule for rule in rules if _literal_program(rule) in (None, program, name)]


@cache
def _literal_program(rule: str) -> str | None:
    program = rule_words(rule)[0]
    return None if any(sign in program for sign in "*?[") else program


def _allows(patterns: Words, words: Words) -> bool:
    """Word for word; a last `*` stands for any further arguments."""
    if patterns[-1] == "*":
        patterns = patterns[:-1]
        words = words[: len(patterns)]
    return len(words) == len(patterns) and all(map(fnmatchcase, words, patterns))


def _denies(patterns: Words, words: Words) -> bool:
    """The program, in any folder or behind a wrapper, with the rule's arguments among its own, in order."""
    program, *wanted = patterns
    if wanted[-1:] == ["*"]:
        wanted.pop()
    is_wrapped = bool(words) and words[0].rpartition("/")[2] in _WRAPPERS
    for position, word in enumerate(words if is_wrapped else words[:1]):
        if fnmatchcase(word, program) or fnmatchcase(word.rpartition("/")[2], program):
            arguments = iter(words[position + 1 :])
            return all(
                any(fnmatchcase(argument, pattern) for argument in arguments) for pattern in wanted
            )
    return False
