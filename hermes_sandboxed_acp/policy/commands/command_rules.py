"""Matches the user's `approvals.allow` and `approvals.deny` rules against a parsed shell line.

Allow rules are read narrowly and deny rules widely, so that a mistake in either direction asks or
refuses. For the rule `git push`:

    line                                as an allow rule    as a deny rule
    git push                            matches             matches
    git push origin                     does not            matches
    sudo /usr/bin/git -C . push         does not            matches
    git push; ls                        does not            matches
"""

import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache

from .shell_lines import ShellLine, Words

# These programs run their arguments, so a deny rule looks for its program among those.
_WRAPPERS = frozenset(
    {"sudo", "doas", "env", "command", "builtin", "exec", "time", "nice", "nohup", "setsid"}
    | {"stdbuf", "timeout", "xargs", "find", "watch", "busybox"}
)
_STASH = ("git", "stash", "push")


@cache
def rule_words(rule: str) -> Words:
    """A rule's words, each a glob pattern. Raises ValueError for a rule that could never match."""
    lexer = shlex.shlex(rule, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    words = tuple(lexer)
    # The two splits differ if an operator touches a word, as in `ls;rm`.
    if (
        not words
        or "\n" in rule
        or list(words) != shlex.split(rule)
        or any(_is_operator(word) for word in words)
    ):
        raise ValueError(
            "a rule is one command, such as `git diff *`, without ; | & < > or brackets, "
            f"not {rule!r}"
        )
    return words


def _is_operator(word: str) -> bool:
    return bool(word) and not word.strip(";|&<>()")


def allowing_rules(rules: Sequence[str], line: ShellLine) -> list[str]:
    """The rules that between them allow every command of the line; none if they do not."""
    used = []
    for words in line.plain or ():
        candidates = _rules_for_program(rules, words[0])
        rule = next((rule for rule in candidates if _allows(rule_words(rule), words)), None)
        if rule is None:
            return []
        used.append(rule)
    return list(dict.fromkeys(used))


def denying_rule(rules: Sequence[str], line: ShellLine) -> str | None:
    """The first rule that matches any command of the line, however deeply it is nested."""
    for words in filter(None, line.commands):
        for rule in _rules_for_program(rules, words[0]):
            if _denies(rule_words(rule), words):
                return rule
    return None


def _rules_for_program(rules: Sequence[str], program: str) -> Sequence[str]:
    """The rules that could match a command of this program. This only saves time."""
    name = program.rpartition("/")[2]
    if name in _WRAPPERS:
        return rules
    return [rule for rule in rules if _literal_program(rule) in (None, program, name)]


@cache
def _literal_program(rule: str) -> str | None:
    """The rule's program, or None if that is a pattern."""
    program = rule_words(rule)[0]
    return None if any(sign in program for sign in "*?[") else program


def _allows(patterns: Words, words: Words) -> bool:
    """Word for word; a last `*` stands for any further arguments."""
    if patterns[-1] == "*":
        patterns = patterns[:-1]
        words = words[: len(patterns)]
    return len(words) == len(patterns) and all(map(fnmatchcase, words, patterns))


def _denies(patterns: Words, words: Words) -> bool:
    """Whether the command runs the rule's program with the rule's arguments among its own.

    The program may be in any folder or behind a wrapper, and the arguments must come in order.
    """
    program, *wanted = patterns
    if wanted[-1:] == ["*"]:
        wanted.pop()
    is_wrapped = bool(words) and words[0].rpartition("/")[2] in _WRAPPERS
    for position, word in enumerate(words if is_wrapped else words[:1]):
        if fnmatchcase(word, program) or fnmatchcase(word.rpartition("/")[2], program):
            if program == "git" and wanted[:1] == ["push"] and words[:3] == _STASH:
                return False  # This is the everyday way to stash, and it sends nothing.
            # Each search goes on where the last one stopped, which enforces the order.
            arguments = iter(words[position + 1 :])
            return all(
                any(fnmatchcase(argument, pattern) for argument in arguments) for pattern in wanted
            )
    return False
