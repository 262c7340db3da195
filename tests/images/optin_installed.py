"""The main job from an installed copy. `scripts/test --installs` runs this for each copy."""

import os
import subprocess
from pathlib import Path

import pytest
import support.rig
from support.hermes import Hermes
from support.model import ScriptedModel, script, shell, write

from hermes_sandboxed_acp.agents.images import image_name
from hermes_sandboxed_acp.config.loader import load, profile_names

VENV = Path(os.environ["ACP_SANDBOX_TEST_INSTALLED"])
# A build reuses the set-up's layers only with the same roots, and each Python has its own default.
TRUSTED_ROOTS = {name: value for name, value in os.environ.items() if name.startswith("SSL_CERT_")}


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    monkeypatch.setattr(support.rig, "COMMAND", str(VENV / "bin/acp-sandbox"))


def test_it_carries_every_recipe_and_the_plugin(rig):
    program = (
        "from hermes_sandboxed_acp import state\n"
        "from hermes_sandboxed_acp.agents.images import image_name\n"
        "from hermes_sandboxed_acp.config.loader import load, profile_names\n"
        "print(next(state.shipped('hermes-plugin').rglob('*.py')))\n"
        "print(*(image_name(load(agent=name).profile) for name in profile_names()))"
    )
    plugin, *tags = subprocess.check_output(
        [VENV / "bin/python", "-c", program], cwd=rig.home, text=True
    ).split()
    assert Path(plugin).is_relative_to(VENV)
    assert tags == [image_name(load(agent=name).profile) for name in profile_names()]


@pytest.mark.parametrize(
    "args", [["--help"], ["build", "shell"], ["doctor", "--agent", "shell"], ["policy"], ["ps"]]
)
def test_a_command_works(rig, args):
    done = rig.cli(*args, env=TRUSTED_ROOTS)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Warning:" not in done.stderr


def test_a_real_agent_completes_a_turn_with_a_brokered_key(rig):
    with ScriptedModel(rig.folder) as model:
        rig.configure(network=model.network)
        prompt = script(write(rig.workspace / "a.txt", "a\n"), shell("cp a.txt b.txt"))
        result = rig.run("--agent", "codex", prompt, env=model.env)
    assert (result["status"], result["text"]) == (0, "Done."), result
    assert (rig.workspace / "b.txt").read_text() == "a\n"


def test_hermes_completes_a_turn_of_the_real_gemini(rig):
    hermes = Hermes(rig, VENV)
    with ScriptedModel(rig.folder) as model:
        hermes.configure(acp_sandbox={"network": model.network, "permission": "allow"})
        assert hermes.install().returncode == 0
        prompt = script(shell("ls /sys/class/net > interfaces"), say="All done.")
        done = hermes.oneshot(
            prompt, "--provider", "gemini-acp-sandboxed", "-m", "default", env=model.env
        )
    assert "All done." in done.stdout, done.output
    assert (rig.workspace / "interfaces").read_text() == "lo\n"
