"""A Hermes user has one policy: `--hermes`, the placed skill, and the remedies shown in Hermes."""

import json
import re
import subprocess

import pytest
from support.hermes import KEYS, REPORT, Hermes, play, report_in

from hermes_sandboxed_acp.cli import cli
from hermes_sandboxed_acp.hermes.remedies import with_hermes_commands


def in_a_shell(hermes, line, env):
    """Runs `line` where Hermes' virtual environment is not on the PATH."""
    done = subprocess.run(
        ["sh", "-c", line],
        env=env | {"PATH": "/usr/bin:/bin"},
        cwd=hermes.rig.workspace,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done


def test_the_placed_skill_obeys_hermes_config_and_gets_only_the_profiles_key(hermes, rig):
    hermes.configure(acp_sandbox={"workspace": {"hide": ["salaries.csv"]}})
    with (hermes.home / ".env").open("a") as file:
        file.write("TELEGRAM_BOT_TOKEN=not-for-the-agent\n")
    rig.write({"salaries.csv": "private", "notes.txt": "public"})
    skill = next(hermes.home.rglob("sandboxed-agent/SKILL.md")).read_text()
    command = re.search(r"```sh\n\s*(.+) <<'TASK'", skill)[1].replace("PROJECT", ".")
    steps = [["shell", "cat salaries.csv notes.txt; env; touch made"], REPORT]
    done = in_a_shell(hermes, f"echo {play(steps)} | {command}", hermes.env)

    result = json.loads(done.stdout)
    output = report_in(result["text"])["output"]
    assert "public" in output and "private" not in output
    assert KEYS["JUNIE_API_KEY"] in output
    assert KEYS["CURSOR_API_KEY"] not in output and "not-for-the-agent" not in output
    assert not any(KEYS["JUNIE_API_KEY"] in log.read_text() for log in rig.state.rglob("*.jsonl"))
    assert f"{hermes.venv}/bin/acp-sandbox diff --hermes " in done.stderr

    apply = re.search(r"`([^`]+ apply [^`]+)`", skill)[1].replace("RUN_ID", result["run_id"])
    in_a_shell(hermes, apply, hermes.env)
    assert (rig.workspace / "made").exists()


def test_a_remedy_in_a_reply_can_be_pasted_into_any_shell(provider, rig):
    provider.home = rig.home / "another profile"
    provider.configure(workspace={"mode": "review"})
    content = provider.ask(play([["shell", "echo new > made"]])).choices[0].message.content
    assert "Changed 1 file: created made.\nYour folder is untouched." in content
    remedy = re.search(r"`(HERMES_HOME=[^`]+ diff --hermes [^`]+)`", content)[1]
    assert "+new" in in_a_shell(provider, remedy, rig.env).stdout


@pytest.mark.parametrize("name", cli.list_commands(None))
def test_a_command_that_reads_config_takes_hermes_and_its_remedies_say_so(name):
    options = {flag for option in cli.get_command(None, name).params for flag in option.opts}
    rewritten = with_hermes_commands(f"acp-sandbox {name}")
    assert rewritten.startswith("/")
    assert ("--config" in options) == ("--hermes" in options) == rewritten.endswith(" --hermes")


def test_models_and_doctor_find_the_key_in_hermes_env_only_when_asked(rig):
    hermes = Hermes(rig)
    hermes.configure()
    listed = rig.cli("models", "--agent", "junie", "--hermes", env=hermes.env)
    assert (listed.returncode, listed.stdout) == (0, "small  (Small)\nlarge  (Large)\n")

    # `doctor` describes the set-up before it finds that this engine is not there.
    env = hermes.env | {"DOCKER_HOST": f"unix://{rig.folder}/no.sock"}
    asked = rig.cli("doctor", "--agent", "junie", "--hermes", env=env).stdout
    unasked = rig.cli("doctor", "--agent", "junie", env=env).stdout
    assert "JUNIE_API_KEY (set)" in asked and "settings of its own" not in asked
    assert "JUNIE_API_KEY (not set)" in unasked and "Hermes has settings of its own" in unasked
