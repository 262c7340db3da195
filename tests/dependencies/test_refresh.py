"""How a copy follows the host's folder. The test plays the agent, by writing to the copy."""

import os
import shutil
import sys
import venv

import pytest
from support.trees import tree_of

from hermes_sandboxed_acp.config.workspace import WorkspaceSettings
from hermes_sandboxed_acp.files.dependencies import host_listing, writer
from hermes_sandboxed_acp.files.dependencies.advice import install_inside
from hermes_sandboxed_acp.files.dependencies.copies import DependencyCopies
from hermes_sandboxed_acp.files.scan.scanner import WorkspaceScanner
from hermes_sandboxed_acp.policy.secrets.redaction import Redactor
from hermes_sandboxed_acp.report.reporter import Reporter

SITE = "lib/python3.11/site-packages"


class Copies:
    def __init__(self, rig):
        self.rig, self.said = rig, []

    def refresh(self, path="node_modules", **settings):
        """As the start of a container does. Returns the copy."""
        scanner = WorkspaceScanner(WorkspaceSettings(**settings), self.rig.workspace)
        reporter = Reporter(Redactor([]), self.said.append)
        copies = DependencyCopies(scanner, reporter, read_folder=False)
        folders = copies.open(scanner.scan().dependencies, (os.getuid(), os.getgid()))
        copies.refresh()
        reporter.close()
        return folders[path]


@pytest.fixture
def copies(rig):
    return Copies(rig)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def names(folder):
    return sorted(tree_of(folder, folders=False))


def test_the_hosts_changes_arrive_and_the_agents_packages_stay(rig, copies):
    host = rig.workspace / "node_modules"
    write(host, dict.fromkeys(("same", "edited", "gone/a", "was-file", "was-folder/a"), "1"))
    (host / "link").symlink_to("same")
    (host / "same").chmod(0o755)
    copy = copies.refresh()
    assert tree_of(copy) == tree_of(host)
    assert (copy / "same").stat().st_mtime_ns == (host / "same").stat().st_mtime_ns
    assert (copy / "same").stat().st_nlink == 1
    write(copy, {"own/index.js": "agent", "same": "agent", "edited": "agent"})

    shutil.rmtree(host / "gone")
    shutil.rmtree(host / "was-folder")
    (host / "was-file").unlink()
    write(host, dict.fromkeys(("edited", "was-file/a", "was-folder", "new/a"), "22"))
    copies.refresh()

    texts = {name: (copy / name).read_text() for name in names(copy)}
    assert texts == {
        **dict.fromkeys(("own/index.js", "same", "link"), "agent"),
        **dict.fromkeys(("edited", "was-file/a", "was-folder", "new/a"), "22"),
    }
    assert not (copy / "gone").exists() and copies.said == []


def test_a_second_refresh_copies_only_what_changed(rig, copies, monkeypatch):
    host = rig.workspace / "node_modules"
    write(host, {"a/1": "", "a/2": ""})
    copies.refresh()
    put = []
    monkeypatch.setattr(writer.CopyWriter, "put", lambda _, path, entry: put.append(path))
    os.link(host / "a/1", rig.folder / "as-pnpm-links-it-into-another-project")
    copies.refresh()
    assert put == []
    write(host, {"a/2": "new"})
    copies.refresh()
    assert put == ["a/2"]


@pytest.mark.parametrize(
    "change",
    [
        lambda host: (host / "a/b/file").write_text("2"),
        lambda host: (host / "a/b/file").chmod(0o755),
        lambda host: (host / "a/b/file").unlink(),
        lambda host: (host / "a/b/new").touch(),
        lambda host: (host / "new").touch(),
    ],
)
def test_a_folder_at_rest_is_not_read_again_and_any_change_is_seen(
    rig, copies, change, monkeypatch
):
    host = rig.workspace / "node_modules"
    write(host, {"a/b/file": "1"})
    for path in (host, *host.rglob("*")):
        os.utime(path, (1e9, 1e9))
    copies.refresh()
    with monkeypatch.context() as patch:
        patch.setattr(host_listing, "walk", None)
        copies.refresh()

    change(host)

    assert tree_of(copies.refresh()) == tree_of(host)


def test_links_that_the_agent_left_lead_no_write_or_removal_out_of_the_copy(rig, copies):
    host, outside = rig.workspace / "node_modules", rig.folder / "outside"
    paths = ("folder/edited", "folder/gone", "file", "hard", "locked/file")
    write(host, dict.fromkeys(paths, "1"))
    write(outside, dict.fromkeys(("edited", "gone", "file", "hard"), "the user's"))
    copy, before = copies.refresh(), tree_of(outside)
    shutil.rmtree(copy / "folder")
    (copy / "folder").symlink_to(outside)
    (copy / "file").unlink()
    (copy / "file").symlink_to(outside / "file")
    (copy / "hard").unlink()
    os.link(outside / "hard", copy / "hard")
    (copy / "locked").chmod(0)

    write(host, dict.fromkeys(paths, "22"))
    (host / "folder/gone").unlink()
    copies.refresh()

    assert tree_of(outside) == before and tree_of(copy) == tree_of(host)


def test_secrets_stay_out_by_the_workspaces_rules_and_follow_the_settings(rig, copies):
    host = rig.workspace / "node_modules"
    key = "-----BEGIN PRIVATE KEY-----"
    secret = {"p/.env": "A=1", "p/.aws/config": "", "p/a.pem": key, "p/.npmrc": "_authToken=abcd"}
    plain = {"p/ca.pem": "certificate", "p/licence": "", "p/credentials.js": "token = 'abcd'"}
    write(host, secret | plain | {"p/linked": "B=2", "q/.env": ""})
    rig.write({".env": "C=3"})
    os.link(rig.workspace / ".env", host / "p/hard")
    os.link(host / "q/.env", host / "q/empty.js")
    (rig.workspace / ".env.local").symlink_to("node_modules/p/linked")
    os.mkfifo(host / "p/pipe")

    copy = copies.refresh()
    assert names(copy) == sorted([*plain, "q/empty.js"])
    copies.refresh()
    (said,) = copies.said
    assert "node_modules/p/.env" in said and "--reveal" in said

    copies.refresh(hide=("node_modules/p/licence",), reveal=("node_modules/p/.aws/", "a.pem"))
    assert {"p/.aws/config", "p/a.pem"} < {*names(copy)} and "p/licence" not in names(copy)
    write(host, {"p/ca.pem": key})
    copies.refresh()
    assert names(copy) == ["p/credentials.js", "p/licence", "q/empty.js"]


def test_an_environments_own_settings_are_hidden_only_if_they_hold_a_secret(rig, copies):
    host = rig.workspace / ".venv"
    venv.create(host, symlinks=True)
    write(host, {"pip.conf": "index-url = https://index.example/simple"})
    assert names(copies.refresh(".venv")) == names(host)

    script = (host / "bin/activate").read_text() + "export SERVICE_TOKEN=abcd1234\n"
    secret = {"pip.conf": "index-url = https://me:abcd@index.example", "bin/activate": script}
    write(host, secret | {"src/editable/.git/config": ""})
    assert {*names(host)} - {*names(copies.refresh(".venv"))} == {
        *secret,
        "src/editable/.git/config",
    }


def test_a_folder_that_the_agent_made_pass_for_an_environment_gives_no_secret_away(rig, copies):
    rig.write({"src/bin/run": "", "src/once": "A=1", "src/still": "B=2", "node_modules/a": ""})
    (rig.workspace / ".env").symlink_to("src/once")
    (rig.workspace / "src/.env").symlink_to("still")
    copies.refresh()

    (rig.workspace / ".env").unlink()
    rig.write({"src/pyvenv.cfg": ""})

    for _ in range(2):
        assert names(copies.refresh("src")) == ["bin/run", "pyvenv.cfg"]


def test_a_copy_that_a_failed_install_emptied_is_filled_again(rig, copies):
    host = rig.workspace / "node_modules"
    write(host, {".package-lock.json": "{}", "@scope/a/index.js": "1"})
    copy = copies.refresh()
    (copy / ".package-lock.json").unlink()
    shutil.rmtree(copy / "@scope/a")
    assert tree_of(copies.refresh()) == tree_of(host)


def test_the_hosts_version_of_a_python_package_replaces_the_agents(rig, copies):
    host = rig.workspace / ".venv"
    write(host, {"pyvenv.cfg": "version = 3.11.7", f"{SITE}/a.py": "1"})
    copy = copies.refresh(".venv")
    write(copy / SITE, {"a-2.dist-info/METADATA": "", "own-1.dist-info/METADATA": ""})
    write(host / SITE, {"a-3.dist-info/METADATA": "", "a.py": "33"})
    copies.refresh(".venv")
    assert sorted(os.listdir(copy / SITE)) == ["a-3.dist-info", "a.py", "own-1.dist-info"]


def test_an_environment_that_the_agent_made_for_another_python_is_left_alone(rig, copies):
    host = rig.workspace / ".venv"
    write(host, {"pyvenv.cfg": "version_info = 3.13.1", "bin/tool": "host"})
    copy = copies.refresh(".venv")
    write(host, {"pyvenv.cfg": "version = 3.12.10"})  # The control: the user's upgrade arrives.
    assert "3.12" in (copies.refresh(".venv") / "pyvenv.cfg").read_text()

    write(copy, {"pyvenv.cfg": "version = 3.11.2", "bin/tool": "own"})
    write(host, {"bin/tool": "changed"})
    assert (copies.refresh(".venv") / "bin/tool").read_text() == "own"


def test_a_copy_that_would_fill_the_disk_is_not_made_and_the_next_start_tries_again(
    rig, copies, monkeypatch
):
    write(rig.workspace / "node_modules", {"big": "x" * 100})
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(1000, 900, 100))
        assert names(copies.refresh()) == []
    assert "half of the free disk" in copies.said[0] and "workspace.private" in copies.said[0]
    assert names(copies.refresh()) == ["big"]


def test_another_systems_folders_are_not_copied_and_the_command_is_given_once(
    rig, copies, monkeypatch
):
    rig.write({"pnpm-lock.yaml": "", "node_modules/a": "", "web/node_modules/a": ""})
    monkeypatch.setattr(sys, "platform", "darwin")
    copies.refresh()
    assert names(copies.refresh()) == []
    (said,) = copies.said
    assert said.endswith("-- pnpm install`.") and "\n" not in said


@pytest.mark.parametrize(
    ("beside", "path", "command"),
    [
        ("uv.lock", ".venv", "uv sync --python python3"),
        ("web/yarn.lock", "web/node_modules", "sh -c 'cd ./web && yarn install'"),
        (
            "requirements.txt",
            "env",
            "sh -c 'python3 -m venv --clear ./env && ./env/bin/pip install -r requirements.txt'",
        ),
        ("$(x)/a", "$(x)/node_modules", """sh -c 'cd '"'"'./$(x)'"'"' && npm install'"""),
    ],
)
def test_the_command_is_that_of_the_projects_own_tool(rig, beside, path, command):
    rig.write({beside: ""})
    assert install_inside(rig.workspace, path).endswith(f" -- {command}`.")
