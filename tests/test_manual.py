"""The manual points at things that exist."""

import re
from pathlib import Path

import pytest

from hermes_sandboxed_acp.config.layers import dotted_keys

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists() and (not anchor or anchor in anchors(linked)), f"{target}#{anchor}"


def test_the_tests_behind_the_guarantees_exist():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/security.md").read_text()))
    defined = {
        name
        for path in ROOT.glob("tests/**/*.py")
        for name in re.findall(r"def (test_\w+)", path.read_text())
    }
    assert len(named) > 15 and not named - defined


def keys_named_in(manual):
    """What is written whole in backticks, and each row of a table headed "Key under `section`"."""
    named = set(re.findall(r"`([a-z_.]+)(?:`|: )", manual))
    for section, rows in re.findall(r"(?m)^\| Key under `([\w.]+)`.*\n((?:\|.*\n)+)", manual):
        for row in rows.splitlines():
            first_cell = row.split("|")[1]
            named |= {f"{section}.{key}" for key in re.findall(r"`(\w+)`", first_cell)}
    return named


def test_every_config_key_is_described():
    named = keys_named_in("".join(page.read_text() for page in PAGES))
    assert [key for key in dotted_keys() if key not in named] == []


def test_the_last_word_of_a_key_does_not_describe_it():
    manual = "A reviewer has a `timeout`.\n\n"
    manual += "| Key under `login` | |\n|---|---|\n| `env` | `hosts` |\n"
    named = keys_named_in(manual)
    assert "login.env" in named and not {"reviewer.timeout", "login.hosts"} & named
