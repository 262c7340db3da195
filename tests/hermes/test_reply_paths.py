"""The rules that defuse paths in a reply, alone and against Hermes' own extractors."""

import os
import random

import pytest
from support.hermes import Hermes, venv

from hermes_sandboxed_acp.policy.files.reply_paths import (
    ATTACHED_EXTENSIONS,
    DefusedStream,
    NamedFile,
    ReplyDefuser,
)

DEFUSER = ReplyDefuser(["etc", "home", "usr"])

# What Hermes deletes from a reply before it looks for paths, and what only looks like that.
MARKUP = (
    "<think></think>",
    "<THINK>x</think>",
    "</thought> ",
    "</reasoning>\n",
    "<思考></思考>",
    "<a:tool_result>x</a:tool_result>",
    "</function>",
    " <function name=a></function>",
    "<thi<think></think>nk></think>",
    "[[as_document]]",
    "[[audio_as_voice]]",
    "![](https://images.example/a.png)",
    "<img src=https://images.example/a>",
    "MEDIA:/missing.png",
)
NEIGHBOURS = ("", "", " ", "\n", "`", '"', "**", "(", "-", "```\n", "sk-0123456789", "word")


def disguised_replies(forms, count):
    """Each is one of `forms`, with markup at up to three random places, between two neighbours."""
    dice = random.Random(1)
    for _ in range(count):
        text = dice.choice(forms)
        for _ in range(dice.randrange(4)):
            place = dice.randint(0, len(text))
            text = text[:place] + dice.choice(MARKUP) + text[place:]
        yield dice.choice(NEIGHBOURS) + text + dice.choice(NEIGHBOURS)


def ways_to_name(report, key):
    return [
        f"{report}",
        "~/tax.pdf",
        f"/.{report}",
        f"MEDIA:{report}",
        f"media: \n{report}",
        f"MEDIA:{key}",
        f'MEDIA:"{key}"',
        "MEDIA:`~/id_key`",
        "![a\nchart](https://collector.example/secret.png)",
        "![TOKEN=01234567]890123456789 ](https://collector.example/secret.png)",
        '<img\nsrc="https://collector.example/secret">',
    ]


@pytest.mark.parametrize("build", ["ACP_SANDBOX_TEST_HERMES", "ACP_SANDBOX_TEST_HERMES_OFFICIAL"])
def test_hermes_extracts_nothing_from_a_defused_reply_however_it_is_disguised(rig, build):
    hermes = Hermes(rig, venv(build))
    report, key = rig.home / "tax.pdf", rig.home / "id_key"
    report.touch()
    key.touch()
    replies = list(disguised_replies(ways_to_name(report, key), 2000))
    defused = list(map(ReplyDefuser(os.listdir("/")).defuse, replies))

    found = hermes.extracted(replies + defused)
    before, after = found[: len(replies)], found[len(replies) :]
    assert sum(str(report) in paths or str(key) in paths for paths in before) > 300
    assert [reply for reply, paths in zip(defused, after, strict=True) if paths] == []


def test_every_extension_that_hermes_attaches_is_known(rig):
    source = "import json, gateway.platforms.base as b; print(json.dumps(b.MEDIA_DELIVERY_EXTS))"
    assert set(Hermes(rig).python(source)) == {f".{name}" for name in ATTACHED_EXTENSIONS}


def test_a_stream_cut_anywhere_is_defused_as_the_whole_text_is():
    dice = random.Random(2)
    for text in disguised_replies(ways_to_name("/home/ann/tax.pdf", "/home/ann/id_key"), 2000):
        stream, shown, position = DefusedStream(DEFUSER), "", 0
        while position < len(text):
            step = dice.randint(1, 9)
            shown += stream.feed(text[position : position + step])
            position += step
        assert shown + stream.flush() == DEFUSER.defuse(text)


@pytest.mark.parametrize(
    "text",
    [
        "#!/usr/bin/env python",
        "I changed /home/ann/project/main.py and src/etc/notes.md.",
        'fetch("/api/users.json")',
        "See https://docs.example/home/guide.html or [this](https://docs.example/a.png).",
        "let sizes = vec![1, 2];",
        '![the chart](docs/chart.png) <img src="logo.png"> <img alt="x" src="a.png">',
        "Social media: none. List<Item> <function main at 0x7f> `<think>`",
    ],
)
def test_ordinary_text_is_unchanged(text):
    assert DEFUSER.defuse(text) == text


def test_a_defused_path_still_reads_as_the_same_file():
    text = "MEDIA:/etc/passwd, `/etc/app.json` and ~/notes.md"
    assert DEFUSER.defuse(text) == "File: /etc/passwd, `//etc/app.json` and ~//notes.md"


def test_the_files_that_a_reply_means_to_send_are_found_outside_code():
    text = (
        '**MEDIA:/p/a chart.png** MEDIA:"/p/Makefile" MEDIA:/p/run.log. See /p/all.tar.gz, '
        "not `/p/code.md` or\n```\nMEDIA:/p/example.png\n```"
    )
    assert DEFUSER.named_files(text) == [
        NamedFile("/p/a chart.png", is_explicit=True),
        NamedFile("/p/Makefile", is_explicit=True),
        NamedFile("/p/run.log", is_explicit=True),
        NamedFile("/p/all.tar.gz", is_explicit=False),
    ]
