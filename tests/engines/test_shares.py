"""Folders on which mounts cannot hold are copied, and all others are still mounted.

The file systems are real: NTFS that ignores case, and bindfs in the place of a virtual machine's
share. The engine is this machine's. To give it a view that differs from ours, a test mounts the
share here and runs the command in a mount namespace without it.
"""

import asyncio
import contextlib
import os
import subprocess
import unicodedata

import pytest
from support.rig import COMMAND, IMAGE, engine, eventually

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.engines.docker import engine as docker_engine
from hermes_sandboxed_acp.engines.docker.calls import DaemonCalls
from hermes_sandboxed_acp.errors import StartError
from hermes_sandboxed_acp.files import name_folding
from hermes_sandboxed_acp.files.mount import verification
from hermes_sandboxed_acp.files.opening import copy_reason
from hermes_sandboxed_acp.sandbox.lifecycle import Sandbox, new_reporter

NOTICE = "works on a copy"
STALE = "attr_timeout=3600,entry_timeout=3600"
PROJECT = {"notes.txt": "VISIBLE", ".env": "KEY=HIDDEN", ".envrc": "mine"}


class Shares:
    def __init__(self, rig, cleanup):
        self.rig, self._cleanup = rig, cleanup

    def fold(self, folder):
        disk = self.rig.folder / "disk"
        with open(disk, "wb") as file:
            file.truncate(32 << 20)
        subprocess.run(["mkntfs", "-FQ", disk], check=True, capture_output=True)
        options = "ignore_case,allow_other,permissions,no_detach"
        self._serve(folder, "lowntfs-3g", "-o", options, disk, folder)

    def bind(self, folder, *options):
        self._serve(folder, "bindfs", "-f", *options, folder, folder)

    def run_without(self, folder, *args):
        """The real command, which sees the folder itself while the engine sees the share."""
        script = 'umount --lazy "$0" && cd "$1" && shift && exec "$@"'
        command = ["unshare", "--mount", "sh", "-c", script, folder, self.rig.workspace, COMMAND]
        options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
        return subprocess.run([*command, *args], env=self.rig.env, timeout=240, **options)

    def exec_without(self, folder, script, *flags):
        return self.run_without(folder, "exec", "--image", IMAGE, *flags, "--", "sh", "-c", script)

    def unmount(self):
        self._cleanup.close()

    def _serve(self, folder, *command):
        folder.mkdir(exist_ok=True)
        server = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        self._cleanup.callback(server.wait)
        self._cleanup.callback(server.kill)
        eventually(folder.is_mount)
        self._cleanup.callback(subprocess.run, ["umount", "--lazy", folder], check=True)


@pytest.fixture
def shares(rig):
    with contextlib.ExitStack() as cleanup:
        yield Shares(rig, cleanup)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_control_on_a_folding_file_system_another_spelling_passes_a_mask(rig, shares):
    shares.fold(rig.workspace)
    rig.write(PROJECT)
    (rig.home / "empty").touch()
    volumes = [f"{rig.workspace}:/project", f"{rig.home}/empty:/project/.env:ro"]
    command = ["cat", "/project/.env", "/project/.ENV"]

    container = engine().containers.run(
        IMAGE, command, volumes=volumes, network_disabled=True, detach=True
    )
    container.wait()
    seen = container.logs()
    container.remove()

    assert seen == b"KEY=HIDDEN"


@pytest.mark.parametrize("mode", ["direct", "readonly"])
def test_a_folder_that_ignores_case_is_copied(rig, shares, mode):
    shares.fold(rig.workspace)
    rig.write(PROJECT)

    done = rig.exec("cat notes.txt .ENV; echo new > made", "--mode", mode)

    assert (done.stdout, done.stderr.count(NOTICE)) == ("VISIBLE", 1), done.stderr
    assert contents(rig.workspace) == PROJECT | ({"made": "new\n"} if mode == "direct" else {})


def test_a_folding_file_system_inside_the_workspace_is_found(rig, shares):
    shares.fold(rig.workspace / "api")
    rig.write({"notes.txt": "VISIBLE", "api/.env": "KEY=HIDDEN"})

    done = rig.exec("cat notes.txt api/.ENV")

    assert (done.stdout, done.stderr.count(NOTICE)) == ("VISIBLE", 1), done.stderr
    assert f"{rig.workspace}/api ignores case" in done.stderr
    assert f"{rig.workspace}/api ignores case" in copy_reason(rig.workspace, ["api/.env"])


def test_a_secret_that_appears_later_in_a_folding_folder_turns_a_mount_into_a_copy(rig, shares):
    shares.fold(rig.workspace / "api")
    settings, told = load(flags={"image": IMAGE}), []

    async def two_containers():
        reporter = new_reporter(settings, {}, told.append)
        async with Sandbox(settings, rig.workspace, reporter) as sandbox:
            assert not sandbox.copied
            rig.write({"api/.env": "KEY=HIDDEN", "setup.py": "planted"})
            await sandbox.launch()
            process = await sandbox.spawn(["cat", "api/.ENV"])
            return sandbox.copied, await process.stdio.read()

    assert asyncio.run(two_containers()) == (True, b"")
    assert [message for message in told if "setup.py" in message]
    assert rig.leaves_no_container()


def test_names_that_differ_only_in_case_are_no_sign_of_folding(rig):
    rig.write(PROJECT | {".ENV": "", "NOTES.TXT": "", ".envrc.": ""})
    done = rig.exec("cat notes.txt")
    assert (done.stdout, NOTICE in done.stderr) == ("VISIBLE", False)


@pytest.mark.parametrize(
    ("name", "fold"),
    [
        ("café", lambda name: unicodedata.normalize("NFD", name)),
        ("KEY", lambda name: unicodedata.normalize("NFC", name)),
        (".env", lambda name: unicodedata.normalize("NFKC", name)),
        (".env", lambda name: name.replace("\u200c", "")),
        (".env", lambda name: name.rstrip(".")),
        (".env", str.casefold),
    ],
)
def test_each_way_of_folding_has_a_spelling_that_shows_it(name, fold):
    spellings = name_folding.other_spellings(name)
    assert name not in spellings
    assert fold(name) in map(fold, spellings)


@pytest.mark.parametrize(
    ("where", "options", "reason"),
    [
        ("workspace", ["-o", STALE], "lags behind"),
        ("state", ["-o", STALE], "lags behind"),
        ("workspace", ["-o", "attr_timeout=0", "--ctime-from-mtime"], "does not show"),
        ("workspace", ["-o", "attr_timeout=0,ro"], "read-only share"),
    ],
)
def test_behind_a_share_the_work_arrives_by_a_copy(rig, shares, where, options, reason):
    rig.write(PROJECT)
    shares.bind(folder := getattr(rig, where), *options)

    done = shares.exec_without(folder, "cat notes.txt .env; echo new > made")

    assert (done.returncode, done.stdout) == (0, "VISIBLE"), done.stderr
    assert (done.stderr.count(NOTICE), reason in done.stderr) == (1, True), done.stderr
    shares.unmount()
    assert contents(rig.workspace) == PROJECT | {"made": "new\n"}


@pytest.mark.parametrize(("option", "mode"), [("rw", "direct"), ("ro", "readonly")])
def test_a_share_on_which_mounts_hold_is_mounted(rig, shares, option, mode):
    rig.write(PROJECT)
    shares.bind(rig.folder, "-o", f"attr_timeout=0,{option}")

    done = shares.exec_without(rig.folder, "cat notes.txt .env", "--mode", mode)

    assert (done.returncode, done.stdout, done.stderr) == (0, "VISIBLE", "")


def test_a_folder_that_is_read_only_on_the_host_too_is_named(rig, shares):
    shares.bind(rig.workspace, "-o", "ro")
    assert f"You cannot write to {rig.workspace}" in rig.exec("true").stderr


def test_readonly_mode_covers_a_file_system_inside_the_workspace(rig, shares):
    shares.bind(rig.workspace / "data")
    rig.write({"data/file": "old"})

    done = rig.exec("cat data/file; echo new > data/file", "--mode", "readonly")

    assert (done.stdout, contents(rig.workspace / "data")) == ("old", {"file": "old"})


def test_a_probe_removes_the_marker_that_a_killed_one_left(rig, shares):
    rig.write({".acp-sandbox-probe-0123456789abcdef": "", "notes.txt": ""})
    for path in rig.workspace.iterdir():
        os.utime(path, (0, 0))
    shares.bind(rig.workspace, "-o", STALE)

    assert shares.exec_without(rig.workspace, "ls -A").stdout == "notes.txt\n"


def test_doctor_tests_the_workspaces_file_system_and_not_the_temp_folder(rig, shares):
    shares.fold(rig.workspace)

    done = rig.cli("doctor", "--image", IMAGE)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "ok   what the agent writes reaches the project" in done.stdout
    assert f"{rig.workspace}/.acp-sandbox-doctor-" in done.stdout.partition(NOTICE)[2]
    assert os.listdir(rig.workspace) == []


def launch(rig):
    """One attempt. Returns whether it ended on a copy, and what `.env` holds inside."""
    settings = load(flags={"image": IMAGE})

    async def attempt():
        sandbox = Sandbox(settings, rig.workspace, new_reporter(settings, {}, print))
        try:
            await sandbox.launch()
            return sandbox.copied, await (await sandbox.spawn(["cat", ".env"])).stdio.read()
        finally:
            await sandbox.close()

    return asyncio.run(attempt())


def renumber_inodes(monkeypatch):
    """Makes the real container's answer look like that of gVisor or a virtual machine."""
    seen = verification.Seen
    monkeypatch.setattr(verification, "Seen", lambda **fields: seen(**fields | {"device": -1}))


@pytest.mark.parametrize("renumbered", [False, True])
def test_a_mask_that_the_engine_loses_leads_to_a_copy(rig, monkeypatch, renumbered):
    rig.write(PROJECT)
    if renumbered:
        renumber_inodes(monkeypatch)
    assert launch(rig) == (False, b"")
    request_for = docker_engine.creation_request

    def without_the_mask(*args):
        request = request_for(*args)
        mounts = request["HostConfig"]["Mounts"]
        mounts[:] = [mount for mount in mounts if not mount["Target"].endswith("/.env")]
        return request

    monkeypatch.setattr(docker_engine, "creation_request", without_the_mask)

    assert launch(rig) == (True, b"")


@pytest.mark.parametrize("renumbered", [False, True])
def test_a_swap_that_is_undone_after_the_start_is_refused(rig, monkeypatch, renumbered):
    rig.write({".vscode/tasks.json": "{}", "other/tasks.json": "swapped"})
    protected, other, aside = (rig.workspace / name for name in (".vscode", "other", "aside"))
    start = DaemonCalls.start

    def start_with_another_folder(*args):
        protected.rename(aside)
        other.rename(protected)
        start(*args)
        protected.rename(other)
        aside.rename(protected)

    monkeypatch.setattr(DaemonCalls, "start", start_with_another_folder)
    if renumbered:
        renumber_inodes(monkeypatch)

    with pytest.raises(StartError) as refusal:
        launch(rig)

    assert refusal.value.code == "mount_changed"
    assert rig.leaves_no_container()


def test_a_mount_of_another_source_is_refused(rig, monkeypatch):
    """The engine resolves a source and a target at different moments, and a swap can hit only one.

    That race is played here: the request names the other folder, and the path is renamed and back.
    """
    rig.write({".vscode/tasks.json": "{}"})
    protected, aside = rig.workspace / ".vscode", rig.workspace / "aside"
    request_for = docker_engine.creation_request

    def with_the_home_folder(*args):
        request = request_for(*args)
        for mount in request["HostConfig"]["Mounts"]:
            if mount["Target"] == str(protected):
                mount["Source"] = str(rig.home)
        protected.rename(aside)
        aside.rename(protected)
        return request

    monkeypatch.setattr(docker_engine, "creation_request", with_the_home_folder)

    with pytest.raises(StartError, match=r"\.vscode is not what it was"):
        launch(rig)
