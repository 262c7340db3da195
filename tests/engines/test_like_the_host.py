"""The user's groups and umask inside, and what the user is told when memory runs out."""

import json
import os
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import puppet
from support.rig import COMMAND, Rig

from hermes_sandboxed_acp.config.kubernetes import Kubernetes
from hermes_sandboxed_acp.config.schema import Limits
from hermes_sandboxed_acp.engines.base import Mount
from hermes_sandboxed_acp.engines.docker import groups
from hermes_sandboxed_acp.engines.docker.address import Address
from hermes_sandboxed_acp.engines.docker.daemon import Daemon
from hermes_sandboxed_acp.engines.kubernetes import manifest

USER, COLLEAGUE, TEAM, STRANGERS = 1001, 1002, 4242, 4343
ACL = "system.posix_acl_access"
# The owner and the colleague may write, the group may read, and others may not.
COLLEAGUE_MAY_WRITE = struct.pack("<I", 2) + b"".join(
    struct.pack("<HHi", *entry)
    for entry in ((1, 6, -1), (2, 6, COLLEAGUE), (4, 4, -1), (16, 6, -1), (32, 0, -1))
)

WORK = """
import subprocess
for name in ("mine", "team/theirs", "listed", "by-acp"):
    answer = request("fs/write_text_file", path=os.path.abspath(name), content="new")
    assert "error" not in answer, answer
open("team/made", "w").close()
subprocess.run("cd; mkdir -p .npm/locked/in locked/in; chmod 0 .npm/locked locked", shell=True)
report([os.getgroups(), open("team/read").read(), os.access("closed", os.R_OK),
        subprocess.run(["id", "-Gn"], capture_output=True).returncode])
"""


@pytest.fixture
def users_rig():
    """Unlike pytest's own folder, this is one that an ordinary user can get to."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        yield Rig(Path(name).resolve())


def test_an_ordinary_user_has_their_groups_and_umask_and_can_free_what_is_kept(users_rig):
    rig = users_rig
    owners = {
        "mine": (USER, TEAM, 0o640),
        "listed": (USER, USER, 0o660),
        "team/theirs": (COLLEAGUE, TEAM, 0o660),
        "team/read": (COLLEAGUE, TEAM, 0o660),
        "closed": (COLLEAGUE, STRANGERS, 0o660),
    }
    rig.write(dict.fromkeys(owners, "the old text"))
    puppet.install(rig)
    subprocess.run(["chown", "-R", f"{USER}:{USER}", rig.folder], check=True)
    for name, (uid, gid, mode) in {**owners, "team": (COLLEAGUE, TEAM, 0o2775)}.items():
        os.chown(rig.workspace / name, uid, gid)
        os.chmod(rig.workspace / name, mode)
    os.setxattr(rig.workspace / "listed", ACL, COLLEAGUE_MAY_WRITE)
    socket = rig.env.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
    # The caller keeps the right to read, since the interpreter may be root's alone.
    user = ["setpriv", f"--reuid={USER}", f"--regid={USER}"]
    user += [f"--groups=0,{TEAM},{os.stat(socket).st_gid}"]
    user += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    options = {"cwd": rig.workspace, "env": rig.env, "capture_output": True, "umask": 0o002}

    done = subprocess.run([*user, COMMAND, "run", "--json", WORK], input=b"", **options)

    inside, *rest = puppet.reported(json.loads(done.stdout))
    assert ({*inside} - {USER}, rest) == ({TEAM}, ["the old text", False, 0])
    made = {"team/made": (USER, TEAM, 0o664), "by-acp": (USER, USER, 0o664)}
    for name, expected in (owners | made).items():
        found = (rig.workspace / name).stat()
        assert (found.st_uid, found.st_gid, found.st_mode & 0o777) == expected, name
    for name in ("mine", "team/theirs", "listed"):
        assert (rig.workspace / name).read_text() == "new"
    assert os.getxattr(rig.workspace / "listed", ACL) == COLLEAGUE_MAY_WRITE
    assert not list(rig.state.glob("rooms/*")) and list(rig.state.glob("private/*/caches"))
    subprocess.run([*user, COMMAND, "prune", "--caches"], check=True, **options)
    assert not [*rig.state.glob("private/*/caches"), *rig.state.glob("private/evicted-*")]


def test_the_group_of_the_engines_socket_stays_out_and_a_rootless_engine_is_explained(
    target, rig, monkeypatch
):
    (socket := rig.folder / "engine.sock").touch()
    os.chown(socket, 0, STRANGERS)
    os.chown(rig.workspace, COLLEAGUE, TEAM)
    monkeypatch.setattr(os, "getgroups", lambda: [0, TEAM, STRANGERS])
    mounts = [Mount(rig.workspace, str(rig.workspace), False)]
    spec = target.spec("true", owner=(os.geteuid(), USER), mounts=mounts)
    rootful, rootless = (
        Daemon(Address(f"unix://{socket}"), None, True, {"Rootless": value})
        for value in (False, True)
    )

    assert list(groups.container_groups(spec, rootful)) == [TEAM]
    assert groups.lost_groups_warning(spec, rootful) == []
    assert groups.container_groups(spec, rootless) == {}
    assert "cannot give the agent your group" in groups.lost_groups_warning(spec, rootless)[0]


def test_a_pods_shared_memory_follows_its_limit(target):
    spec = target.spec("true", limits=Limits(memory=1 << 30))

    pod = manifest.sandbox_pod("name", spec, Kubernetes(), 90, cut_off=True)["spec"]

    mounts = {mount["mountPath"]: mount["name"] for mount in pod["containers"][0]["volumeMounts"]}
    volumes = {volume["name"]: volume["emptyDir"] for volume in pod["volumes"]}
    assert volumes[mounts["/dev/shm"]] == {"medium": "Memory", "sizeLimit": str(1 << 29)}


def test_each_turn_in_which_the_memory_limit_killed_a_command_says_so(rig):
    puppet.install(rig, limits={"memory": "96m"})
    hoard = """os.system("python3 -c 'bytes(1).ljust(300 << 20)'"); say("done")"""
    with open(rig.folder / "stderr", "w") as stderr:
        editor = puppet.Editor(rig, stderr=stderr)
    session = editor.open()

    def told_after(script):
        before = len((rig.folder / "stderr").read_text())
        text = "".join(editor.prompt(session, script))
        assert "done" in text
        return text + (rig.folder / "stderr").read_text()[before:]

    assert "(96 MiB), which has killed a process. Raise limits.memory." in told_after(hoard)
    assert "memory" not in told_after("say('done')")
    assert "killed 2 processes" in told_after(hoard)
