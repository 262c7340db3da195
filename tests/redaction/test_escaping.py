import random
import re
import unicodedata

import pytest

from hermes_sandboxed_acp.report import escaping

PIECES = [
    ":",
    "::",
    "#",
    "##",
    "[",
    "vso",
    "v",
    "so[",
    "\n",
    "\r",
    " ",
    "\t",
    "\xa0",
    "\x1b",
    "\x9b",
    "\u202e",
    "a",
]


def takes_effect(text):
    """As a terminal and the CI runners read it."""
    return (
        any(unicodedata.category(c) in ("Cc", "Cs", "Cf") and c not in "\n\t" for c in text)
        or any(line.lstrip().startswith("::") for line in text.splitlines())
        or "##[" in text
        or "##vso[" in text
    )


@pytest.mark.parametrize(
    "text",
    [
        "\x1b]52;c;aGk=\x07",
        "\x9b2J",
        "safe\rrm -r",
        "::add-mask::x",
        "a\n \xa0::error::x",
        "a\u2028::error::x",
        "see ##[set-output name=a]b",
        "##vso[task.setvariable]",
        "\x1b[0Ksection_start:1:x\r\x1b[0K",
        "a\u202egnp.sh",
        "name\udcff",
    ],
)
def test_nothing_takes_effect(text):
    assert takes_effect(text)
    assert not takes_effect(escaping.terminal(text))
    assert not takes_effect(escaping.line(text)) and "\n" not in escaping.line(text)
    assert not takes_effect(escaping.markdown(text))


def test_ordinary_text_is_unchanged():
    text = "## Title\n\tstd::vector<int> a[::2]; naïve 日本語 👩‍💻 C:\\dir\n"
    assert escaping.terminal(text) == text
    assert escaping.terminal("a\r\nb\x1b") == "a\nb\\x1b"


def test_a_stream_shows_the_same_wherever_it_is_cut():
    chance = random.Random(1)
    for _ in range(5000):
        chunks = chance.choices(PIECES, k=chance.randint(1, 9))
        stream = escaping.TerminalStream()
        shown = "".join(map(stream.feed, chunks)) + stream.flush()
        assert not takes_effect(shown), chunks
        assert shown == escaping.terminal("".join(chunks)), chunks


def test_markdown_has_no_markup_left():
    escaped = escaping.markdown(
        "# ![a](https://x.example) <img src=x> `b` *c* | \\| @d :e: $f$ &lt;\n- www.x.example"
    )
    bare = re.sub(r"<!---->|&#?\w+;|\\[^\w\s]", "", escaped)
    assert re.fullmatch(r"[\w ]+", bare), escaped
    assert escaping.markdown("src/a_b.py") == r"src\/a\_b\.py"
