"""A review that an earlier release stored is still shown and applied."""

import json
import shutil
from pathlib import Path

import pytest
from support.trees import tree_of

from hermes_sandboxed_acp.files.changes.review_store import pending
from hermes_sandboxed_acp.state import folder_key


def place(rig, fixture):
    folder = rig.state / "reviews" / folder_key(rig.workspace) / "0123456789abcdef"
    index = shutil.copytree(Path(__file__).parent / fixture, folder) / "review.json"
    index.write_text(index.read_text().replace("/home/user/project", str(rig.workspace)))
    return index


@pytest.fixture
def stored(rig):
    rig.write({"edited.txt": "one\n", "removed.txt": "gone\n"})
    return place(rig, "format-1")


def test_format_2(rig, checkout):
    host = checkout(rig.workspace)
    host.env = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "@0 +0000")
    host.git("init", "-q")
    host.commit({"edited.txt": "one\n", ".gitignore": "dist/\n"}, "First")
    place(rig, "format-2")
    assert rig.cli("apply", "--allow-executable", "--ignored").returncode == 0
    assert (host.subjects("fix"), host.status()) == (["Third", "Second", "First"], [])
    assert host.git("stash", "list") and (rig.workspace / "dist/app").exists()


def test_only_a_review_that_needs_it_gets_format_2(host, reviewed):
    reviewed("touch file")
    reviewed("git tag v1")
    indexes = [json.loads((review.folder / "review.json").read_text()) for review in pending()]
    assert [index["format"] for index in indexes] == [1, 2]


def test_format_1(rig, stored):
    assert " one\n+two\n" in rig.cli("diff").stdout
    assert "sparse: it is larger" in rig.cli("apply").stderr

    skipping = rig.cli("apply", "--skip-refused", "--allow-executable")
    assert skipping.returncode == 1 and "removed.txt: deleted" in skipping.stderr
    assert (rig.workspace / "removed.txt").exists() and (rig.workspace / "bin/tool").exists()

    assert rig.cli("apply", "--allow-loss").returncode == 0
    assert tree_of(rig.workspace) == {
        ".envrc": ("0o644", b"true\n"),
        "bin": "folder",
        "bin/tool": ("0o755", b"\0\xff"),
        "edited.txt": ("0o644", b"one\ntwo\n"),
        "link": ("link", "edited.txt"),
    }


def test_a_later_format_and_an_altered_content_are_named(rig, stored):
    review, before = json.loads(stored.read_text()), tree_of(rig.workspace)
    (stored.parent / review["edits"]["edited.txt"]["after"]["digest"]).write_text("altered")
    assert "damaged" in rig.cli("apply", "--skip-refused", "--allow-executable").stderr
    stored.write_text(json.dumps(review | {"format": 3}))
    assert "has format 3" in rig.cli("apply").stderr
    assert tree_of(rig.workspace) == before
