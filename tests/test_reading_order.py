"""The reading order in docs/architecture.md names files that exist, with about their length."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs/architecture.md").read_text()


@pytest.mark.parametrize("part", ["First", "G1", "G2", "G3", "G4", "G5", "G6"])
def test_a_part_of_the_reading_order_is_true(part):
    rows = re.findall(rf"(?m)^\| {part} \| [^|]+ \| (.+) \| ([\d,]+) \|$", PAGE)
    assert rows
    for files, stated in rows:
        paths = [ROOT / "hermes_sandboxed_acp" / name for name in re.findall("`(.+?)`", files)]
        lines = sum(len(path.read_text().splitlines()) for path in paths)
        assert int(stated.replace(",", "")) == pytest.approx(lines, rel=0.1), files
