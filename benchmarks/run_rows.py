"""A whole `run` of one turn with an edit, against the same real CLI on the host."""

import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from common import fresh_rig
from harness import Row, at_most, medians, show
from support.model import ScriptedModel, script, write
from support.puppet import Editor
from support.rig import Rig, engine

from hermes_sandboxed_acp.agents.images import image_name
from hermes_sandboxed_acp.config.loader import load

MODELS = {"gemini": "gemini-2.5-pro", "codex": None}
COMMANDS = {"gemini": ["gemini", "--acp", "-m", MODELS["gemini"]], "codex": ["codex-acp"]}


def on_the_host(agent: str, folder: Path) -> Path:
    """The folder of the CLI's commands, with the same Node and CLI as in the image."""
    folder.mkdir(exist_ok=True)
    container = engine().containers.create(image_name(load(agent=agent).profile), ["true"])
    try:
        for path in ("/opt/agent", "/opt/acp-sandbox/node"):
            subprocess.run(
                [shutil.which("docker"), "cp", "-q", f"{container.id}:{path}", folder], check=True
            )
    finally:
        container.remove()
    return folder / "agent/node_modules/.bin"


def _allow(request: dict) -> dict:
    options = request["params"]["options"]
    chosen = next(option for option in options if option["kind"] == "allow_once")
    return {"result": {"outcome": {"outcome": "selected", "optionId": chosen["optionId"]}}}


def _rows(rig: Rig, agent: str, model: ScriptedModel) -> Iterator[Row]:
    given, edited = load(agent=agent).environment, rig.workspace / "notes.txt"
    prompt = script(write(edited, "A note.\n"))
    commands, home = on_the_host(agent, rig.folder / agent), rig.folder / agent / "home"
    # The host's CLI gets the profile's settings, and reaches the same server by its address.
    env = rig.env | given.env | model.env | {"HOME": str(home)}
    env.pop("CODEX_PATH", None)
    env["PATH"] = f"{commands}:{rig.folder / agent}/node/bin:{env['PATH']}"
    env |= dict.fromkeys(("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"), str(model.ca.path))
    env["GOOGLE_GEMINI_BASE_URL"] = f"https://{model.address}"
    for name, content in given.home_files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(content.replace("api.openai.com", model.address))

    def sandboxed() -> None:
        edited.unlink(missing_ok=True)
        flags = ["--model", MODELS[agent]] if MODELS[agent] else []
        done = rig.cli("run", "--json", "--agent", agent, *flags, prompt, env=model.env)
        assert json.loads(done.stdout)["changes"], done.stderr

    def unsandboxed(**more: str) -> float:
        """The client is already running, and the clock stops at the reply."""
        edited.unlink(missing_ok=True)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        began = time.perf_counter()
        process = subprocess.Popen(
            COMMANDS[agent], cwd=rig.workspace, env=env | more, start_new_session=True, **pipes
        )
        client = Editor(SimpleNamespace(workspace=rig.workspace, start=lambda *_, **__: process))
        client.on_request = _allow
        client.prompt(client.open(), prompt)
        taken = time.perf_counter() - began
        os.killpg(process.pid, signal.SIGTERM)
        client.leave()
        assert edited.exists()
        return taken

    compiled = {"NODE_COMPILE_CACHE": str(rig.folder / agent / "compiled")}
    # An agent that is terminated writes no cache.
    version = [COMMANDS[agent][0], "--version"]
    subprocess.run(version, env=env | compiled, stdin=subprocess.DEVNULL, capture_output=True)
    # As npm installs it, Gemini starts itself a second time. Our profile turns that off.
    as_installed = {"GEMINI_CLI_NO_RELAUNCH": ""}
    hosts = [partial(unsandboxed, **more) for more in ({}, compiled, as_installed)]
    ours, host, tuned, *plain = medians(
        sandboxed, *hosts[: 3 if agent == "gemini" else 2], rounds=9
    )
    work = f"Whole `run`, one turn with an edit, real {agent.title()}, against the host"
    if agent == "gemini":
        yield at_most(work, ours, host, 1)
        work = "The same, against the CLI without our profile's variables"
        yield Row(work, show(ours), show(plain[0]), f"{ours / plain[0]:.2f}x", "", None)
    else:
        yield Row(work, show(ours), show(host), f"{ours / host:.2f}x", "", None)
    work = "The same, against a host that also has Node's compile cache"
    yield Row(work, show(ours), show(tuned), f"{ours / tuned:.2f}x", "", None)


def rows() -> Iterator[Row]:
    with fresh_rig() as rig, ScriptedModel(rig.folder) as model:
        rig.configure(network=model.network)
        for agent in COMMANDS:
            yield from _rows(rig, agent, model)
