"""Runs the real command against the real engine, as a user would."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import docker
import yaml

IMAGE = "acp-sandbox-test:base"  # scripts/test gives the base image this name
COMMAND = str(Path(sys.executable).with_name("acp-sandbox"))
SUPPORT = Path(__file__).parent

_INHERITED = ("PATH", "LANG", "DOCKER_", "ACP_SANDBOX_TEST_")
_ENGINE = docker.from_env  # reads the environment before any test has changed it
_OUTER_ENV = dict(os.environ)


def engine():
    return _ENGINE(environment=_OUTER_ENV)


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return value


def _exists(container):
    """A restarted Docker may go on listing a container that it has removed."""
    try:
        return engine().api.inspect_container(container)
    except docker.errors.NotFound:
        return None


class Rig:
    def __init__(self, folder):
        self.folder = folder
        self.workspace, self.home, self.state = (
            folder / "project",
            folder / "home",
            folder / "state",
        )
        self.workspace.mkdir()
        self.home.mkdir()
        self.config_file = self.home / ".config/acp-sandbox/config.yaml"
        self.env = {
            name: value for name, value in _OUTER_ENV.items() if name.startswith(_INHERITED)
        }
        self.env |= {"HOME": str(self.home), "ACP_SANDBOX_HOME": str(self.state)}
        self._processes = []

    def configure(self, **keys):
        """Write the user's config file, with `keys` under `acp_sandbox`."""
        self.config_file.parent.mkdir(parents=True, exist_ok=True)
        self.config_file.write_text(yaml.safe_dump({"acp_sandbox": keys}))

    def write(self, files):
        for name, content in files.items():
            path = self.workspace / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def cli(self, *args, env=None, **options):
        options = {"cwd": self.workspace, "text": True, "timeout": 240, **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.run(
            [COMMAND, *map(str, args)], env=self.env | (env or {}), capture_output=True, **options
        )

    def start(self, *args, env=None, program=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {"cwd": self.workspace, **pipes, **options}
        process = subprocess.Popen(
            [*(program or [COMMAND]), *map(str, args)], env=self.env | (env or {}), **options
        )
        self._processes.append(process)
        return process

    def exec(self, script, *flags, **options):
        """A shell script under `acp-sandbox exec`."""
        return self.cli("exec", "--image", IMAGE, *flags, "--", "sh", "-c", script, **options)

    def run(self, *args, **options):
        """`acp-sandbox run --json`: its object, plus `status` and `stderr`."""
        done = self.cli("run", "--json", *args, **options)
        assert done.stdout, done.stderr
        return {**json.loads(done.stdout), "status": done.returncode, "stderr": done.stderr}

    def turn(self, script, *flags, **options):
        """A turn of the bundled shell agent."""
        return self.run("--agent", "shell", "--image", IMAGE, *flags, script, **options)

    def containers(self):
        """This test's containers: those whose workspace is in its folder, or whose log is."""
        found = engine().api.containers(all=True, filters={"label": "acp-sandbox"})
        ours = [
            c
            for c in found
            if c["Labels"].get("acp-sandbox.workspace", "").startswith(f"{self.folder}/")
            or (self.state / f"audit/{c['Labels']['acp-sandbox']}.jsonl").exists()
        ]
        return [c for c in ours if c["Names"] or _exists(c)]

    def leaves_no_container(self):
        """A command returns once nothing runs inside, and the container's removal follows."""
        return eventually(lambda: not self.containers())

    def stop(self):
        for process in self._processes:
            process.kill()
            process.wait()
