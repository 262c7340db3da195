"""`acp-sandbox agents`, and the switch that brokers the keys of Junie and Cursor."""

import json

import pytest
from support.hermes import vendor_image


def test_each_profile_is_listed_with_its_version_image_and_key(rig):
    rig.configure(agents={"mine": {"image": "absent.example/mine", "command": "mine"}})
    env = {"GEMINI_API_KEY": "a-key-of-the-user"}

    table = rig.cli("agents", env=env).stdout
    listed = json.loads(rig.cli("agents", "--json", env=env).stdout)["agents"]

    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in table.splitlines()}
    assert rows["gemini"].startswith("0.72.0 built GEMINI_API_KEY (brokered) the real CLI")
    assert rows["junie"].startswith("2777.8 not built needs JUNIE_API_KEY or a login a scripted")
    assert rows["mine"] == "- not built needs none -"
    assert [one["name"] for one in listed if not one["tested"]] == ["mine"]
    assert "a-key-of" not in table + json.dumps(listed)


def test_the_list_needs_no_engine(rig):
    done = rig.cli("agents", env={"DOCKER_HOST": f"unix://{rig.folder}/none.sock"})
    assert done.returncode == 0 and "unknown" in done.stdout
    assert done.stderr.count("does not answer") == 1


@pytest.mark.parametrize("agent", ["junie", "cursor"])
def test_one_line_brokers_the_key_and_doctor_offers_it(rig, agent):
    variable, key = f"{agent.upper()}_API_KEY", "the-real-key-of-the-user"

    def outputs(**keys):
        rig.configure(agents={agent: {"image": vendor_image(), **keys}})
        doctor = rig.cli("doctor", "--agent", agent, env={variable: key})
        inside = rig.cli("exec", "--agent", agent, "--", "env", env={variable: key})
        assert doctor.returncode == 0, doctor.stdout + doctor.stderr
        return doctor.stdout, inside.stdout

    said, inside = outputs()
    assert f"`agents: {{{agent}: {{broker: true}}}}`" in said and "placeholder" not in inside

    said, inside = outputs(broker=True)
    assert f"{variable} (set): broker" in said and "broker: true" not in said
    assert f"{variable}=acp-sandbox-placeholder" in inside
    assert ("AGENT_CLI_CREDENTIAL_STORE=memory" in inside) == (agent == "cursor")


def test_a_real_key_on_a_command_line_gets_a_warning(rig):
    rig.configure(credentials=[{"env": "KEY", "mode": "direct", "flag": "--auth"}])
    assert "KEY goes on a command line" in rig.exec("true").stderr
