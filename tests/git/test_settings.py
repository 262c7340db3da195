"""Git with the agent's settings is compared with the host's git, in the same checkout."""

import os
import shutil

import pytest

from hermes_sandboxed_acp.config.workspace import WorkspaceSettings
from hermes_sandboxed_acp.files.git import history_filters, reading, settings
from hermes_sandboxed_acp.files.git.history import History
from hermes_sandboxed_acp.files.scan.scanner import WorkspaceScanner

# They store files as git-lfs does, and scramble them as git-crypt does.
LFS_CLEAN = """\
cat > .git/content; oid=$(sha256sum < .git/content | cut -c1-64)
install -D .git/content .git/lfs/objects/$(echo $oid | sed -E 's,(..)(..),\\1/\\2/&,')
echo version https://git-lfs.github.com/spec/v1
echo oid sha256:$oid; echo size $(wc -c < .git/content)
"""
LFS_SMUDGE = "cat .git/lfs/objects/*/*/$(sed -n 's/oid sha256://p')"
SCRAMBLE = "tr a-z n-za-m"


@pytest.fixture
def inside(rig, host):
    """Makes a private directory, and gives git on it with nothing of the user's home."""

    def make(**rules):
        scanner = WorkspaceScanner(WorkspaceSettings(**rules), host.folder)
        scanner.scan()
        own, repository = rig.folder / "git", host.repository
        shutil.rmtree(own, ignore_errors=True)
        left_out = shutil.ignore_patterns("objects", "info", "lfs", "config")
        shutil.copytree(repository.own, own, ignore=left_out)
        history = History(scanner, repository, "", rig.folder / "history", told.append)
        history.update(reading.read_host(host.folder, repository))
        files = settings.agent_files(
            scanner, repository, "", str(own), history.hidden_paths, told.append
        )
        files["objects/info/alternates"] = b"../../history\n"
        files |= {name: f"{blob}\n".encode() for name, blob in history.replace_refs().items()}
        write(own, files)
        agent = host.through(own)
        agent.env |= {"HOME": "/nonexistent", "GIT_CONFIG_NOSYSTEM": "1"}
        agent.told, agent.text = told, b"".join(files.values()).decode()
        return agent

    told = []
    return make


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def configure(rig, text):
    with (rig.home / ".gitconfig").open("a") as file:
        file.write(text)


def test_ignores_attributes_and_line_endings_agree(rig, host, inside):
    configure(rig, "[core]\nexcludesFile = ~/ignores\nautocrlf = true\nsafecrlf = false\n")
    write(rig.home, {"ignores": "*.scratch", ".config/git/attributes": "*.a mine\n*.b mine\n"})
    write(host.folder, {"dos": "a\r\n", ".git/info/attributes": "*.c info"})
    host.commit({".gitattributes": "*.b -mine\n"})
    host.sh("git add dos; git commit -qm Dos; touch -d tomorrow dos; echo own > .git/info/exclude")
    host.write({"notes.scratch": "", "own": "", "litter": ""})

    agent = inside()

    assert agent.git("clean", "-fd") == "Removing litter"
    assert agent.status() == []
    ask = ("check-attr", "-a", "x.a", "x.b", "x.c")
    assert agent.git(*ask) == host.git(*ask) == "x.a: mine: set\nx.b: mine: unset\nx.c: info: set"
    assert agent.told == []


@pytest.mark.parametrize(
    "naming",
    [
        "git config core.excludesFile ~/ignores",
        "git config -f ~/more core.excludesFile ~/ignores; git config include.path ~/more",
        "ln -sf ~/ignores .git/info/exclude",
        "cp ~/ignores .gitignore; git add .gitignore; git commit -qm Hidden",
    ],
)
def test_clean_spares_what_an_ignore_file_that_is_withheld_covers(rig, host, inside, naming):
    write(rig.home, {"ignores": "LEAK\n*.scratch\n!litter.scratch\nnotes/\n"})
    host.sh(naming)
    mine = {"a b.scratch": "", "only/:[x].scratch": "", "src/notes/deep/a": ""}
    host.write({**mine, "litter.scratch": ""})
    agent = inside(hide=(".gitignore",))
    agent.sh("test ! -e .gitignore || : > .gitignore; touch only/new")  # It stands for the mask.

    assert agent.git("clean", "-fd") == "Removing litter.scratch\nRemoving only/new"
    assert all((host.folder / path).exists() for path in mine)
    assert "LEAK" not in agent.text and "*.scratch" not in agent.text


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("gitdir:FOLDER/project/", True),
        ("gitdir:FOLDER/project/.git", True),
        ("gitdir:FOLDER/project/.git/", False),
        ("gitdir:FOLDER/pro", False),
        ("gitdir:pro*/", True),
        ("gitdir:/*/project/", False),
        ("gitdir:PROJECT/", False),
        ("gitdir/i:PROJECT/", True),
        ("gitdir:~/", False),
        ("onbranch:ma?n", True),
        ("onbranch:main/", False),
        ("hasconfig:remote.*.url:https://work.example/**", True),
        ("hasconfig:remote.*.url:https://work.example/*", False),
    ],
)
def test_the_identity_is_the_one_that_the_hosts_git_uses(rig, host, condition, holds):
    condition = condition.replace("FOLDER", str(rig.folder))
    configure(rig, f'[includeIf "{condition}"]\npath = work\n')
    write(rig.home, {"work": "[user]\nemail = ada@work.example\n"})
    host.git("remote", "add", "origin", "https://work.example/team/app")
    scanner = WorkspaceScanner(WorkspaceSettings(), host.folder)
    files = settings.agent_files(scanner, host.repository, "", "/inside", [], print)
    assert (b"ada@work.example" in files["config"]) == holds
    assert (host.git("config", "user.email") == "ada@work.example") == holds


def test_no_token_program_or_signature_comes_in(rig, host, inside):
    dangerous = """
        [http]\nextraHeader = LEAK\n[credential]\nhelper = LEAK\n[alias]\nx = !LEAK
        [url "https://LEAK@h.example/"]\ninsteadOf = h:\n[remote "o"]\nurl = https://LEAK@h.example
        [core]\neditor = LEAK\npager = LEAK\nsshCommand = LEAK\n[diff "d"]\ntextconv = LEAK
        [merge "m"]\ndriver = LEAK\n[filter "f"]\nclean = LEAK\n[gpg]\nprogram = LEAK
        [commit]\ngpgSign = true\n[tag]\ngpgSign = true\n[pull]\nrebase = true\ntwohead = LEAK
    """
    configure(rig, dangerous)
    with (host.folder / ".git/config").open("a") as file:
        file.write(dangerous)
    agent = inside()
    assert "LEAK" not in agent.text
    agent.sh("git commit -qm Unsigned --allow-empty; git tag -am Unsigned v1")
    assert agent.git("log", "-1", "--format=%an <%ae>") == "Ada <ada@example.test>"
    assert agent.git("config", "pull.rebase") == "true"


@pytest.mark.parametrize("key", ["core.excludesFile", "core.attributesFile", "include.path"])
def test_a_repository_cannot_name_a_file_that_the_agent_may_not_read(rig, host, inside, key):
    private = "[user]\nname = LEAK\n"
    write(rig.home, {"private": private})
    host.write({".env": private, "visible": "[user]\nname = Seen\n"})
    (host.folder / "link").symlink_to(rig.home / "private")
    os.link(host.folder / ".env", host.folder / "twin")
    for name in ("~/private", ".env", "link", "twin", "../home/private", "visible"):
        host.git("config", "--add", key, name if name[0] == "~" else host.folder / name)
        scanner = WorkspaceScanner(WorkspaceSettings(), host.folder)
        scanner.scan()
        told = []
        files = settings.agent_files(scanner, host.repository, "", "/inside", [], told.append)
        assert b"LEAK" not in b"".join(files.values())
        assert told or name == "visible"
    assert b"Seen" in b"".join(files.values())

    # The user's own config may name it.
    configure(rig, "[{}]\n{} = ~/private\n".format(*key.split(".")))
    host.git("config", "--unset-all", key)
    assert "LEAK" in inside().text


def test_a_repository_cannot_have_the_real_config_as_its_ignore_file(host, inside):
    host.sh("git config http.extraHeader LEAK; git config core.excludesFile .git/config")
    assert "LEAK" not in inside().text


def test_the_users_ignore_file_is_not_followed_through_a_link_in_the_workspace(rig, host, inside):
    write(rig.home, {"private": "LEAK"})
    (rig.home / "ignores").symlink_to(host.folder / "dotfile")
    configure(rig, "[core]\nexcludesFile = ~/ignores\n")
    host.write({"dotfile": "*.seen"})
    assert "*.seen" in inside().text
    host.sh(f"ln -sf {rig.home}/private dotfile")
    assert "LEAK" not in inside().text + str(settings.home_files(host.folder))


def test_a_repository_that_the_agent_makes_needs_no_identity_or_editor(rig, checkout):
    write(rig.home, {".gitconfig": "[init]\ndefaultBranch = trunk", ".config/git/ignore": "*.log"})
    write(rig.folder / "agents-home", settings.home_files(rig.workspace))
    agent = checkout(rig.workspace)
    agent.env["HOME"] = str(rig.folder / "agents-home")
    agent.sh("git init -q; touch a a.log; git add .; git commit -qm A; git commit -q --amend")
    assert agent.git("log", "--format=%an %D", "--name-only") == "Coding agent HEAD -> trunk\n\na"


def test_two_versions_of_a_hidden_file_do_not_merge_into_an_empty_one(host, inside):
    host.commit({".env": "base\n"})
    host.git("switch", "-qc", "side")
    host.commit({".env": "theirs\n"})
    host.git("switch", "-q", "main")
    host.commit({".env": "ours\n"})
    assert "CONFLICT" in inside().sh("! git merge side")


@pytest.fixture
def filtered(rig, host):
    write(rig.home, {"clean": LFS_CLEAN})
    host.git("config", "--global", "filter.lfs.clean", f"sh {rig.home}/clean")
    host.git("config", "--global", "filter.lfs.smudge", LFS_SMUDGE)
    host.git("config", "filter.crypt.clean", SCRAMBLE)
    host.git("config", "filter.crypt.smudge", SCRAMBLE)
    host.commit({".gitattributes": "*.bin filter=lfs\n*.txt filter=crypt\n"})
    host.commit({"a.bin": "side\n", ".env.bin": "SECRET\n"})
    host.git("branch", "side")
    host.commit({"a.bin": "main\n" * 20_000, "b.txt": "plain\n"})
    return host


def test_filtered_files_are_unchanged_and_keep_their_content(rig, filtered, inside):
    agent = inside()
    agent.sh("git update-index --skip-worktree .env.bin; touch -d tomorrow a.bin b.txt")
    assert agent.sh("git status --porcelain; git add -A; git diff --cached") == ""
    assert agent.sh("git switch -q side; cat a.bin") == "side"
    agent.sh("git switch -q main; rm b.txt; git stash -q; echo x > a.bin; git restore a.bin")
    assert agent.sh("uniq a.bin; cat b.txt; git status --porcelain") == "main\nplain"
    assert not any(b"SECRET" in f.read_bytes() for f in rig.folder.glob("history/filtered/*"))


@pytest.mark.parametrize("name", ["a.bin", "b.txt"])
def test_a_changed_filtered_file_shows_but_cannot_be_staged(filtered, inside, name):
    agent = inside()
    agent.sh(f"git update-index --skip-worktree .env.bin; sed -i s/ai/AI/ {name}")
    assert agent.status() == [f" M {name}"]
    assert name in agent.git("diff")
    for command in (
        "add -A",
        "stash",
        "commit -am Plain",
        f"commit -m Plain {name}",
        "switch -m side",
    ):
        assert f"{name} has changed, and only the host" in agent.sh(f"! git {command} 2>&1")
    assert "AI" in (filtered.folder / name).read_text()
    assert agent.git("diff", "--cached") == ""


def test_the_commands_in_the_refusal_get_past_all_changed_filtered_files(filtered, inside):
    agent = inside()
    agent.sh("git update-index --skip-worktree .env.bin; sed -i s/ai/AI/ a.bin b.txt")
    agent.write({"src/[it's] new.bin": "new", "README.md": "Committed", "c": ""})
    said = agent.sh("cd src; ! git commit -am Plain 2>&1").split("`")
    add, stash = said[3], said[7]

    agent.sh(
        f"cd src; {add}; git commit -qm Rest; git switch -qc next; git commit -q --amend -m It"
    )
    assert agent.git("show", "--format=", "--name-only").split() == ["README.md", "c"]
    left = agent.status()
    assert left == [" M a.bin", " M b.txt", '?? "src/[it\'s] new.bin"']
    agent.sh(f"echo Stashed > c; cd src; {stash}")
    assert agent.status() == left
    assert agent.sh("git stash pop -q; cat c b.txt; uniq a.bin") == "Stashed\nplAIn\nmAIn"


def test_a_filtered_file_that_the_user_touched_is_known_once_their_git_has_looked(filtered, inside):
    filtered.sh("touch -d yesterday b.txt")
    assert inside().git("status", "--porcelain", "b.txt") == " M b.txt"
    filtered.status()
    assert inside().sh("touch b.txt; git status --porcelain b.txt") == ""


def test_filtered_files_past_the_cap_are_still_unchanged(rig, filtered, inside, monkeypatch):
    monkeypatch.setattr(history_filters, "MAX_BYTES_KEPT", 0)
    agent = inside()
    agent.sh("git update-index --skip-worktree .env.bin; touch -d tomorrow a.bin b.txt")
    assert agent.status() == []
    assert not any(file.stat().st_size for file in rig.folder.glob("history/filtered/*"))
    assert "`git lfs checkout`" in agent.sh("git switch -q side 2>&1")
    assert agent.sh("touch -d tomorrow a.bin; git status --porcelain") == ""
