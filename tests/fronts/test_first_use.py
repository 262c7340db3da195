"""What a new user meets first."""

import os
import pty

from support import puppet


def test_no_commands_summary_is_cut_short(rig):
    listed = rig.cli("--help").stdout.partition("Commands:")[2].strip().splitlines()
    assert len(listed) == 15 and not [line for line in listed if line.endswith("...")]


def test_a_mistyped_command_gets_a_suggestion(rig):
    done = rig.cli("docter")
    assert done.returncode == 2 and "Did you mean 'doctor'?" in done.stderr


def test_a_run_without_an_agent_lists_the_agents(rig):
    assert "cursor, gemini, junie, shell" in rig.run("Hello")["error"]["remedy"]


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
        assert terminal.readline().startswith(b"Still starting the sandbox")
        rig.write({"go": ""})
        assert owner.communicate(timeout=90)[0] == b"done\n"
