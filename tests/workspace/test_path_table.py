"""A `PathTable` behaves as a `dict` does."""

import random

import pytest

from hermes_sandboxed_acp.files import path_table
from hermes_sandboxed_acp.files.path_table import PathTable

FOLDERS = ("", "a/", "a/b/", "a b/", "é/", "\udcff/")
NAMES = [f"{start}{number}" for start in ("", ".", "Z", "\n", "\udcfe") for number in range(40)]


@pytest.mark.parametrize("seed", range(10))
def test_any_writes_give_what_a_dict_gives(seed, monkeypatch):
    monkeypatch.setattr(path_table, "_MOST_UNPACKED", 50)
    chance, table, plain = random.Random(seed), PathTable(), {}
    for _ in range(8):
        earlier, earlier_plain = table.copy(), dict(plain)
        for _ in range(chance.choice((1, 30, 600))):
            path = chance.choice(FOLDERS) + chance.choice(NAMES)
            if chance.random() < 0.3:
                assert table.pop(path, None) == plain.pop(path, None)
            else:
                table[path] = plain[path] = chance.choice((0, "", (), (1, 2**70), b"x"))
            assert (path in table, table.get(path)) == (path in plain, plain.get(path))

        assert dict(table.items()) == plain and len(table) == len(plain)
        assert dict(earlier.items()) == earlier_plain
        differing = {path for path, _ in plain.items() ^ earlier_plain.items()}
        assert sorted(table.differing(earlier)) == sorted(differing)
        assert table == PathTable(plain) == PathTable.loads(table.dumps(), like=earlier)
