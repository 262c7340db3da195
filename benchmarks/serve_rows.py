"""The real Gemini CLI's start to its first session, sandboxed and on the host."""

import subprocess
import time
from collections.abc import Iterator
from types import SimpleNamespace

from common import fresh_rig
from harness import Row, at_most, medians
from hermes_rows import gemini_on_the_host
from support.puppet import Editor

from hermes_sandboxed_acp.config.loader import load

KEY = {"GEMINI_API_KEY": "a-dummy-key-for-the-benchmark"}


def _first_session(rig, *flags, **options) -> float:
    began = time.perf_counter()
    editor = Editor(rig, *flags, **options)
    editor.open()
    taken = time.perf_counter() - began
    editor.process.terminate()
    editor.leave()
    return taken


def rows() -> Iterator[Row]:
    with fresh_rig() as rig:
        profile, launch = load(agent="gemini"), gemini_on_the_host(rig.folder)
        rig.configure(network={"hosts": dict.fromkeys(profile.network.allow, "127.0.0.1")})
        for name, content in profile.home_files.items():
            (rig.home / name).parent.mkdir(parents=True, exist_ok=True)
            (rig.home / name).write_text(content)

        def start_on_the_host(*_, **__) -> subprocess.Popen:
            env = {**rig.env, **profile.env, **profile.untrusted_project.env, **KEY}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            return subprocess.Popen([launch["command"], *launch["args"]], cwd=rig.workspace, env=env, **pipes)

        host = SimpleNamespace(workspace=rig.workspace, start=start_on_the_host)
        taken = medians(
            lambda: _first_session(rig, "--agent", "gemini", env=KEY, stderr=subprocess.DEVNULL),
            lambda: _first_session(host),
            rounds=5,
        )
    yield at_most("Start to first session, real Gemini CLI, through `serve`, against the host", *taken, 1.35)
