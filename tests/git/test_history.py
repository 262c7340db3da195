"""What an agent's git can read of the user's history, and what that costs to keep up to date."""

import json
import os
import shutil
import subprocess
import threading
import time

import pytest

from hermes_sandboxed_acp.config.workspace import WorkspaceSettings
from hermes_sandboxed_acp.files.git import history, history_store, launcher, reading, repositories
from hermes_sandboxed_acp.files.git.history_source import HistoryUnavailable
from hermes_sandboxed_acp.files.scan.scanner import WorkspaceScanner

KEY = "-----BEGIN PRIVATE KEY-----\n"


class Agent:
    """One private directory's objects, with git on them and no container."""

    def __init__(self, host, folder, **patterns):
        self.host, self.folder, self.told = host, folder, []
        settings = WorkspaceSettings(**patterns)
        self.scanner = WorkspaceScanner(settings, host.folder)
        self.scanner.scan()
        self.repository = repositories.locate(host.folder, ".git")
        self.history = history.History(
            self.scanner, self.repository, "", folder / "history", self.told.append
        )
        self.inside = host.through(folder / "git")

    def update(self, **options):
        self.scanner.scan()
        state = reading.read_host(self.host.folder, self.repository)
        self.changed = self.history.update(state, **options)
        own = self.folder / "git"
        shutil.rmtree(own, ignore_errors=True)
        (own / "objects/info").mkdir(parents=True)
        (own / "objects/info/alternates").write_text("../../history\n")
        for name, value in (state.refs | self.history.replace_refs()).items():
            (own / name).parent.mkdir(parents=True, exist_ok=True)
            (own / name).write_text(f"{value}\n")
        (own / "refs").mkdir(exist_ok=True)
        for source in (self.repository.own / "index", *self.repository.common.glob("[cs]*[gw]")):
            if source.is_file():  # the index, `config` and `shallow`
                shutil.copy2(source, own)
        return self

    def readable(self):
        """The content of every object, each unpacked from the files themselves."""
        command = ["git", "--no-replace-objects", "cat-file", "--batch-all-objects", "--batch"]
        env = os.environ | self.inside.env
        done = subprocess.run(command, env=env, capture_output=True, check=True)
        return done.stdout.decode(errors="replace")

    def packs(self):
        return {name for name in self.history.files() if name.endswith(".pack")}


@pytest.fixture
def agent(rig):
    def start(host, name="one", **patterns):
        return Agent(host, rig.folder / "slots" / name, **patterns).update()

    return start


@pytest.fixture
def gits(monkeypatch):
    """The arguments of each git that is started, in order."""
    started, real = [], launcher.IsolatedGit.stream

    def stream(self, *args, **options):
        started.append(args)
        return real(self, *args, **options)

    monkeypatch.setattr(launcher.IsolatedGit, "stream", stream)
    return started


def many_commits(host, count, start=0):
    stream = "".join(
        f"commit refs/heads/main\ncommitter A <a@example.test> {2_000_000_000 + n} +0000\ndata 0\n"
        + ("from refs/heads/main^0\n" if n == start else "")
        + f"M 100644 inline counter\ndata <<E\nnumber {n}\nE\n"
        for n in range(start, start + count)
    )
    host.git("fast-import", "--quiet", given=stream)
    host.git("reset", "-q", "--hard")


def test_no_blob_that_was_ever_at_a_hidden_path_can_be_read(host, agent):
    filler = "".join(f"line {n}\n" for n in range(200))
    host.commit({"old/.env": "SECRET deleted\n", "old/.aws/deep/x": "SECRET in a folder\n"})
    host.commit({"old/.env": None, "old/.aws/deep/x": None, "a\nb/.ENV": "SECRET odd name\n"})
    host.commit({"a.pem": f"{KEY}SECRET key\n", ".npmrc": "_authToken=SECRET-token\n"})
    host.commit({"a.pem": "a certificate\n", ".npmrc": "fund=false\n"})
    host.commit({"big.env": f"{filler}SECRET base\n", "big.txt": filler})
    host.commit({"plain/credentials": "SECRET same tree\n"})
    host.sh("""
        git mv plain .ssh; git commit -qm 'One tree, two names'
        git switch -qc side HEAD~; git commit -qm Side --allow-empty; git switch -q main
        git merge -q --no-commit side; echo SECRET merge > merge.env; git add .; git commit -qm M
        git rm -q merge.env; git commit -qm Gone
        git switch -q --detach; echo SECRET remote > r.env; git add .; git commit -qm Remote
        git update-ref refs/remotes/origin/x HEAD; git switch -q main
        echo SECRET untracked stash > u.env; git stash -qu
        echo SECRET stash >> big.env; git stash -q
        echo SECRET tree > t.env; git add t.env; git tag tree $(git write-tree); git rm -qf t.env
        git tag -am Note v1; git gc -q --aggressive
        echo SECRET unreachable | git hash-object -w --stdin
        echo SECRET staged > staged.env; echo a staged file > staged.txt; git add .
    """)
    on_host = host.git("cat-file", "--batch-all-objects", "--batch-check").count(" blob ")

    run = agent(host)

    readable = run.readable()
    assert "SECRET" not in readable
    assert len(run.history.omitted) == 13 < on_host
    for visible in ("a certificate", "fund=false", "a staged file", "line 199", "Note"):
        assert visible in readable
    assert run.inside.git("log", "--format=%H", "main") == host.git("log", "--format=%H", "main")
    assert run.inside.git("show", "HEAD:big.env") == ""
    assert "print(1)" in run.inside.sh("git log -p --all; git blame big.txt; git gc -q")
    assert {"old/.env", "old/.aws", ".ssh", "merge.env"} <= set(run.history.hidden_paths)
    assert not {"a.pem", ".npmrc", "big.txt"} & set(run.history.hidden_paths)
    # The control: what the user reveals is there.
    assert "SECRET deleted" in agent(host, "two", reveal=("old/",)).readable()


@pytest.mark.parametrize("mode", ["direct", "review"])
def test_in_a_container_git_has_the_hosts_ids_and_settings_but_no_secret(rig, host, mode):
    host.commit({"old.env": "SECRET old\n", ".env": "SECRET new\n"})
    host.git("config", "filter.crypt.clean", "tr a-z n-za-m")
    tip = host.commit({"old.env": None, ".gitattributes": "*.sec filter=crypt", "a.sec": "plain"})
    host.sh("mkdir -p ~/.config/git; echo '*.scratch' > ~/.config/git/ignore; touch notes.scratch")
    script = """set -e
        git rev-parse HEAD; touch a.sec; git status --porcelain; git clean -fd; ls *.scratch
        git gc -q; git init -q /tmp/new; git -C /tmp/new config user.name
        { git log -p --text; git --no-replace-objects cat-file --batch-all-objects --batch; } |
            grep -ao 'SECRET .*' | sort -u
    """
    done = rig.exec(script, "--mode", mode)
    assert done.stdout.splitlines() == [tip, "notes.scratch", "Ada"], done.stderr
    rig.configure(workspace={"reveal": ["old.env"]})
    assert rig.exec(script, "--mode", mode).stdout.splitlines()[3:] == ["SECRET old"]


def test_a_visible_file_with_a_secrets_content_is_not_modified(host, agent):
    host.commit({"defaults": "KEY=twin\n", ".env": "KEY=twin\n", "b.env": "", "empty": ""})
    run = agent(host)
    assert run.inside.git("show", "HEAD:defaults") == "KEY=twin"
    assert not run.history.omitted

    host.write({"defaults": "KEY=edited\n"})
    host.commit({"other": "x"})
    assert "-KEY=twin" in run.update().inside.git("diff")
    host.commit({"defaults": "KEY=edited\n"})
    assert "twin" not in run.update(keep=True).readable()


def test_an_example_that_was_copied_to_env_is_whole_on_every_local_branch(host, agent):
    host.commit({".env.example": "KEY=twin\n", ".env": "KEY=twin\n"})
    host.git("branch", "side")
    host.commit({".env.example": "KEY=edited\n"})
    assert agent(host).inside.git("show", "side:.env.example") == "KEY=twin"
    host.git("branch", "-D", "side")
    assert "twin" not in agent(host).readable()


def test_staging_a_secrets_id_under_a_visible_name_does_not_reveal_it(host, agent):
    host.commit({".env": "SECRET\n", "notes": "harmless\n"})
    host.sh("git update-index --cacheinfo 100644,$(git rev-parse HEAD:.env),notes")
    assert "SECRET" not in agent(host).readable()


def test_what_becomes_hidden_leaves_and_other_runs_keep_working(host, agent):
    host.commit({"settings": "moved later\n", "notes": "by pattern\n", "live.txt": "linked\n"})
    lax, strict = agent(host), agent(host, "strict", hide=("/notes",))
    assert "by pattern" in lax.readable()
    assert "by pattern" not in strict.readable()
    assert not Agent(host, lax.folder, hide=("/notes",)).history.is_current()

    host.sh("git mv settings .env; git commit -qm Move")
    assert "moved later" in lax.readable()
    assert "moved later" not in lax.update(keep=True).readable()

    (host.folder / "prod.env").symlink_to("live.txt")
    lax.scanner.scan()
    assert not lax.history.is_current()
    assert "linked" not in lax.update(keep=True).readable()

    assert history_store.prune(everything=True) == 3
    host.sh("git reflog expire --expire=now --all; git gc -q --prune=now")
    assert "print(1)" in strict.inside.git("log", "-p")


def test_what_no_ref_reaches_stays_only_for_work_that_may_build_on_it(host, agent):
    host.commit({"a": "a slip\n"})
    live = agent(host)
    host.sh("echo mended > a; git commit -qa --amend -m Mended")
    assert "a slip" not in agent(host, "new").readable()
    assert "a slip" in live.update(keep=True).readable()
    host.commit({"b": "b"})
    assert "a slip" in live.update(keep=True).readable()
    assert "a slip" not in live.update().readable()

    host.sh("git reset -q --soft HEAD~")
    live.update().inside.git("gc", "-q")


def test_an_update_works_only_on_what_is_new(host, agent, gits):
    many_commits(host, 1100)
    host.sh("git tag -am Old old HEAD~1000; echo x > .npmrc")
    run = agent(host)
    first = run.packs()

    host.write({".npmrc": "_authToken=abcdef\n"})
    gits.clear()
    assert not Agent(host, run.folder).update().changed
    assert gits == []

    host.sh("git commit -q --amend -m Reworded")
    assert len(first & run.update().packs()) == len(first) - 1
    added = run.folder / "history" / (run.packs() - first).pop()
    assert added.stat().st_size < 10_000


def test_small_packs_are_joined(host, agent, monkeypatch):
    monkeypatch.setattr(history_store, "_MAX_SMALL_LAYERS", 2)
    run = agent(host)
    for number in range(5):
        many_commits(host, 1, number)
        run.update(keep=True)
    assert len(run.packs()) <= 3
    assert run.inside.git("log", "-p") == host.git("log", "-p")


def test_a_long_build_says_so_and_keeps_its_progress(rig, host, gits, monkeypatch):
    many_commits(host, 29)
    monkeypatch.setattr(history_store, "_FULL_LAYER", 10)
    monkeypatch.setattr(history, "_QUIET_SECONDS", 0)
    first = Agent(host, rig.folder / "slot")
    told, push = threading.Event(), history_store.Store._push
    first.history._tell = lambda message: "Preparing" in message and told.set()

    def push_and_stop(*args):
        push(*args)
        assert told.wait(10)
        first.history.stop()

    with monkeypatch.context() as patch, pytest.raises(HistoryUnavailable, match="stopped"):
        patch.setattr(history_store.Store, "_push", push_and_stop)
        first.update()
    assert not first.history.is_current()

    gits.clear()
    second = Agent(host, rig.folder / "slot").update()
    assert sum(args[0] == "diff-tree" for args in gits) == 2
    assert second.inside.git("log", "-p") == host.git("log", "-p")


@pytest.mark.parametrize("option", ["--depth=1", "--filter=blob:none", "--filter=tree:0"])
def test_shallow_and_partial_clones(rig, host, checkout, agent, option):
    host.commit({".env": "SECRET old\n", "a": "older\n"})
    host.commit({".env": "SECRET new\n", "a": "newer\n"})
    host.git("config", "uploadpack.allowFilter", "true")
    host.git("clone", "-q", option, f"file://{host.folder}", rig.folder / "clone")
    clone = checkout(rig.folder / "clone")
    run = agent(clone)
    assert run.inside.git("show", "HEAD:a") == "newer"
    run.inside.git("gc", "-q")

    clone.sh("git fetch -q --deepen=1; git switch -q --detach HEAD~")
    assert run.update().inside.git("show", "HEAD:a") == "older"
    assert "SECRET" not in run.readable()


def test_sha256_and_an_unborn_branch(rig, checkout, agent):
    host = checkout(rig.workspace)
    host.git("init", "-q", "--object-format=sha256")
    assert agent(host).packs() == set()
    host.sh("echo SECRET > .env; echo staged > a; git add .")
    assert agent(host).inside.git("show", ":a") == "staged"
    host.git("commit", "-qm", "First")
    run = agent(host)
    assert run.inside.git("show", "HEAD:.env", "HEAD:a") == "staged"
    assert "SECRET" not in run.readable()


def test_linked_worktrees_share_one_store(rig, host, checkout, agent):
    host.git("worktree", "add", "-q", rig.folder / "linked")
    main, linked = agent(host), agent(checkout(rig.folder / "linked"), "two")
    (pack,) = main.packs()
    assert (main.history.folder / pack).samefile(linked.history.folder / pack)


@pytest.mark.parametrize(
    "plant",
    [
        "echo $OTHER > .git/objects/info/alternates",
        "rm -r .git/objects; ln -s $OTHER .git/objects",
        "ln -s $OTHER/pack/* .git/objects/pack/",
    ],
)
def test_objects_elsewhere_are_read_only_if_the_user_vouches(rig, checkout, agent, plant):
    other = checkout(rig.folder / "other", {"plan": "another project\n"})
    other.git("gc", "-q")
    planted = checkout(rig.workspace)
    planted.sh(f"""
        OTHER={other.folder}/.git/objects; git init -q; {plant}
        echo {other.git("rev-parse", "HEAD")} > .git/refs/heads/main
    """)
    with pytest.raises(HistoryUnavailable, match=r"--reveal \.git/objects "):
        agent(planted)
    assert "another project" in agent(planted, reveal=(".git/objects",)).readable()


def test_a_planted_git_file_does_not_get_round_the_rules(rig, host, checkout):
    host.commit({"notes": "SECRET\n"})
    checkout(host.folder / ".secrets", {"token": "SECRET\n"})
    host.write({"a/.git": "gitdir: ../.git", "b/.git": "gitdir: ../.secrets/.git"})
    scanner = WorkspaceScanner(WorkspaceSettings(hide=("/notes",)), host.folder)
    scanner.scan()

    def omitted(prefix, directory):
        repository = repositories.Repository(host.folder / directory, host.folder / directory)
        planted = history.History(scanner, repository, prefix, rig.folder / "slot/history", print)
        planted.update(reading.read_host(host.folder, repository))
        return planted.omitted

    assert omitted("a/", ".git") == {host.git("rev-parse", "HEAD:notes")}
    with pytest.raises(HistoryUnavailable, match="hidden folder"):
        omitted("b/", ".secrets/.git")


def test_a_damaged_repository_fails_in_one_line(host, agent):
    blob = host.git("rev-parse", "HEAD:README.md")
    (host.folder / ".git/objects" / blob[:2] / blob[2:]).unlink()
    with pytest.raises(HistoryUnavailable, match=blob) as raised:
        agent(host)
    assert "\n" not in raised.value.message


def test_a_full_disk_fails_in_one_line_and_the_next_run_recovers(rig, host, agent):
    (host.folder / "noise").write_bytes(os.urandom(600_000))
    host.sh("git add .; git commit -qm Noise")
    rig.state.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=400k", "tmpfs", rig.state], check=True)
    try:
        with pytest.raises(HistoryUnavailable, match="is full"):
            agent(host)
        subprocess.run(["mount", "-o", "remount,size=4m", rig.state], check=True)
        assert agent(host).inside.git("cat-file", "-s", "HEAD:noise") == "600000"
    finally:
        subprocess.run(["umount", "-l", rig.state], check=True)


def test_the_files_are_readable_by_another_user_whatever_the_umask(host, agent):
    host.commit({".env": "SECRET\n"})
    before = os.umask(0o077)
    try:
        folder = agent(host).history.folder
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in (folder, *folder.rglob("*"))} == {0o755, 0o444}


def test_stores_are_bounded_by_number_and_age(rig, host, checkout, agent):
    for number in range(history_store.MAX_STORES_OF_A_REPOSITORY + 1):
        agent(host, hide=(f"/{number}",))
    stores = list((rig.state / "history").iterdir())
    assert len(stores) == history_store.MAX_STORES_OF_A_REPOSITORY

    agent(checkout(rig.folder / "gone", {"a": "a"}), "two")
    shutil.rmtree(rig.folder / "gone")
    os.utime(stores[0], (time.time() - (history_store.MAX_UNUSED_DAYS + 1) * 86400,) * 2)
    assert history_store.prune() == 2
    assert set((rig.state / "history").iterdir()) == set(stores[1:])


def test_version_1_of_the_store_is_read_and_a_damaged_one_is_rebuilt(rig, host, agent):
    (pack,) = agent(host).packs()
    (record,) = (rig.state / "history").glob("*/store.json")
    blob = host.git("rev-parse", "HEAD:README.md")
    version_1 = {
        "format": 1,
        "repository": f"{host.folder}/.git",
        "shallow": "",
        "layers": [[pack[5:-5], 1, [host.git("rev-parse", "HEAD")]]],
        "blobs": [],
        "paths": [],
    }
    assert json.loads(record.read_text()) == version_1
    record.write_text(json.dumps(version_1 | {"paths": ["gone.env"]}))
    assert agent(host, "two").history.hidden_paths == ["gone.env"]
    (record.parent / "objects" / pack).unlink()
    assert agent(host, "three").inside.git("cat-file", "-p", blob) == "Read me"
