"""Which folders a run gets, and what is hidden in them. No container is needed to tell."""

import json
import os

import pytest
from click.testing import CliRunner
from support.monorepo import SECRET, git, repository

from hermes_sandboxed_acp.cli import policy as policy_command
from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.errors import UsageError
from hermes_sandboxed_acp.files.enclosing import remember_planted
from hermes_sandboxed_acp.files.folders import choose_folders
from hermes_sandboxed_acp.policy.files.patterns import seen_from
from hermes_sandboxed_acp.records import Change
from hermes_sandboxed_acp.state import folder_key


@pytest.fixture
def policy(monkeypatch):
    """What `acp-sandbox policy --json` prints in a folder."""

    def report(folder, *flags):
        monkeypatch.chdir(folder)
        arguments = ["--json", *map(str, flags)]
        done = CliRunner().invoke(policy_command.command, arguments, catch_exceptions=False)
        return json.loads(done.output)

    return report


def paths(rows):
    return {row["path"] for row in rows}


def refusal(policy, *args):
    with pytest.raises(UsageError) as caught:
        policy(*args)
    assert "\n" not in caught.value.message
    return str(caught.value)


def test_a_package_gets_the_hint_and_repo_brings_in_the_repository(rig, shop, policy):
    (hint,) = policy(shop.web)["notes"]
    assert "Git will not work" in hint and "--repo" in hint and "workspace.repo" in hint
    assert policy(shop.root)["notes"] == []

    flag = policy(shop.web, "--repo")
    rig.configure(workspace={"repo": True})
    for report in (flag, policy(shop.web), policy(rig.folder, "--workspace", shop.web)):
        assert (report["workspace"], report["start_folder"]) == (str(shop.root), str(shop.web))
        assert report["notes"] == []


def test_a_worktree_or_a_submodule_is_its_own_repository(rig, shop, policy):
    git(shop.root, "worktree", "add", "-q", rig.folder / "side")
    assert policy(rig.folder / "side/packages/ui", "--repo")["workspace"] == str(
        rig.folder / "side"
    )

    library = repository(rig.folder / "library", {"src/a.c": ""})
    git(shop.root, "-c", "protocol.file.allow=always", "submodule", "add", library, "vendor")
    assert policy(shop.root / "vendor/src", "--repo")["workspace"] == str(shop.root / "vendor")
    assert policy(shop.root / "vendor")["notes"] == []


def test_without_a_fit_repository_the_flag_fails_and_the_key_does_nothing(rig, policy):
    repository(rig.home, {"notes/todo.txt": ""})
    rig.configure(workspace={"repo": True})
    for folder, cause in ((rig.workspace, "no git repository"), (rig.home / "notes", "your home")):
        report = policy(folder)
        assert (report["workspace"], report["notes"]) == (str(folder), [])
        assert cause in refusal(policy, folder, "--repo")


def test_repo_is_refused_in_a_dependency_folder_and_not_advised_there(rig, shop, policy):
    rig.write({".venv/pyvenv.cfg": "", ".venv/lib/a.py": "", "packages/web/node_modules/x/a": ""})
    for folder, inner in ((shop.root / ".venv", "lib"), (shop.web / "node_modules", "x")):
        for start in (folder, folder / inner):
            said = refusal(policy, start, "--repo")
            assert f"dependency folder {folder}." in said and f"Start in {folder.parent}," in said
            assert policy(start)["notes"] == []


def test_a_git_directory_is_no_workspace_but_a_checkout_in_it_is(shop, policy):
    for folder in (".git", ".git/refs"):
        assert "part of a git directory" in refusal(policy, shop.root / folder)
    git(shop.root, "worktree", "add", "-q", checkout := shop.root / ".git/trees/side")
    assert policy(checkout / "packages", "--repo")["workspace"] == str(checkout)


def test_a_planted_git_neither_redirects_nor_widens(rig, shop, policy):
    other = repository(rig.folder / "other", {"private.txt": ""})
    (shop.root / "packages/.git").write_text(f"gitdir: {other}/.git\n")
    assert "does not point back" in refusal(policy, shop.web, "--repo")
    (shop.root / "packages/.git").unlink()

    git(shop.root, "config", "core.worktree", str(other))
    assert policy(shop.web, "--repo")["workspace"] == str(shop.root)

    projects = repository(rig.folder / "projects", {"one/a.txt": ""})
    assert policy(projects / "one", "--repo")["workspace"] == str(projects)
    remember_planted(projects, [Change(".git", "created")])
    record = rig.state / "planted-git/v1" / folder_key(projects)
    assert record.read_text() == f"{projects}/.git"
    assert f"delete {record}" in refusal(policy, projects / "one", "--repo")

    (projects / ".git").rename(projects / "gone")
    remember_planted(other, [Change(".git", "created")])
    assert not record.exists()


def test_what_the_user_hid_is_hidden_at_every_level(rig, shop, policy):
    for package in (shop.web, shop.ui):
        (package / "conf").mkdir()
        for name in ("conf/local.yml", "from-top.txt", "full.txt", "plain.txt"):
            (package / name).write_text(SECRET)
    hide = [
        "conf/local.yml",
        "packages/*/from-top.txt",
        f"{shop.web}/full.txt",
        f"{shop.ui}/full.txt",
    ]
    rig.configure(workspace={"hide": hide, "protect": ["/index.js"]})
    hidden = {".env", "conf/local.yml", "from-top.txt", "full.txt"}

    beside = policy(shop.web, "--read", "../ui")
    assert paths(beside["hidden"]) == paths(beside["read"][0]["hidden"]) == hidden
    whole = policy(shop.web, "--repo")
    in_packages = {f"packages/{name}/{path}" for name in ("web", "ui") for path in hidden}
    assert paths(whole["hidden"]) == {".env", *in_packages}
    assert "packages/web/index.js" in paths(whole["protected"])


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("**/web/a", ("/**/web/a", "/a")),
        ("./Packages/w?b/a/", ("/a/",)),
        ("packages/**", ()),
        ("packages/ui/a", ()),
        ("!packages/web/a", ()),
        (r"packages/\web/a", ("/a",)),
        (r"packages/\*/a", ()),
    ],
)
def test_a_repositorys_pattern_as_a_package_sees_it(pattern, expected):
    assert seen_from([pattern], "packages/web") == expected


def test_only_a_full_path_reveals_a_file_in_a_read_folder(rig, shop, policy):
    rig.configure(workspace={"reveal": [".env"]})
    report = policy(shop.web, "--read", shop.ui)
    assert (paths(report["hidden"]), paths(report["read"][0]["hidden"])) == (set(), {".env"})
    rig.configure(workspace={"reveal": [f"{shop.ui}/.env"]})
    assert policy(shop.web, "--read", shop.ui)["read"][0]["hidden"] == []


def test_a_secrets_other_name_in_another_folder_stays_hidden(shop, policy):
    for name in ("live.txt", "npm.txt"):
        (shop.ui / name).write_text(f"token={SECRET}")
    (shop.web / ".env.local").symlink_to("../ui/live.txt")
    (shop.web / ".npmrc").symlink_to(shop.ui / "npm.txt")
    (shop.web / "shared.js").symlink_to("../ui/index.js")
    os.link(shop.ui / ".env", shop.web / "copy.txt")

    report = policy(shop.web, "--read", "../ui")
    assert paths(report["read"][0]["hidden"]) == {".env", "live.txt", "npm.txt"}
    assert "copy.txt" in paths(report["hidden"])
    (shop.web / ".env.local").unlink()
    assert "packages/ui/live.txt" in paths(policy(shop.ui, "--repo")["hidden"])


def test_read_folders_that_overlap(rig, shop, policy):
    (shop.ui / "lib").mkdir()
    (shop.ui / "lib/local.yml").write_text(SECRET)
    rig.configure(workspace={"hide": ["/local.yml"]})
    (folder,) = policy(shop.web, "--read", "../ui/lib", "--read", "../ui/", "--read", shop.ui)[
        "read"
    ]
    assert (folder["path"], paths(folder["hidden"])) == (str(shop.ui), {".env", "lib/local.yml"})

    inside = policy(shop.web, "--repo", "--read", "../ui")
    assert inside["read"] == [] and "packages/ui" in paths(inside["protected"])
    assert "--mode readonly" in refusal(policy, shop.web, "--read", ".")
    assert "holds the workspace" in refusal(policy, shop.web, "--read", "../..")


def test_the_key_serves_every_project(rig, shop, policy):
    (rig.home / "docs").mkdir()
    rig.configure(workspace={"read": ["~/docs", "../../../project/packages/ui", "~/gone"]})
    report = policy(shop.web)
    assert paths(report["read"]) == {str(rig.home / "docs"), str(shop.ui)}
    assert any("gone" in note and "does not exist" in note for note in report["notes"])
    for folder in (shop.ui, shop.root):
        report = policy(folder)
        assert paths(report["read"]) == {str(rig.home / "docs")}
        assert not {".", "packages/ui"} & paths(report["protected"])


def test_a_key_that_only_allows_an_editors_directories_is_no_mistake_under_serve(rig, shop):
    rig.configure(workspace={"read": [str(shop.root)]})
    for editors_folders, is_told in ((None, True), ([], False)):
        folders = choose_folders(load(), shop.web, editors_folders=editors_folders)
        assert folders.read == ()
        assert any("holds the workspace" in note for note in folders.notes) == is_told


def test_read_is_no_way_around_a_rule(rig, shop, policy):
    for folder in (rig.home / ".ssh", shop.root / ".aws/sso", shop.root / "drafts/old"):
        folder.mkdir(parents=True)
    (rig.folder / "letters/old").mkdir(parents=True)
    (shop.web / "link").symlink_to(rig.folder / "letters")
    (shop.root / "link").symlink_to("packages/ui")
    (rig.folder / "to-link").symlink_to(shop.root / "link")
    rig.configure(workspace={"hide": ["/drafts", str(rig.folder / "letters")]})
    causes = {
        "~": "your home folder",
        "~/.ssh": "holds credentials",
        rig.state: "state",
        "/etc": "system folder",
        "index.js": "not a folder",
        "../../.git": "git directory",
        "../../.aws/sso": "hidden (credential folder)",
        "../../drafts/old": "hidden (workspace.hide)",
        rig.folder / "letters/old": "hidden (workspace.hide)",
        "link/old": "an agent could have changed",
        rig.folder / "to-link": "an agent could have changed",
    }
    rig.state.mkdir(exist_ok=True)
    for folder, cause in causes.items():
        assert cause in refusal(policy, shop.web, "--read", folder)
    assert "is hidden" in refusal(policy, shop.root / "drafts/old", "--repo")

    (rig.home / "ui").symlink_to(shop.ui)
    report = policy(shop.web, "--read", "~/ui")
    assert paths(report["read"]) == {str(shop.ui)}
    assert f"The agent finds {rig.home}/ui at {shop.ui}." in report["notes"]
