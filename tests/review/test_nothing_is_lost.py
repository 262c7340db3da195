"""When any of a turn's new content is refused, no deletion or overwrite takes a last copy."""

import io
import json
import os
import random
import signal
import subprocess
import sys
import tarfile

import pytest
from support.rig import IMAGE, SUPPORT, eventually
from support.trees import git, tree_of

from hermes_sandboxed_acp.cli import apply
from hermes_sandboxed_acp.files.changes import patch_reader
from hermes_sandboxed_acp.files.changes.edits import FOLDER, Edit, digest_of, file_entry
from hermes_sandboxed_acp.files.changes.last_copy import held_back
from hermes_sandboxed_acp.files.changes.refusal import Refusal
from hermes_sandboxed_acp.files.changes.review_store import Review, pending
from hermes_sandboxed_acp.files.git import launcher

KEY = "plain-words-0123456789abcdef"
MODES = pytest.mark.parametrize("mode", ["direct", "review"])
PARTS = {f"part{n}": f"{n}" * 1500 for n in range(3)}


def files_of(folder):
    return {path: entry[1] for path, entry in tree_of(folder, folders=False).items()}


def refused_files(rig):
    archive = rig.cli("diff", "--refused", text=False)
    assert archive.returncode == 0, archive.stderr
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def deep(levels, then="pass"):
    descend = f"[(os.mkdir('d'), os.chdir('d')) for _ in range({levels})]"
    return f'python3 -c "import os; {descend}; {then}"'


# Each takes the content of `data` to where it cannot come back from.
DEAD_ENDS = {
    "too many paths": "mkdir new; split -b 1 data new/; rm data",
    "too many bytes": "mkdir new; for n in 1 2 3; do cat data pad > new/$n; done; rm data",
    "too large": "cat data pad pad > new; rm data",
    "credential": f"echo {KEY} | cat data - > new; rm data",
    "hidden": "mv data .env",
    "protected": "mv data .vscode/tasks.json",
    "a nested .git": "mkdir -p sub/.git; mv data sub/.git",
    "a .git file": "mkdir sub; mv data sub/.git",
    "the top .git": "mkdir .git; mv data .git",
    "dependency folder": "mkdir node_modules; mv data node_modules",
    "copied to a cache": "mkdir __pycache__; cp data __pycache__; rm data",
    "private folder": "mkdir -p target/x; mv data target/x",
    "virtual environment": "mkdir -p env/bin; touch env/pyvenv.cfg; mv data env",
    "too deep": deep(70, "os.rename('../' * 70 + 'data', 'data')"),
    "then overwritten": "mv data .env; echo stub > data",
    "then made a folder": "mv data .env; mkdir data; echo x > data/x",
}


def test_each_reason_for_a_refusal_keeps_the_users_copy(rig, talk, small_limits, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", KEY)
    data = "the only copy of this\n"
    rig.write({"data": data, "pad": "p" * 3900, ".env": "KEY=1", ".vscode/tasks.json": "{}"})
    before = files_of(rig.workspace)
    agent = talk("direct", **{"workspace.private": ["target/"]})

    for name, script in DEAD_ENDS.items():
        agent.turn(f"{script}; echo new > other", fails="changes_refused")

        assert files_of(rig.workspace) == before | {"other": b"new\n"}, name
        assert list(agent.changes) == ["other"] and "held back" in agent.notice, name
        assert f"diff {pending()[0].name}`" in agent.error.remedy
        pending()[0].remove()
        (rig.workspace / "other").unlink()
        agent.shell("rm -rf .git sub node_modules __pycache__ target env")

    agent.turn("rm data")  # The control: with nothing refused, a deletion is carried out.
    assert "data" not in files_of(rig.workspace)


def test_ordinary_work_beside_a_dependency_folder_is_not_held_back(rig, talk):
    rig.write({"edited": "source", "deleted": "licence"})
    agent = talk("direct")
    agent.turn("mkdir node_modules; cp deleted node_modules; sleep 0.1")
    agent.turn("cp edited node_modules; echo other > edited; rm deleted")
    assert files_of(rig.workspace) == {"edited": b"other\n"}


def test_everyday_turns_neither_fail_nor_hold_work_back(rig, talk):
    rig.write({"edited": "0", "a.py": "a", "b.js": "b", ".env": "KEY=1", ".envrc": "true"})
    agent = talk("direct")
    turns = [
        "git init -q; git add a.py; git -c user.name=a -c user.email=b commit -qm first",
        "git init -q sub; echo x > sub/x",
        "git worktree add -q tree",
        "mkdir node_modules; cp b.js node_modules; rm b.js",
        "touch .env",
        "chmod +x .envrc",
        "python3 -m venv --without-pip env; cp a.py env/lib; rm a.py",
    ]
    for number, script in enumerate(turns, 1):
        agent.turn(f"{script}; echo {number} > edited")
        assert (rig.workspace / "edited").read_text() == f"{number}\n" and not pending(), script

    assert set(files_of(rig.workspace)) == {"edited", ".env", ".envrc", "sub/x", "tree/a.py"}
    assert not list(rig.workspace.rglob(".git"))
    assert (rig.workspace / ".env").read_text() == "KEY=1"
    assert "only their files: .git, sub/.git, tree/.git." in "".join(agent.told)
    assert agent.shell("git -C sub status --short") == "?? x\n"
    agent.restart()  # The new environment is mounted from here on.
    assert agent.turn("cat env/lib/a.py") == "a"


def test_a_join_over_the_real_limit_fails_the_run_and_loses_nothing(rig):
    rig.write({"log": "1\n"})
    for number in range(3):
        with open(rig.workspace / f"part{number}", "wb") as file:
            file.write(b"%d" % number)
            file.truncate(22 << 20)
    parts = sorted(path.name for path in rig.workspace.glob("part*"))

    result = rig.turn("cat part* > all && rm part*; echo 2 >> log", "--mode", "review")

    assert result["status"] == 1 and "held back" in result["stderr"]
    assert "part0" not in rig.cli("diff").stdout
    skipping = rig.cli("apply", "--skip-refused")
    assert skipping.returncode == 1 and "part0: deleted" in skipping.stderr
    assert sorted(files_of(rig.workspace)) == ["log", *parts]
    assert (rig.workspace / "log").read_text() == "1\n2\n"
    joined = b"".join((rig.workspace / part).read_bytes() for part in parts)
    assert refused_files(rig) == {"refused/all": joined}
    assert rig.cli("apply", "--allow-loss").returncode == 0
    assert list(files_of(rig.workspace)) == ["log"] and not pending()


@MODES
def test_a_move_costs_nothing_against_the_limits(rig, talk, small_limits, mode):
    data = {f"{n}/file": f"{n:03}" * 300 for n in range(20)} | {"large": "x" * 9000, "empty": ""}
    rig.write({f"data/{path}": content for path, content in data.items()})
    before = tree_of(rig.workspace / "data")
    agent = talk(mode)

    agent.turn("mv data between; echo 1 > new")
    agent.turn("mv between dataset; touch dataset/large; echo 2 >> new")

    if mode == "review":
        assert rig.cli("diff").stdout.count("\nrename to dataset/") == len(data)
        assert rig.cli("apply").returncode == 0
    assert tree_of(rig.workspace / "dataset") == before and not (rig.workspace / "data").exists()
    agent.turn("cp -r dataset copy", fails="changes_refused")  # The control: a copy does cost.


def test_a_move_costs_nothing_in_a_patch_either(rig, talk, monkeypatch):
    limits = {"MAX_EDITS": 12, "MAX_REVIEW_BYTES": 10_000, "MAX_FILE_BYTES": 4000}
    for name, value in limits.items():
        monkeypatch.setattr(patch_reader, name, value)
    data = {f"{n}/file": f"{n:03}" * 300 for n in range(20)} | {
        "large": "x" * 9000,
        "twin": "000" * 300,
    }
    rig.write({f"data/{path}": content for path, content in data.items()})
    before = files_of(rig.workspace / "data")
    patch = rig.folder / "changes.patch"
    arguments = ["--workspace", str(rig.workspace), "--patch", str(patch)]
    talk().turn("mv data dataset; chmod +x dataset/large; echo 1 > new")
    patch.write_bytes(rig.cli("diff", text=False).stdout)

    apply.command.main(arguments, standalone_mode=False)

    assert files_of(rig.workspace / "dataset") == before and not (rig.workspace / "data").exists()
    assert os.access(rig.workspace / "dataset/large", os.X_OK)
    # The control: a copy does cost.
    copy = "diff --git a/{0} b/{1}\nsimilarity index 100%\ncopy from {0}\ncopy to {1}\n"
    for source, count in (("dataset/large", 1), ("dataset/twin", 12), ("new", 13)):
        patch.write_text("".join(copy.format(source, f"c{n}") for n in range(count)))
        with pytest.raises(Refusal, match=r"larger than|at most"):
            apply.command.main(arguments, standalone_mode=False)


@MODES
@pytest.mark.parametrize("between", ["nothing", "a new container", "the agent removes it"])
def test_a_refusal_holds_deletions_back_across_turns(rig, talk, small_limits, mode, between):
    rig.write(PARTS)
    agent = talk(mode)
    agent.turn("cat part* > all; rm part0", fails="changes_refused")
    if between == "a new container":
        agent.restart()

    if between == "the agent removes it":
        agent.turn("rm all")
    else:
        agent.turn("rm part1; : > part2", fails="changes_refused")

    assert rig.cli("apply", "--skip-refused").returncode == 1
    assert files_of(rig.workspace) == {path: text.encode() for path, text in PARTS.items()}


def test_the_agent_can_mend_a_refusal_and_the_user_can_give_it_up(rig, talk, small_limits):
    rig.write({"a": "old\n", **PARTS})
    agent = talk("direct")
    agent.turn("cat part* > all; echo new > a", fails="changes_refused")
    assert (rig.workspace / "a").read_text() == "old\n" and not agent.changes
    agent.turn("rm all")
    assert (rig.workspace / "a").read_text() == "new\n" and list(agent.changes) == ["a"]

    agent.turn(
        f"cat part* > all; rm part*; {deep(3000, 'open(chr(120), chr(119))')}",
        fails="changes_refused",
    )
    assert rig.cli("discard").returncode == 0
    assert agent.turn("ls").split() == ["a", *PARTS] and not pending()


def test_a_path_that_is_too_deep_costs_no_other_work(rig, talk):
    rig.write({"a": "old\n", "gone": "x"})
    talk().turn(f"echo new > a; rm gone; {deep(3000)}")
    assert "nested too deeply" in rig.cli("apply").stderr
    assert rig.cli("apply", "--skip-refused").returncode == 0
    assert files_of(rig.workspace) == {"a": b"new\n"}


@pytest.mark.parametrize("folder", ["build/deep", "old"])
def test_too_many_paths_to_list_cost_no_other_work(rig, talk, monkeypatch, folder):
    monkeypatch.setattr("hermes_sandboxed_acp.files.copy.transfer.MAX_PATHS", 30)
    rig.write({"a": "1\n", "data": "the only copy", "old/kept": "kept"})
    agent = talk("direct")
    agent.turn(
        f"""mkdir -p {folder} src/new; echo x > src/new/file; echo y > top; echo 2 >> a
        for n in $(seq 99); do touch {folder}/$n; done; gzip -c data > {folder}/50; rm data""",
        fails="changes_refused",
    )
    wanted = {"a": b"1\n2\n", "src/new/file": b"x\n", "top": b"y\n", "old/kept": b"kept"}
    assert files_of(rig.workspace).items() >= (wanted | {"data": b"the only copy"}).items()
    assert "old/kept" not in pending()[0].edits


def test_a_patch_of_a_review_that_lacks_content_is_safe_to_apply(rig, talk, small_limits):
    rig.write({"renamed": "r", **PARTS})
    talk().turn("cat part* > all; rm part*; mv renamed moved", fails="changes_refused")
    assert rig.cli("diff", "--allow-loss").stdout.count("deleted file") == len(PARTS)
    git(rig.workspace, "apply", input=rig.cli("diff", text=False).stdout)
    assert sorted(files_of(rig.workspace)) == ["moved", *PARTS]


def test_a_kill_during_collection_leaves_what_was_collected(rig):
    rig.write({"gone": "the only copy"})
    marks = rig.folder / "marks"
    marks.mkdir()
    owner = rig.start(
        *("exec", "--image", IMAGE, "--mode", "review", "--"),
        *("sh", "-c", "echo new > a; echo new > b; mv gone c; cp c d; rm c"),
        program=[sys.executable, SUPPORT / "held.py", "copy-back", marks],
    )
    eventually((marks / "held").exists)  # One file has come back, and two have not.
    owner.send_signal(signal.SIGKILL)
    owner.wait()

    assert "was cut short" in rig.exec("true", "--mode", "review").stderr
    assert "cut short" in rig.cli("apply").stderr
    assert rig.cli("apply", "--skip-refused").returncode == 0
    files = files_of(rig.workspace)
    assert files.pop("gone") == b"the only copy" and len(files) == 1


def test_a_terminals_ctrl_c_does_not_reach_the_hosts_git(tmp_path):
    command = [sys.executable, "-c", "import os; print(os.getpgrp())"]
    with launcher._launch(command, tmp_path, {}, 20) as printed:
        assert int(printed.read()) != os.getpgrp()


def test_direct_mode_applies_a_turn_although_the_state_disk_is_full(rig, talk, spare_homes):
    rig.write({"a": "1\n"})
    rig.state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", rig.state], check=True)
    try:
        talk("direct").turn("echo 2 > a; yes | head -c 3000000 > big")
        assert files_of(rig.workspace) == {"a": b"2\n", "big": b"y\n" * 1_500_000}
        assert spare_homes() and not pending()
    finally:
        subprocess.run(["umount", "--lazy", rig.state], check=True)


def test_a_spare_place_that_others_can_write_to_is_not_used(rig, spare_homes):
    from hermes_sandboxed_acp.files.changes.spare_storage import new_spare_homes

    home = next(new_spare_homes())
    home.chmod(0o777)
    assert home not in spare_homes() and home not in new_spare_homes()
    home.chmod(0o700)
    assert home in spare_homes()


@pytest.mark.parametrize(
    ("sides", "held"),
    [
        ({"a": ("1", None)}, "a"),
        ({"a": ("1", "2")}, "a"),
        ({"a": (None, "1"), "b": ("1", "12"), "c": ("1\n3\n", "1\n2\n3\n")}, ""),
        ({"a": ("1", None), "b": (None, "1")}, ""),
        ({"a": ("1", "2"), "b": ("2", "1")}, ""),
        ({"a": ("1", None), "b": ("2", "1")}, "a b"),
        ({"a": ("1", None), "b": ("1", None), "c": (None, "1")}, "b"),
        ({"d": ("/", "2"), "d/a": ("1", None)}, "d d/a"),
        ({"a": ("1", "/"), "a/b": (None, "2"), "c": ("2", None)}, "a a/b c"),
    ],
)
def test_which_edits_take_a_last_copy(rig, sides, held):
    contents = {}

    def entry(text):
        if text in (None, "/"):
            return text and FOLDER
        contents[digest_of(text.encode())] = text.encode()
        return file_entry(0o644, digest_of(text.encode()), len(text))

    edits = {path: Edit(*map(entry, pair)) for path, pair in sides.items()}
    whole = Review(rig.workspace, "key", edits=edits)
    lacking = Review(rig.workspace, "key", edits=edits, refused={"x": "it is hidden"})
    assert held_back(lacking, contents.get) == set(held.split())
    assert not held_back(whole, contents.get)


# One step of the agent: it picks its files by number, so every step suits whatever is there.
STEP = """
import json, os, random, sys
rng = random.Random(sys.argv[1])

def files():
    return sorted(os.path.join(d, n)[2:] for d, _, names in os.walk(".") for n in names)

def new_name():
    folder = rng.choice(["", "", "", "x/", "x/y/", f"n{rng.randrange(99)}/", ".ssh/"])
    os.makedirs(folder or ".", exist_ok=True)
    return rng.choice(files()) if rng.random() < 0.2 else f"{folder}f{rng.randrange(10**6)}"

for _ in range(5):
    kind = rng.choice(["move", "move folder", "join", "join", "delete", "write"])
    chosen = rng.sample(files(), min(len(files()), rng.randint(2, 4)))
    folders = sorted(name for name in os.listdir() if os.path.isdir(name))
    if kind == "move":
        os.replace(chosen[0], new_name())
    elif kind == "move folder" and folders:
        os.rename(rng.choice(folders), f"m{rng.randrange(10**6)}")
    elif kind == "join":
        joined, target = "".join(open(name).read() for name in chosen), new_name()
        for name in chosen:
            open(name, "w").close() if rng.random() < 0.3 else os.remove(name)
        with open(target, "w") as file:
            file.write(joined)
    elif kind == "delete":
        os.remove(chosen[0])
    else:
        with open(new_name(), "w") as file:
            file.write(f"agent {rng.random()}".ljust(rng.choice([50, 2000, 5000]), ".") + "\\n")
print(json.dumps([line for name in files() for line in open(name)]))
"""


@MODES
@pytest.mark.parametrize("seed", range(3))
def test_every_byte_that_the_agent_kept_is_on_the_host_or_recoverable(
    rig, talk, small_limits, mode, seed
):
    """Each file starts as one line that no other has, so a line stands for its bytes."""
    rng = random.Random(seed)
    originals = {
        f"{rng.choice(['', 'data/', 'data/deep/'])}u{n}": f"user {n}".ljust(size, ".") + "\n"
        for n, size in enumerate(rng.choices([20, 900, 2500, 6000], k=60))
    }
    rig.write({**originals, ".ssh/id": "hidden"})
    agent, refusals = talk(mode), 0

    def lines_of(contents):
        return {line for content in contents for line in content.decode().splitlines(True)}

    for turn in range(5):
        kept = set(json.loads(agent.attempt(f"python3 - {seed}.{turn} <<'END'{STEP}END")))
        refusals += bool(agent.error)
        stored = [
            review.read(entry.digest)
            for review in pending()
            for entry in (*review.rescued.values(), *(e.after for e in review.edits.values()))
            if entry and entry.digest
        ]
        assert kept <= lines_of([*files_of(rig.workspace).values(), *stored]), turn
        if mode == "review" and (turn == 4 or rng.random() < 0.3):
            applied = rig.cli("apply", "--skip-refused")
            assert applied.returncode == 0 or "held back" in applied.stderr, applied.stderr
        # The user's own bytes are not merely recoverable: they never leave the folder.
        assert kept & set(originals.values()) <= lines_of(files_of(rig.workspace).values()), turn
        if rng.random() < 0.2:
            agent.restart()
    assert refusals, "the limits were never reached"
