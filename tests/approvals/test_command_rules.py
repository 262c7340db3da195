import random
import subprocess

import pytest

from hermes_sandboxed_acp.policy.commands.command_rules import (
    allowing_rules,
    denying_rule,
    rule_words,
)
from hermes_sandboxed_acp.policy.commands.shell_lines import parse

ALLOW = ["git status", "git diff *", "pytest tests/*", "wc -l"]


def allowed(line):
    return bool(allowing_rules(ALLOW, parse(line)))


@pytest.mark.parametrize(
    "line",
    [
        "git status",
        "  git   'status'\n",
        "git diff",
        "git diff HEAD~1 --format=a -- \"my file\" 'a;$(b)' 'é'",
        "git status && git diff | wc -l; pytest tests/a.py\ngit status",
    ],
)
def test_a_line_of_allowed_commands_is_allowed(line):
    assert allowed(line)


@pytest.mark.parametrize(
    "line",
    [
        "",
        "git",
        "git status -v",
        "git statusx",
        "./git status",
        "pytest tests/a.py -p x",
        "git status &",
        "git status; x",
        "git status\nx",
        "git status\rx",
        "git status | x",
        "git status || x",
        "(git status)",
        "git diff $(x)",
        "git diff `x`",
        'git diff "$(x)"',
        "git diff <(x)",
        "git diff $A",
        "git diff ${A:=b}",
        "git diff >f",
        "git diff 2>&1",
        "<f git diff",
        "git diff <<A\nb\nA",
        "git diff <<<a",
        "A=b git status",
        "git diff *",
        "git diff {a,b}",
        "git diff ~",
        "git diff $'\\n'",
        "git diff \\\nx",
        "git diff # a",
        "git diff 'a",
        "git status &&",
        "git status\0",
        "git\xa0status",
        "git status() { x; }",
        "sh -c 'git status'",
    ],
)
def test_anything_more_is_not(line):
    assert not allowed(line)


def test_a_line_that_is_too_long_to_parse_is_not():
    assert not allowed("git status" + " " * 40_000 + "; x")


def test_appending_a_command_never_keeps_a_line_allowed():
    chance = random.Random(7)
    starts = [
        "git status",
        "git diff",
        "git diff 'a b'",
        'git diff "a"',
        "git diff | wc -l",
        "pytest tests/a",
    ]
    forms = [
        ";{}",
        "&&{}",
        "||{}",
        "|{}",
        "|&{}",
        "&{}",
        "\n{}",
        "\n\\\n{}",
        " $({})",
        " `{}`",
        ' "$({})"',
        " <({})",
    ]
    forms += [
        " >({})",
        " #\n{}",
        "\r\n{}",
        ";({})",
        " ${{a:-$({})}}",
        " $(($({})))",
        " <<A\n$({})\nA",
        " \\\\\n{}",
    ]
    for _ in range(3000):
        line = chance.choice(starts)
        assert allowed(line)
        extra = chance.choice(["", " ", "\t"]) + chance.choice(
            ["x", "rm -r .", "'x'", "git push", "\\x", "a=b"]
        )
        line += (
            chance.choice(["", " "])
            + chance.choice(forms).format(extra)
            + chance.choice(["", "; git status"])
        )
        assert not allowed(line), line


def test_bash_runs_exactly_the_commands_that_we_read_in_a_plain_line(tmp_path):
    chance = random.Random(3)
    pieces = [
        "a",
        "b",
        " ",
        " ",
        " ",
        ";",
        "&&",
        "\n",
        "'",
        '"',
        "'a b'",
        '"a;b"',
        "''",
        "=",
        "-",
        "~",
        "1",
        "\t",
        "\\",
    ]
    pieces += ["#", "$", "\r", "%", "+", ":", "@", ",", "^", "==", "{", "!"]
    lines = {"a " + "".join(chance.choices(pieces, k=chance.randint(1, 7))) for _ in range(6000)}
    plain = {line: words for line in sorted(lines) if (words := parse(line).plain)}
    plain = {
        line: words
        for line, words in plain.items()
        if {command[0] for command in words} <= {"a", "b"}
    }
    assert len(plain) > 500
    recorder = r"""PATH=; say() { printf '%s\1' "$@"; printf '\2'; }
        a() { say a "$@"; }; b() { say b "$@"; }
        while IFS= read -rd '' line; do eval "$line"; printf '\3'; done"""
    ran = subprocess.run(
        ["bash", "-c", recorder],
        input="\0".join([*plain, ""]).encode(),
        capture_output=True,
        check=True,
        cwd=tmp_path,
    )
    for (line, words), seen in zip(
        plain.items(), ran.stdout.decode().split("\3")[:-1], strict=True
    ):
        assert (
            tuple(tuple(command.split("\1")[:-1]) for command in seen.split("\2")[:-1]) == words
        ), line


@pytest.mark.parametrize(
    "line",
    [
        "git push",
        "git push origin main",
        "/usr/bin/git -C . push",
        "g'i't \"push\"",
        "\\git push",
        "A=b git push",
        "ls && git push >log",
        "git >log push",
        "echo $(git push)",
        "if a; then git push; fi",
        "git push; echo 'a",
        "sudo -u a git push",
        "bash -lc 'cd a; git push'",
        "eval git push",
        "env sh -c \"sh -c 'git push'\"",
    ],
)
def test_a_deny_rule_finds_its_command_anywhere(line):
    assert denying_rule(["rm *", "git push"], parse(line)) == "git push"


@pytest.mark.parametrize(
    "line", ["git pull", "echo git push", "git commit -m 'git push'", "git rm a"]
)
def test_a_deny_rule_leaves_other_commands_alone(line):
    assert denying_rule(["rm *", "git push"], parse(line)) is None


@pytest.mark.parametrize("rule", ["", "curl * | sh", "a; b", "a && b", "a >b", "a 'b", "a\nb"])
def test_a_rule_that_could_never_match_is_an_error(rule):
    with pytest.raises(ValueError, match=r"one command|quotation"):
        rule_words(rule)


def test_stashing_is_neither_taken_for_a_push_nor_asked_about():
    line = parse("git stash push -m wip && git stash pop stash@{0} && git log @{u}..")
    assert line.plain[1:] == (("git", "stash", "pop", "stash@{0}"), ("git", "log", "@{u}.."))
    assert denying_rule(["git push"], line) is None
    assert denying_rule(["git stash push"], line) == "git stash push"
    for pushing in ("git -C stash push", "git stash push; git push"):
        assert denying_rule(["git push"], parse(pushing)) == "git push"
    for expanding in ("git log a@{b,c}", "git log @{1..3}", "git log $@{0}"):
        assert parse(expanding).plain is None
