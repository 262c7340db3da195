"""What a new user meets first."""

import os
import pty
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from support import puppet

ROOT = Path(__file__).parents[2]


def test_a_mistyped_command_gets_a_suggestion(rig):
    done = rig.cli("docter")
    assert done.returncode == 2 and "Did you mean 'doctor'?" in done.stderr


def test_a_run_without_an_agent_lists_the_agents(rig):
    assert "gemini, junie, opencode, shell" in rig.run("Hello")["error"]["remedy"]


def test_the_policy_spells_limits_as_the_config_does(rig):
    rig.configure(limits={"memory": "1536m"})
    shown = " ".join(rig.cli("policy").stdout.split())
    assert "limits.memory: 1.5g " in shown and "limits.cpus: 2 " in shown


def test_a_slow_start_is_mentioned_on_a_terminal(rig):
    puppet.install(
        rig, env={"PUPPET_START": "import time\nwhile not os.path.exists('go'): time.sleep(0.05)"}
    )
    ours, theirs = pty.openpty()
    owner = rig.start("run", "say('done')", stderr=theirs)
    os.close(theirs)

    with open(ours, "rb") as terminal:
        assert b"Starting the agent...\r\n" in iter(terminal.readline, b"")
        rig.write({"go": ""})
        assert owner.communicate(timeout=90)[0] == b"done\n"


def test_native_windows_is_sent_to_wsl(rig):
    """Windows cannot be had here, so this has its name and lacks its missing modules."""
    program = (
        "import sys, click, platformdirs\n"
        "sys.platform = 'win32'\n"
        "sys.modules.update(fcntl=None, pwd=None, resource=None, termios=None)\n"
        "from hermes_sandboxed_acp.cli import main; main()"
    )
    owner = rig.start("run", "Hello", program=[sys.executable, "-c", program], text=True)
    said = owner.communicate()[1]
    assert owner.returncode == 3 and "Use WSL" in said and "Traceback" not in said


def test_an_intel_mac_gets_the_last_cryptography_that_has_a_wheel_for_it():
    def allows(version, **machine):
        declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
        pinned = (ROOT / "constraints.txt").read_text().splitlines()
        lines = [line for line in (*declared, *pinned) if line.startswith("cryptography")]
        wanted = map(Requirement, lines)
        return all(
            version in r.specifier for r in wanted if not r.marker or r.marker.evaluate(machine)
        )

    assert allows("48.0.1", sys_platform="darwin", platform_machine="x86_64")
    assert not allows("51.0.1", sys_platform="darwin", platform_machine="x86_64")
    assert not allows("48.0.1", sys_platform="darwin", platform_machine="arm64")
