"""What of an agent's git work comes back. The agent is the host's git on a private directory."""

import os
import shutil
import zlib

import pytest

from hermes_sandboxed_acp.config.workspace import WorkspaceSettings
from hermes_sandboxed_acp.files.git import intake_commits, intake_objects
from hermes_sandboxed_acp.files.git.host_update import update_host
from hermes_sandboxed_acp.files.git.intake import Source, take_in
from hermes_sandboxed_acp.files.git.reading import read_host, read_private, signature
from hermes_sandboxed_acp.files.git.repositories import Repository
from hermes_sandboxed_acp.files.scan.scanner import WorkspaceScanner
from hermes_sandboxed_acp.policy.secrets.redaction import Redactor

KEY = "the-run's-own-key-0123456789"


class Turn:
    """A private directory that has the host's present state. `agent` runs git in it."""

    def __init__(self, host, *, hidden=(), protected=()):
        self.host, self.state = host, host.folder.parent / "turn"
        shutil.rmtree(self.state, ignore_errors=True)
        self.folder, history = self.state / "git", self.state / "history"
        shutil.copytree(host.folder / ".git/objects", history)
        shutil.copytree(host.folder / ".git", self.folder, ignore=lambda *_: ("objects", "hooks"))
        (self.folder / "objects/info").mkdir(parents=True)
        (self.folder / "objects/info/alternates").write_text(f"{history}\n")
        names = ("config", "objects/info/alternates")
        written = {name: (self.folder / name).read_bytes() for name in names}
        listed = host.git("log", "--all", "--format=", "--raw", "--no-abbrev", "--", *hidden)
        omitted = {row.split()[3] for row in listed.splitlines()} if hidden else ()
        self.source = Source(
            host.repository, "", self.folder, history, omitted, hidden, written, protected
        )
        self.base = read_host(host.folder, host.repository)
        self.agent = host.through(self.folder)

    def take(self):
        scanner = WorkspaceScanner(WorkspaceSettings(), self.host.folder)
        scanner.scan()
        return take_in(scanner, Redactor([KEY]), self.source, self.base, self.state / "pack")

    def end(self):
        taken = self.take()
        packs = [taken.pack] if taken.pack else []
        outcome = update_host(self.host.folder, self.host.repository, taken.update, packs)
        assert outcome.conflicts == {}
        self.host.fsck()
        self.base = self.base.after(taken.update)
        return taken

    def commit_on(self, branch, entries, message="Made by hand"):
        """`entries` are lines for `git mktree`, which join those of HEAD."""
        listed = self.agent.git("ls-tree", "HEAD")
        tree = self.agent.git("mktree", "--missing", given=f"{listed}\n{entries}\n")
        commit = self.agent.git("commit-tree", "-p", "HEAD", "-m", message, tree)
        (self.folder / "refs/heads" / branch).write_text(f"{commit}\n")

    def blob(self, text):
        return self.agent.git("hash-object", "-w", "--stdin", given=text)

    def object_file(self, object_id):
        file = self.folder / "objects" / object_id[:2] / object_id[2:]
        file.parent.mkdir(exist_ok=True)
        file.unlink(missing_ok=True)
        return file


def rules(denials):
    return {denial.target: denial.rule for denial in denials}


def has_object(checkout, object_id):
    return "missing" not in checkout.git("cat-file", "--batch-check", given=object_id)


def test_a_days_work_comes_back_with_no_alarm(host):
    host.sh("git branch old; git branch redone; echo 0 >>README.md; git stash -q")
    turn = Turn(host)
    turn.agent.sh("""
        git config user.name Agent; git config rerere.enabled true; git config core.editor true
        git switch -qc feature; echo 1 >a; git add a; git commit -qm One
        echo 2 >b; ln -s b link; git add .; git commit -qm Two; git tag -am Note v1; git tag plain
        git bisect start HEAD main; git bisect reset
        git branch -D old; git branch -f redone $(git commit-tree -m Anew HEAD^{tree})
        git stash drop; echo 3 >>a; echo u >untracked; git stash -um 'For  later'
        git reset -q --hard; git gc -q
        echo staged >c; git add c; echo more >>c; echo n >new; git add -N new; git rm -q b
    """)
    unreachable = turn.blob("in no commit")
    taken = turn.end()
    assert (taken.refused, taken.ignored, taken.changes) == ([], [], [])
    for command in (
        "status --porcelain -b",
        "log --all --format=%H%d",
        "stash list",
        "diff --cached",
    ):
        assert host.git(*command.split()) == turn.agent.git(*command.split())
    assert not has_object(host, unreachable)
    told = [(change.ref.rpartition("/")[2], change.change) for change in taken.refs]
    assert told == [
        ("HEAD", "switched"),
        ("feature", "created"),
        ("old", "deleted"),
        ("redone", "rewritten"),
        ("plain", "created"),
        ("v1", "created"),
        ("stash", "created"),
        ("stash", "deleted"),
    ]
    assert [commit.subject for commit in taken.refs[1].commits] == ["Two", "One"]
    assert not turn.take().update

    # The history does not have that turn's commits, as in a review.
    turn.agent.git("commit", "-qm", "Three")
    [change] = turn.end().refs
    assert (change.change, change.new_commits) == ("advanced", 1)


@pytest.mark.parametrize("origin", ["https://forge.example/team/app/", "git@forge.example:app", ""])
def test_remotes_and_submodules_raise_an_alarm_only_if_they_are_changed_or_name_a_program(
    host, origin
):
    modules = '[submodule "{0}"]\npath = {0}\nurl = ../{0}.git\nupdate = rebase\n'
    host.commit({".gitmodules": modules.format("a") + modules.format("b")})
    for name in "ab":
        host.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},{name}")
    host.sh(f"git remote add origin {origin}" if origin else "")
    turn = Turn(host)
    turn.agent.sh("""
        git submodule init; git remote add up .; git fetch -q up; git remote set-head up main
        git branch -q --set-upstream-to up/main; git notes add -m Note
    """)
    taken = turn.take()
    assert (taken.refused, taken.ignored) == ([], [])
    assert {"remote.up.url", "refs/remotes/up/main", "refs/notes/commits"} < {*taken.left_inside}

    suspect = {
        "submodule.a.url": "https://elsewhere.example/a.git",
        "submodule.b.update": "!touch ran",
        "remote.up.pushurl": "ext::touch ran",
        "remote.up.uploadpack": "touch ran",
        "gc.recentobjectshook": "touch ran",
        "lfs.customtransfer.x.path": "touch",
    }
    for key, value in suspect.items():
        turn.agent.git("config", key, value)
    assert rules(turn.take().ignored).keys() == {f"git config {key}" for key in suspect}


def test_every_commit_is_judged_and_the_flag_names_its_branch(host):
    host.commit({"package.json": "{}"})
    turn = Turn(host)
    agent = turn.agent
    agent.git("switch", "-qc", "side")
    agent.commit({".vscode/tasks.json": "{}", "package.json": '{"scripts": {"test": "x"}}'})
    agent.commit({".vscode/tasks.json": None})
    agent.sh("""
        git switch -q main; ln -s /etc out; git stash -uq
        echo '{"scripts": {"postinstall": "x"}}' >package.json; git add package.json
    """)
    assert {change.path: change.reason for change in turn.end().changes} == {
        ".vscode/tasks.json": "editor settings, in a commit on branch side",
        "out": "symlink that leaves the workspace, in the stash",
        "package.json": "package install script, staged",
    }


def test_a_repository_that_is_put_together_over_two_turns_is_flagged(host):
    turn = Turn(host)
    turn.agent.git("switch", "-qc", "side")
    turn.agent.commit({"inner/HEAD": "ref: refs/heads/main\n", "inner/config": "[core]\n"})
    turn.agent.git("switch", "-q", "main")
    assert turn.end().changes == []
    turn.agent.git("switch", "-q", "side")
    turn.agent.commit({"inner/objects/x": ""})
    turn.agent.git("switch", "-q", "main")
    assert [change.path for change in turn.end().changes] == ["inner/objects"]


def test_a_credential_is_refused_wherever_it_is_and_can_be_mended(host):
    host.commit({"had-it": f"{KEY}\n"})
    turn = Turn(host)
    turn.agent.env["KEY"] = KEY
    turn.agent.sh("""
        git switch -qc good; echo more >>had-it; git commit -qam Good
        git switch -qc in-the-past; echo "k=$KEY" >k; git add k; git commit -qm Add
        git rm -q k; git commit -qm Remove
        git switch -qc in-a-name good; touch "$KEY"; git add .; git commit -qm Name
        git switch -qc in-a-message good; git commit --allow-empty -qm "$KEY"
        git switch -q good; git tag -am "$KEY" in-a-tag; git branch "$KEY"
        echo "$KEY" >>README.md; git stash -q; echo fine >>README.md; git stash -q
        echo "s=$KEY" >staged; echo fine >fine; git add .
    """)
    taken = turn.end()
    refused = rules(taken.refused)
    assert refused.keys() == {
        *(f"refs/heads/{name}" for name in ("in-the-past", "in-a-name", "in-a-message", KEY)),
        *("refs/tags/in-a-tag", "stash@{1}", "staged staged"),
    }
    assert all(rule.endswith("holds a credential") for rule in refused.values())
    assert host.refs().keys() == {"refs/heads/main", "refs/heads/good", "refs/stash"}
    assert host.status() == ["A  fine", "?? staged"]
    assert not has_object(host, turn.blob(f"k={KEY}\n"))

    turn.agent.git("branch", "-f", "in-the-past", "good")
    turn.end()
    assert "refs/heads/in-the-past" in host.refs()


@pytest.mark.parametrize(
    ("ending", "unfinished"),
    [
        (f'echo "{KEY}" >README.md; git commit -qam Key', ""),
        ("echo side >README.md; git commit -qam Side; git rebase main || true", "rebase"),
    ],
)
def test_head_and_the_index_wait_for_a_refused_commit_or_an_unfinished_rebase(
    host, ending, unfinished
):
    turn = Turn(host)
    turn.agent.commit({"README.md": "main\n"}, "Good")
    turn.agent.sh(f"git switch -qc side HEAD~; {ending}")
    assert turn.end().unfinished == unfinished
    assert host.git("branch", "--show-current") == "main"
    assert (host.subjects(), host.status()) == (["Good", "First"], [" M README.md"])


def test_the_users_own_hidden_and_protected_files_may_be_carried_along(host):
    host.commit({".env": "KEY=1\n", ".vscode/tasks.json": "1", "old.env": "PIN=1\n"})
    host.git("switch", "-qc", "theirs")
    host.commit({".env": "KEY=2\n", ".vscode/tasks.json": "2", "old.env": None})
    host.git("switch", "-q", "main")
    host.write({".vscode/settings.json": "mine"})
    turn = Turn(host, hidden=[".env", "old.env"], protected=[".vscode"])
    turn.agent.sh("""
        git stash -uq; echo 1 >a; git add a; git commit -qm Mine
        git switch -qc picked; git cherry-pick theirs
        git switch -qc rebased theirs; git rebase -q main
        git switch -q main; git merge -q --no-edit theirs; git stash apply -q
    """)
    taken = turn.end()
    assert (taken.refused, taken.changes) == ([], [])
    assert host.refs() == turn.agent.refs()


def test_nothing_names_a_secret_or_changes_a_hidden_path(host):
    host.commit({".env": "KEY=1\n"})
    turn = Turn(host, hidden=[".env", "config/master.key"])
    secret = host.git("rev-parse", "HEAD:.env")
    never_given = host.git("hash-object", "-w", "--stdin", given="dangling\n")
    turn.object_file(never_given).write_bytes(zlib.compress(b"blob 1\0x"))
    turn.commit_on("copied", f"100644 blob {secret}\tnotes.txt")
    turn.commit_on("guessed", f"100644 blob {never_given}\tnotes.txt")
    turn.commit_on("respelled", f"100644 blob {turn.blob('x')}\t.ENV")
    turn.commit_on("in-its-place", f"100644 blob {turn.blob('x')}\tconfig")
    turn.commit_on("good", f"100644 blob {turn.blob('x')}\tnotes.txt")
    turn.agent.sh(f"""
        git tag blob {secret}; git tag -am Note tree HEAD^{{tree}}
        git rm -q --cached .env
        git branch removed $(git commit-tree -p HEAD -m x $(git write-tree))
        git update-index --add --cacheinfo 100644,{secret},a --cacheinfo 100644,{never_given},b
    """)
    refused = {name: rule.rpartition(": ")[2] for name, rule in rules(turn.end().refused).items()}
    assert refused == {
        "refs/heads/copied": "it names the content of a hidden file",
        "refs/heads/guessed": intake_objects.NOT_THERE,
        "refs/heads/respelled": "it is hidden",
        "refs/heads/in-its-place": "it would replace a folder that has a hidden file",
        "refs/heads/removed": "it is hidden",
        "refs/tags/blob": "it does not name a commit",
        "refs/tags/tree": "it does not name a commit",
        "staged .env": "it is hidden",
        "staged a": "it names the content of a hidden file",
        "staged b": intake_objects.NOT_THERE,
    }
    assert (host.refs().keys(), host.status()) == ({"refs/heads/main", "refs/heads/good"}, [])


def test_no_link_or_alternate_leads_to_another_repository(host, checkout, rig):
    other = checkout(rig.folder / "other", {"private": "of another project\n"})
    blob = other.git("rev-parse", "HEAD:private")
    turn = Turn(host)
    turn.commit_on("stolen", f"100644 blob {blob}\tloot")
    real = other.folder / ".git/objects" / blob[:2] / blob[2:]
    turn.object_file(blob).symlink_to(real)
    with (turn.folder / "objects/info/alternates").open("a") as alternates:
        alternates.write(f"{other.folder}/.git/objects\n")
    (turn.folder / "refs/heads/linked").symlink_to(host.folder / ".git/refs/heads/main")
    os.mkfifo(turn.folder / "refs/heads/pipe")
    os.mkfifo(turn.object_file("f" * 40))
    taken = turn.end()
    assert rules(taken.refused).keys() == {f"refs/heads/{n}" for n in ("stolen", "linked", "pipe")}
    assert list(rules(taken.ignored)) == [".git/objects/info/alternates"]

    shutil.copy(real, turn.object_file(blob))  # The control: a real file is taken.
    assert "refs/heads/stolen" in turn.end().update.refs


def test_malformed_and_huge_objects_cost_only_their_own_branch(host, monkeypatch):
    monkeypatch.setattr(intake_commits, "MAX_PATHS", 5000)
    turn = Turn(host)
    agent, small = turn.agent, turn.blob("x")
    turn.commit_on("good", f"100644 blob {small}\ta")
    folder = agent.git("mktree", given=f"100644 blob {small}\tconfig\n")
    turn.commit_on("dotgit", f"040000 tree {folder}\t.GIT")
    url = turn.blob('[submodule "a"]\npath = a\nurl = -upayload\n')
    turn.commit_on("url", f"100644 blob {url}\t.gitmodules")
    turn.object_file("a" * 40).write_bytes(zlib.compress(b"blob 1073741824\0" + bytes(999)))
    turn.commit_on("huge", f"100644 blob {'a' * 40}\tzeros")
    for _ in range(8):
        folder = agent.git(
            "mktree", given="".join(f"040000 tree {folder}\t{n}\n" for n in range(16))
        )
    turn.commit_on("bomb", f"040000 tree {folder}\tbomb")
    literally = ("hash-object", "-w", "--literally", "--stdin", "-t")
    nameless = agent.git(*literally, "commit", given=f"tree {agent.git('write-tree')}\n\nx\n")
    (turn.folder / "refs/heads/nameless").write_text(nameless)
    (turn.folder / "refs/heads/a\x1b[2J").write_text(agent.git("rev-parse", "HEAD"))
    agent.sh("git update-ref refs/heads/--upload-pack=x HEAD; git update-ref refs/heads/HEAD main")
    agent.git("update-index", "--add", "--cacheinfo", f"100644,{'b' * 40},odd")
    turn.object_file("b" * 40).write_bytes(zlib.compress(b"odd 1\0x"))
    refused = {name.rpartition("/")[2]: rule for name, rule in rules(turn.end().refused).items()}
    for name, word in {
        "dotgit": "hasDotgit",
        "url": "gitmodulesUrl",
        "huge": "zeros is larger than 64 MiB",
        "bomb": "at most",
        "nameless": "missingAuthor",
        "a\x1b[2J": "its name",
        "--upload-pack=x": "like an option",
        "HEAD": "like another ref",
        "staged odd": "object",
    }.items():
        assert word in refused.pop(name)
    assert (refused, host.refs().keys()) == ({}, {"refs/heads/main", "refs/heads/good"})


def test_the_agents_index_flags_hide_nothing_on_the_host(host):
    turn = Turn(host)
    turn.agent.sh("""
        echo 1 >README.md; echo 1 >src/app.py; git add .
        git update-index --assume-unchanged README.md; git update-index --skip-worktree src/app.py
        echo 2 >README.md; echo 2 >src/app.py
    """)
    turn.end()
    assert turn.agent.status() == ["M  README.md", "M  src/app.py"]
    assert host.status() == ["MM README.md", "MM src/app.py"]


@pytest.mark.parametrize(
    "wreck",
    [
        "rm -rf $GIT_DIR/*",
        "rm -rf $GIT_DIR/*; git init -q; git add .; git commit -qm Anew",
        "rm -rf $GIT_DIR/refs/*",
        "echo torn >$GIT_DIR/packed-refs",
        "rm -r $GIT_DIR/refs; ln -s $PWD/.git/refs $GIT_DIR/refs",
    ],
)
def test_a_wrecked_directory_deletes_nothing(host, wreck):
    host.git("branch", "other")
    turn = Turn(host)
    turn.agent.sh(wreck)
    taken = turn.take()
    assert taken.wrecked and not taken.update
    assert list(rules(taken.ignored)) == ["the agent's .git"]


@pytest.mark.parametrize("damage", ["rm", "truncate -s 90"])
def test_commits_come_back_without_a_usable_index(host, damage):
    turn = Turn(host)
    turn.agent.commit({"a": "1"}, "Second")
    turn.agent.sh(f"{damage} $GIT_DIR/index")
    assert list(rules(turn.end().ignored)) == ["the agent's index"]
    assert (host.subjects(), host.status()) == (["Second", "First"], [])


def test_the_agent_can_finish_the_users_merge(host):
    host.sh("""
        git switch -qc side; echo side >README.md; git commit -qam Side
        git switch -q main; echo main >README.md; git commit -qam Main; ! git merge side
    """)
    turn = Turn(host)
    turn.agent.sh("echo both >README.md; git add README.md")
    turn.end()
    assert host.status() == ["M  README.md"] and (host.folder / ".git/MERGE_HEAD").exists()
    turn.agent.git("commit", "-qm", "Merged")
    turn.end()
    assert (host.subjects()[0], host.status()) == ("Merged", [])
    assert not (host.folder / ".git/MERGE_HEAD").exists()


def test_a_branch_that_the_user_pruned_meanwhile_is_sent_whole(host):
    host.sh("git switch -qc old; echo 1 >a; git add a; git commit -qm Old; git switch -q main")
    turn = Turn(host)
    host.sh("git branch -D old; git reflog expire --expire=now --all; git gc -q --prune=now")
    turn.agent.git("branch", "new", "old")
    turn.end()
    assert host.subjects("new") == ["Old", "First"]


def test_every_form_of_index_is_read_as_git_reads_it(host):
    host.commit({f"many/{number}": "" for number in range(150)} | {"other/a": "a"})
    turn = Turn(host)
    private = Repository(turn.folder, turn.folder)
    for step in (
        "git update-index --index-version 4",
        "git update-index --split-index; echo 1 >many/77; rm many/9; echo 2 >new; git add .",
        "git commit -qm x; git update-index --no-split-index",
        "git sparse-checkout init --cone --sparse-index; git sparse-checkout set src",
    ):
        before = signature(private)
        turn.agent.sh(step)
        assert before != signature(private) == signature(private)
        index = read_private(host.folder, host.repository, turn.folder, turn.source.history).index
        rows = {f"{e.mode:o} {e.object_id} 0\t{path}" for path, (e,) in index.items()}
        assert rows == set(turn.agent.git("ls-files", "--stage").splitlines())
    assert "many/" in turn.agent.git("ls-files", "--sparse").splitlines()
