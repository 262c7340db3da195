"""The real Gemini CLI's start to its first session, sandboxed and on the host."""

import subprocess
import time
from collections.abc import Iterator
from types import SimpleNamespace

from common import fresh_rig
from harness import Row, at_most, medians, show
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
        for name, content in profile.environment.home_files.items():
            (rig.home / name).parent.mkdir(parents=True, exist_ok=True)
            (rig.home / name).write_text(content)

        def host(**more: str) -> SimpleNamespace:
            env = {
                **rig.env,
                **profile.environment.env,
                **profile.environment.untrusted_project.env,
                **KEY,
                **more,
            }
            env["PATH"] = f"{rig.folder}/node/bin:{env['PATH']}"
            pipes = {
                "stdin": subprocess.PIPE,
                "stdout": subprocess.PIPE,
                "stderr": subprocess.DEVNULL,
            }
            command = [launch["command"], *profile.profile.args]
            return SimpleNamespace(
                workspace=rig.workspace,
                start=lambda *_, **__: subprocess.Popen(
                    command, cwd=rig.workspace, env=env, **pipes
                ),
            )

        tuned = host(NODE_COMPILE_CACHE=str(rig.folder / "compiled"))
        subprocess.run(  # an agent that is terminated writes no cache
            [rig.folder / "node/bin/node", launch["command"], "--version"],
            env={
                **rig.env,
                **profile.environment.env,
                "NODE_COMPILE_CACHE": str(rig.folder / "compiled"),
            },
            check=True,
            stdout=subprocess.DEVNULL,
        )
        ours, as_installed, compiled = medians(
            lambda: _first_session(rig, "--agent", "gemini", env=KEY, stderr=subprocess.DEVNULL),
            lambda: _first_session(host()),
            lambda: _first_session(tuned),
            rounds=9,
        )
    yield at_most(
        "Start to first session, real Gemini CLI, through `serve`, against the host",
        ours,
        as_installed,
        1.35,
    )
    work = "The same, against a host that also has Node's compile cache"
    yield Row(work, show(ours), show(compiled), f"{ours / compiled:.2f}x", "", None)
