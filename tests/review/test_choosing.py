"""`reviews`, and `apply` with `--3way`, with paths, and twice at once."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support.rig import eventually
from support.trees import tree_of

from hermes_sandboxed_acp.files.changes import review_store

LINES = "".join(f"line {number}\n" for number in range(20))


def text(rig, path):
    return (rig.workspace / path).read_text()


def test_3way_keeps_both_sides(rig, host, reviewed):
    host.commit(dict.fromkeys(("apart", "same", "mode"), LINES) | {"old": "moved\n"})
    run = reviewed("echo agent | tee -a apart same mode both-new; mv old new")
    reviewed("echo later > another-review")
    host.write({"apart": f"mine\n{LINES}", "same": f"{LINES}mine\n", "both-new": "mine\n"})
    host.write({"old": "moved\nmine\n"})
    (rig.workspace / "mode").chmod(0o755)
    assert f"`acp-sandbox apply {run} --3way`" in rig.cli("apply", run).stderr

    done = rig.cli("apply", run, "--3way")
    marked = "<<<<<<< yours\nmine\n=======\nagent\n>>>>>>> agent\n"
    assert done.returncode == 1 and "  same: you both changed" in done.stderr
    assert (text(rig, "same"), text(rig, "both-new")) == (LINES + marked, marked)
    assert text(rig, "apart") == f"mine\n{LINES}agent\n"
    assert text(rig, "mode") == f"{LINES}agent\n" and os.access(rig.workspace / "mode", os.X_OK)
    assert text(rig, "new") == "moved\nmine\n" and not (rig.workspace / "old").exists()
    assert [review.name for review in review_store.pending()] == ["run-2"]


def test_3way_refuses_what_markers_cannot_show(rig, host, reviewed):
    host.commit({"binary": "\0a", "theirs-gone": "a\n", "mine-gone": "b\n"})
    reviewed("echo b >> binary; rm theirs-gone; echo c >> mine-gone; touch harmless")
    host.write({"binary": "\0c", "theirs-gone": "mine\n", "mine-gone": None})
    before, refused = tree_of(rig.workspace), rig.cli("apply", "--3way")
    assert all(f"  {name}: " in refused.stderr for name in ("binary", "theirs-gone", "mine-gone"))
    assert refused.returncode == 1 and tree_of(rig.workspace) == before


def test_3way_judges_the_merged_result(rig, host, reviewed):
    """The agent's key is harmless where it put it, and the user renames what is around it."""
    keys = "".join(f'"k{number}": "",\n' for number in range(9))
    host.commit({"package.json": f'{{"notes": {{\n{keys}"z": ""}}}}\n'})
    reviewed("""sed -i 's/"z": ""/"postinstall": "x"/' package.json""")
    host.sh("sed -i s/notes/scripts/ package.json")
    assert "package install script" in rig.cli("apply", "--3way").stderr
    assert "postinstall" not in text(rig, "package.json")


def test_3way_takes_a_patchs_original_only_from_that_files_history(rig, host, reviewed):
    host.commit({"a": LINES, ".env": "TOKEN=hidden\n"})
    reviewed("echo agent >> a")
    patch = rig.cli("diff").stdout
    host.commit({"a": f"mine\n{LINES}"})
    assert rig.cli("apply", "--patch", "-", "--3way", input=patch).returncode == 0
    assert text(rig, "a") == f"mine\n{LINES}agent\n"

    hidden = host.git("rev-parse", "HEAD:.env")
    hunk = "--- a/a\n+++ b/a\n@@ -1,0 +2 @@\n+x\n"
    hostile = f"diff --git a/a b/a\nindex {hidden}..1234567 100644\n{hunk}"
    assert rig.cli("apply", "--patch", "-", "--3way", input=hostile).returncode == 1
    assert "hidden" not in text(rig, "a")


def test_paths(rig, host, reviewed):
    host.commit({"moved": "only copy\n", "edited": LINES})
    run = reviewed(
        "mkdir -p a/b to; echo 1 > a/b/one; echo 2 > a/two; echo 3 > ab\n"
        "mv moved edited to; echo more >> to/edited"
    )
    patch, before = rig.cli("diff", "--", "a").stdout, tree_of(rig.workspace)
    for paths in (["a", "typo"], ["../elsewhere"], []):
        assert rig.cli("apply", "--", *paths).returncode == 2, paths
    half = rig.cli("apply", "--", "moved", "edited").stderr
    assert "moved: it was moved to to/moved" in half and "edited: it was moved to" in half
    assert f"`acp-sandbox apply {run} --allow-loss -- moved edited`" in half
    assert tree_of(rig.workspace) == before

    assert rig.cli("apply", "--patch", "-", "--", "a/two", input=patch).returncode == 0
    assert host.git("ls-files", "--others") == "a/two"
    assert rig.cli("apply", run, "--", "a/").returncode == 0
    assert host.git("ls-files", "--others").split() == ["a/b/one", "a/two"]
    (left,) = review_store.pending()
    assert set(left.edits) == {"ab", "moved", "edited", "to", "to/moved", "to/edited"}


@pytest.mark.parametrize("rival", ["apply", "discard"])
def test_only_one_of_two_commands_succeeds(rig, host, reviewed, rival):
    run = reviewed("echo new > new")
    with review_store.locked(rig.workspace):
        both = [rig.start(command, run) for command in ("apply", rival)]

        def waiting():
            rows = [row.split() for row in Path("/proc/locks").read_text().splitlines()]
            return {row[5] for row in rows if row[1] == "->"}

        eventually(lambda: waiting() >= {str(process.pid) for process in both})
    statuses = [process.wait(60) for process in both]
    assert sorted(statuses) == [0, 2]
    assert (rig.workspace / "new").exists() == (rival == "apply" or statuses[0] == 0)


def test_reviews_lists_what_can_be_read(rig, host, reviewed):
    first = reviewed("touch a b", {})
    second = reviewed("git commit -q --allow-empty -m x", {"task\x1b[2J": "editor settings"})
    folder = review_store.pending()[0].folder
    (shutil.copytree(folder, folder.with_name("torn")) / "review.json").write_text("{")

    table = rig.cli("reviews", cwd=rig.workspace / "src")
    _, newest, flags, oldest = table.stdout.splitlines()
    assert newest.startswith(second) and "flagged: task" in flags and "\x1b" not in flags
    assert oldest.split()[2:] == ["2", "0", "0", "0", str(rig.workspace)]
    assert "torn is damaged" in table.stderr

    assert not rig.cli("reviews", cwd=rig.home).stdout
    listed = json.loads(rig.cli("reviews", "--all", "--json", cwd=rig.home).stdout)
    assert [review["run_id"] for review in listed["reviews"]] == [second, first]
    assert "damaged" in rig.cli("apply").stderr, "it may be the latest"
    assert rig.cli("apply", first).returncode == 0


def test_apply_sums_up_a_long_list_and_names_the_deletion(rig, reviewed):
    rig.write({"z-gone": "x"})
    reviewed("rm z-gone; for n in $(seq 1500); do echo $n > $n; done")

    done = rig.cli("apply")

    lines = (done.stdout + done.stderr).splitlines()
    assert len(lines) < 50 and "  deleted  z-gone" in lines
    assert "  and 1,461 more (in all: 1,500 created, 1 deleted)" in lines
    assert len(list(rig.workspace.glob("[0-9]*"))) == 1500
    assert not list(rig.state.glob("reviews/*/*"))
    assert eventually(lambda: not list(rig.state.glob("trash/*")))
