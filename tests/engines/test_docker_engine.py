"""The Docker engine's failures, races and odd paths, against the real daemon."""

import asyncio
import contextlib
import dataclasses
import hashlib
import io
import json
import os
import socket
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import pytest
from support.rig import COMMAND, IMAGE, engine, eventually

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.config.schema import Limits
from hermes_sandboxed_acp.engines import owner
from hermes_sandboxed_acp.engines.base import Mount, Scratch, Sharing
from hermes_sandboxed_acp.engines.docker import calls
from hermes_sandboxed_acp.engines.docker.connection import connect
from hermes_sandboxed_acp.engines.docker.discovery import find_address
from hermes_sandboxed_acp.errors import StartError, TransientStartError
from hermes_sandboxed_acp.policy.secrets.redaction import Redactor
from hermes_sandboxed_acp.report.reporter import Reporter
from hermes_sandboxed_acp.sandbox.lifecycle import Sandbox


def failure_of(target, *command, **changes):
    with pytest.raises(StartError) as failure:
        target.call(lambda sandboxes: sandboxes.start(target.spec(*command, **changes)))
    assert failure.value.remedy
    return failure.value


def inspect(target, **changes):
    async def look(sandboxes):
        container = await sandboxes.start(target.spec("cat", **changes))
        try:
            return engine().api.inspect_container(container.name)
        finally:
            await container.remove()

    return target.call(look)


@pytest.fixture
def derived_image():
    tag = f"acp-sandbox-test:{uuid.uuid4().hex}"

    def build(lines):
        recipe = io.BytesIO(f"FROM {IMAGE}\n{lines}".encode())
        engine().images.build(fileobj=recipe, tag=tag, rm=True, network_mode="none")
        return tag

    yield build
    engine().api.remove_image(tag, force=True)


@pytest.fixture
def forwarder(rig, monkeypatch, tmp_path_factory):
    """A socket in front of the daemon. It drops a request that holds a word of `drop`."""
    real, path, drop = str(find_address("docker").socket), tmp_path_factory.mktemp("s") / "s", []

    def copy(source, sink):
        with contextlib.suppress(OSError):
            while (data := source.recv(65536)) and not any(word in data for word in drop):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def serve():
        with contextlib.suppress(OSError):
            while near := listener.accept()[0]:
                (far := socket.socket(socket.AF_UNIX)).connect(real)
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=copy, args=ends, daemon=True).start()

    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        threading.Thread(target=serve, daemon=True).start()
        monkeypatch.setenv("DOCKER_HOST", f"unix://{path}")
        yield drop
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.thorough
def test_no_early_output_is_lost_in_100_launches(target):
    async def launches(sandboxes):
        slots = asyncio.Semaphore(4)

        async def launch(number):
            async with slots:
                return await target.output_of(sandboxes, target.spec("echo", str(number)))

        return await asyncio.gather(*map(launch, range(100)))

    assert target.call(launches) == [f"{number}\n" for number in range(100)]


def test_a_sweep_takes_what_dead_owners_left_and_nothing_else(target, rig):
    ask = "from hermes_sandboxed_acp.engines.owner import this_process; print(this_process())"
    dead = subprocess.run(
        [sys.executable, "-c", ask], capture_output=True, text=True, check=True
    ).stdout.strip()
    owners = {
        "dead, never started": dead,
        "dead, running": dead,
        "an earlier process with our pid": owner.this_process().rpartition("-")[0] + "-1",
        "live": owner.this_process(),
        "another machine": "0123456789abcdef-" + dead.partition("-")[2],
        "the user's own, from our image": None,
    }
    api = engine().api
    try:
        for name, label in owners.items():
            labels = {"acp-sandbox": name, "acp-sandbox.workspace": str(rig.workspace)}
            labels |= {owner.OWNER_LABEL: label} if label else {}
            made = api.create_container(
                IMAGE, ["sleep", "600"], labels=labels, network_disabled=True
            )
            if name == "dead, running":
                with contextlib.suppress(OSError):  # another test's sweep may be quicker
                    api.start(made)

        target.call(lambda sandboxes: sandboxes.sweep())

        assert {row["Labels"]["acp-sandbox"] for row in rig.containers()} == set(list(owners)[3:])
    finally:
        for row in rig.containers():
            api.remove_container(row["Id"], force=True)


def test_another_machines_container_is_swept_only_when_long_abandoned():
    labels = {owner.OWNER_LABEL: "0123456789abcdef-1-1"}
    assert owner.is_leftover(labels, running=False, age=2 * owner.ABANDONED_SECONDS)
    assert not owner.is_leftover(labels, running=True, age=2 * owner.ABANDONED_SECONDS)


def test_the_engine_is_told_the_whole_fence(target, rig):
    inspected = inspect(
        target, limits=Limits(cpus=4096), mounts=[Mount(rig.workspace, "/project", False)]
    )

    host = inspected["HostConfig"]
    assert (host["NetworkMode"], host["LogConfig"]["Type"], host["CapDrop"]) == (
        "none",
        "none",
        ["ALL"],
    )
    assert (host["AutoRemove"], host["Init"], host["SecurityOpt"]) == (
        True,
        False,
        ["no-new-privileges"],
    )
    assert host["Memory"] == host["MemorySwap"] == 4 << 30
    assert host["NanoCpus"] == engine().info()["NCPU"] * 10**9
    assert {mount["Destination"]: mount["RW"] for mount in inspected["Mounts"]} == {
        "/project": True,
        "/etc/passwd": False,
        "/etc/group": False,
        "/etc/hosts": False,
        "/etc/resolv.conf": False,
    }


@pytest.mark.parametrize("state", ["up", "down"])
def test_a_container_that_was_given_a_network_after_all_runs_nothing(rig, monkeypatch, state):
    """The interface is the test's own, and leads to the tests' empty namespace."""
    start = calls.DaemonCalls.start

    def start_with_an_interface(daemon, name, *others):
        start(daemon, name, *others)
        pid, outer = (
            str(engine().api.inspect_container(name)["State"]["Pid"]),
            f"v{uuid.uuid4().hex[:8]}",
        )
        subprocess.run(
            ["ip", "link", "add", outer, "type", "veth", "peer", "name", "eth7", "netns", pid],
            check=True,
        )
        subprocess.run(
            ["nsenter", "--net", "--target", pid, "ip", "link", "set", "eth7", state], check=True
        )

    async def open_sandbox():
        async with Sandbox(
            load(flags={"image": IMAGE}), rig.workspace, Reporter(Redactor())
        ) as sandbox:
            return sandbox.running

    monkeypatch.setattr(calls.DaemonCalls, "start", start_with_an_interface)
    if state == "down":
        assert asyncio.run(open_sandbox())
    else:
        with pytest.raises(StartError, match="the network interface eth7") as refusal:
            asyncio.run(open_sandbox())
        assert refusal.value.code == "not_isolated"
    assert rig.leaves_no_container()


def test_under_selinux_every_mount_is_labelled(target, rig, monkeypatch):
    """Only the report of SELinux is scripted. The engine that takes the request is real."""

    def reporting_selinux(kind):
        daemon = connect(kind)
        return dataclasses.replace(daemon, info=daemon.info | {"SecurityOptions": ["name=selinux"]})

    monkeypatch.setattr(calls, "connect", reporting_selinux)

    mounts = inspect(target, mounts=[Mount(rig.workspace, "/project", False)])["Mounts"]
    assert sorted(mount["Mode"] for mount in mounts) == ["ro,z"] * 4 + ["rw,z"]
    assert (
        failure_of(target, "cat", mounts=[Mount(rig.workspace, "/a:b", True)]).code
        == "mount_refused"
    )


def test_commas_and_colons_in_paths_are_only_names(target, rig):
    odd = 'a,ro=false:rw "é"'
    rig.write({f"{odd}/file": "seen", f"{odd}/{odd}/secret": "hidden"})
    folder = rig.workspace / odd
    mounts = [Mount(folder, str(folder), True), Scratch(str(folder / odd), 0, True)]

    assert (
        target.output(f"cd '{folder}'; cat file */secret 2>&-; touch x 2>&- || echo", mounts=mounts)
        == "seen\n"
    )


def test_the_images_entrypoint_user_and_health_check_are_overridden(target, derived_image):
    image = derived_image('ENTRYPOINT ["false"]\nUSER 7\nHEALTHCHECK CMD true')

    config = inspect(target, image=image)["Config"]

    assert (config["Entrypoint"], config["User"]) == (["cat"], "{}:{}".format(*target.spec().owner))
    assert config["Healthcheck"]["Test"] == ["NONE"]


def test_an_image_without_python_is_one_message(rig, derived_image):
    done = rig.cli("exec", "--image", derived_image("ENV PATH=/nowhere"), "--", "true")
    cause, remedy = done.stderr.splitlines()
    assert (done.returncode, "has no python3" in cause, "Add python3" in remedy) == (
        125,
        True,
        True,
    )
    assert rig.leaves_no_container()


def test_a_launch_mounts_no_socket_and_sweeps_what_a_dead_owner_left(rig):
    labels = {
        "acp-sandbox.workspace": str(rig.workspace),
        owner.OWNER_LABEL: f"{owner.process_table()}-1-dead",
    }
    engine().api.create_container(IMAGE, ["true"], labels=labels, network_disabled=True)

    live = rig.start("exec", "--image", IMAGE, "--", "sh", "-c", "echo ready; cat")

    assert live.stdout.readline() == b"ready\n"
    eventually(lambda: [row["State"] for row in rig.containers()] == ["running"])
    sources = [
        Path(mount["Source"]) for mount in rig.containers()[0]["Mounts"] if mount["Type"] == "bind"
    ]
    assert rig.workspace in sources
    assert all(source.is_relative_to(rig.folder) and not source.is_socket() for source in sources)


def test_an_unknown_runtime_is_an_error_not_a_fallback(target):
    target.configure(runtime="absent")
    assert failure_of(target, "cat").code == "runtime_missing"


@pytest.mark.parametrize(
    "variables",
    [
        {"DOCKER_HOST": "unix:///absent.sock"},
        {"DOCKER_HOST": "tcp://127.0.0.1:1"},
        {"DOCKER_HOST": "nonsense://x"},
        {"DOCKER_HOST": "tcp://127.0.0.1:1", "DOCKER_TLS_VERIFY": "1"},
        {"DOCKER_HOST": "", "DOCKER_CONTEXT": "absent"},
    ],
)
def test_an_engine_that_is_not_there_is_a_final_error(target, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    error = failure_of(target, "cat")
    assert (type(error), error.code) == (StartError, "engine_unreachable")


def test_a_socket_that_is_not_ours_to_use_is_one_message(rig, forwarder):
    os.chmod(find_address("docker").socket, 0)
    as_anyone = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override"]
    environment = rig.env | {"DOCKER_HOST": os.environ["DOCKER_HOST"]}
    command = [*as_anyone, COMMAND, "exec", "--image", IMAGE, "--", "true"]

    done = subprocess.run(
        command, env=environment, cwd=rig.workspace, capture_output=True, text=True
    )

    cause, remedy = done.stderr.splitlines()
    assert (done.returncode, "no permission" in cause, "group" in remedy) == (125, True, True)


def test_the_current_context_names_the_engine(target, rig, monkeypatch):
    url = find_address("docker").url
    meta = rig.home / ".docker/contexts/meta" / hashlib.sha256(b"mine").hexdigest() / "meta.json"
    meta.parent.mkdir(parents=True)
    meta.write_text(
        json.dumps({"Name": "mine", "Metadata": {}, "Endpoints": {"docker": {"Host": url}}})
    )
    settings = {
        "currentContext": "mine",
        "proxies": {"default": {"httpProxy": "http://user:secret@proxy.test"}},
    }
    (rig.home / ".docker/config.json").write_text(json.dumps(settings))
    monkeypatch.delenv("DOCKER_HOST", raising=False)

    environment = target.output("env")

    assert "HOME=/home/sandbox" in environment
    assert "proxy.test" not in environment


@pytest.mark.parametrize("request_word", [b"/_ping", b"/create", b"/attach", b"/start"])
def test_a_dropped_connection_is_transient_and_leaves_nothing(target, rig, forwarder, request_word):
    forwarder.append(request_word)
    assert type(failure_of(target, "cat")) is TransientStartError
    assert rig.leaves_no_container()


def test_an_engine_behind_a_forwarder_is_found_to_share_files(target, rig, forwarder):
    sharing = target.call(lambda sandboxes: sandboxes.sharing(IMAGE, rig.workspace))
    assert sharing is Sharing.SHARED
    assert not os.listdir(rig.workspace)


def test_a_frozen_engine_does_not_hang_the_exit(rig, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "s"
    program = """
import asyncio
from hermes_sandboxed_acp.config.schema import ContainerSettings
from hermes_sandboxed_acp.engines import blocking, choice
blocking.FIRST_CONTACT_SECONDS = 3600
asyncio.run(asyncio.wait_for(choice.open_engine(ContainerSettings()).containers(), 0.5))
"""
    with socket.create_server(str(path), family=socket.AF_UNIX):
        environment = rig.env | {"DOCKER_HOST": f"unix://{path}"}
        done = subprocess.run(
            [sys.executable, "-c", program], env=environment, capture_output=True, timeout=100
        )
    assert done.stderr.endswith(b"TimeoutError\n")


def test_a_workspace_that_cannot_be_read_inside_fails_before_the_prompt(rig):
    rig.write({"file": "1"})
    os.chown(rig.workspace, 1001, 1001)
    rig.workspace.chmod(0)

    result = rig.turn("echo ran")

    assert (result["status"], result["text"]) == (3, ""), result
    assert result["error"]["remedy"]


def test_a_workspace_that_holds_the_key_to_the_engine_is_refused(rig):
    rig.write(dict.fromkeys(("tls/ca.pem", "tls/cert.pem", "tls/key.pem", "cluster.yaml"), ""))
    tls = {"DOCKER_HOST": "tcp://127.0.0.1:1", "DOCKER_CERT_PATH": str(rig.workspace / "tls")}
    assert rig.turn("true", env=tls)["error"]["code"] == "workspace_refused"

    rig.configure(engine="kubernetes")
    assert (
        rig.turn("true", env={"KUBECONFIG": "cluster.yaml"})["error"]["code"] == "workspace_refused"
    )
    assert rig.turn("true")["error"]["code"] == "engine_unreachable"
