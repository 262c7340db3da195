"""The engine under test: Docker, unless scripts/engines/run has started another."""

import asyncio
import contextlib
import os
import subprocess
from dataclasses import replace

import pytest
from support.rig import IMAGE, eventually

from hermes_sandboxed_acp.config import loader
from hermes_sandboxed_acp.config.schema import Limits
from hermes_sandboxed_acp.engines.base import ContainerSpec
from hermes_sandboxed_acp.engines.choice import docker_client, open_engine

NAME = os.environ.get("ACP_SANDBOX_TEST_ENGINE", "docker")
_ADDRESSES = {
    name: os.environ[name] for name in ("KUBECONFIG", "XDG_RUNTIME_DIR") if name in os.environ
}
_KEYS = {
    "gvisor": {"runtime": "runsc"},
    "podman": {"engine": "podman"},
    "podman-elsewhere": {"engine": "podman"},
    "podman-new": {"engine": "podman"},
    "podman-rootless": {"engine": "podman"},
    "kubernetes": {
        "engine": "kubernetes",
        "kubernetes": {"cpu_request": 0.05, "memory_request": "64m"},
    },
}

collect_ignore = (
    [] if "ACP_SANDBOX_TEST_ENGINE" in os.environ else ["cluster", "disposable", "outages"]
)


class Target:
    name = NAME
    rootless = NAME in ("podman-rootless", "podman-new")
    remote = NAME in (
        "docker-elsewhere",
        "podman-elsewhere",
        "docker-tls",
        "docker-ssh",
        "docker-stale",
        "kubernetes",
    )
    mounts = not remote  # The engine would mount a folder, if it were asked to.
    copied = remote or NAME == "docker-folding"  # Direct mode works on a copy.

    def __init__(self, rig):
        self.rig = rig
        self.configure()

    def configure(self, **keys):
        base = _KEYS.get(NAME, {})
        if "kubernetes" in keys:
            keys["kubernetes"] = base["kubernetes"] | keys["kubernetes"]
        self.rig.configure(**base | keys)

    @contextlib.asynccontextmanager
    async def engine(self):
        engine = open_engine(loader.load().container)
        try:
            yield engine
        finally:
            await engine.close()

    def spec(self, *command, **changes):
        owner = (os.getuid() or 1001, os.getgid() or 1001)
        labels = {"acp-sandbox.workspace": str(self.rig.workspace)}
        return replace(
            ContainerSpec("test", IMAGE, command, owner, "/home/sandbox", Limits(), labels=labels),
            **changes,
        )

    def call(self, use):
        async def main():
            async with self.engine() as engine:
                return await use(engine)

        return asyncio.run(main())

    async def output_of(self, engine, spec):
        container = await engine.start(spec)
        try:
            output = b""
            while data := await container.read():
                output += data
            return output.decode() + container.stderr_tail()
        finally:
            await container.remove()

    def output(self, script, **changes):
        """Of a shell script that is the container's own command, with no supervisor."""
        return self.call(
            lambda engine: self.output_of(engine, self.spec("sh", "-c", script, **changes))
        )

    def containers(self):
        found = self.call(lambda engine: engine.containers())
        return [
            row
            for row in found
            if row.labels.get("acp-sandbox.workspace", "").startswith(f"{self.rig.folder}/")
        ]

    def leaves_no_container(self):
        return eventually(lambda: not self.containers())

    def remove_by_force(self, row):
        """As an administrator would, behind the owner's back."""
        if NAME == "kubernetes":
            subprocess.run(["kubectl", "delete", "pod", row.name], check=True)
        else:
            docker_client(loader.load().container).api.remove_container(row.name, force=True)

    def volumes(self, row=None):
        """The names of one container's volumes, or of all. A pod's are part of the pod."""
        if NAME == "kubernetes":
            return set()
        api = docker_client(loader.load().container).api
        if row is None:
            return {volume["Name"] for volume in api.volumes()["Volumes"] or ()}
        mounts = api.inspect_container(row.name)["Mounts"]
        return {mount["Name"] for mount in mounts if mount["Type"] == "volume"}

    def running(self):
        return [row for row in self.containers() if row.state == "running"]


@pytest.fixture
def target(rig, monkeypatch):
    rig.env |= _ADDRESSES
    for name, value in _ADDRESSES.items():
        monkeypatch.setenv(name, value)
    return Target(rig)
