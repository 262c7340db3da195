import json
import socket

import pytest
from support.rig import IMAGE, engine

from hermes_sandboxed_acp.cli.canary import CANARY_VARIABLE, Canary

KEY = "dummy-key-of-the-doctor-test"


def doctor(rig, agent, env=None, flags=(), **keys):
    """With the shell agent in the place of the profile's CLI."""
    stand_in = {
        "image": IMAGE,
        "command": ["python3", "~/agent.py"],
        "args": [],
        "bundled_files": {"agent.py": "inside_shell_agent.py"},
    }
    rig.configure(agents={agent: stand_in | keys})
    return rig.cli("doctor", "--agent", agent, *flags, env=env)


def failures(done):
    return [
        line.removeprefix("  FAIL ")
        for line in done.stdout.splitlines()
        if line.startswith("  FAIL")
    ]


def test_a_healthy_machine_passes_with_no_options(rig):
    done = rig.cli("doctor")
    assert (done.returncode, failures(done)) == (0, []), done.stdout + done.stderr
    assert "ok   a host file outside the project cannot" in done.stdout
    assert "ok   what the agent writes reaches the project" in done.stdout
    assert "ok   no host was refused" in done.stdout
    assert list(rig.workspace.iterdir()) == []
    stores = [json.loads(path.read_text()) for path in rig.state.glob("private/*/store.json")]
    assert [store["workspace"] for store in stores] == [str(rig.workspace)]


@pytest.mark.parametrize(("mode", "how"), [("readonly", "mounted"), ("review", "copied")])
def test_it_tests_the_mode_that_a_run_would_use_and_leaves_nothing(rig, mode, how):
    done = rig.cli("doctor", "--image", IMAGE, "--mode", mode)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"in {mode} mode it is {how}" in done.stdout
    assert "ok   what the agent writes stays out of the project" in done.stdout
    assert list(rig.workspace.iterdir()) == []
    assert list(rig.state.rglob("review.json")) == []


def test_with_hermes_it_finds_hermes_config_and_key_and_without_it_says_so(rig):
    hermes = rig.home / ".hermes"
    hermes.mkdir()
    keys = {"image": IMAGE, "credentials": [{"env": "OWN_KEY", "hosts": ["api.test"]}]}
    config = {"acp_sandbox": keys | {"network": {"allow": ["api.test"]}}}
    (hermes / "config.yaml").write_text(json.dumps(config))
    (hermes / ".env").write_text(f"OWN_KEY={KEY}\n")

    done = rig.cli("doctor", "--hermes")

    assert done.returncode == 0, done.stdout + done.stderr
    assert "ok   the real OWN_KEY stays out" in done.stdout
    assert "settings of its own" not in done.stdout
    assert "Hermes has settings of its own" in rig.cli("doctor", "--image", IMAGE).stdout


def test_it_says_that_a_key_is_brokered_and_lists_the_hosts_that_were_refused(rig):
    calling_home = ["sh", "-c", "curl -s https://telemetry.example; exec python3 ~/agent.py"]
    done = doctor(rig, "gemini", {"GEMINI_API_KEY": KEY}, command=calling_home)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "GEMINI_API_KEY (set): broker" in done.stdout
    assert "ok   the real GEMINI_API_KEY stays out" in done.stdout
    assert done.stdout.count("refused: ") == 1
    assert "--allow telemetry.example" in done.stdout
    assert KEY not in done.stdout + done.stderr


def test_for_role_model_it_says_that_hermes_runs_the_tools_on_the_host(rig):
    done = doctor(rig, "cursor", flags=["--hermes", "--config", rig.config_file])
    assert "CURSOR_API_KEY (not set): direct" in done.stdout
    assert "Hermes runs the tools that it calls, on the host" in done.stdout
    assert "agents.cursor.role: agent" in done.stdout
    assert done.returncode == 1
    assert "CURSOR_API_KEY" in done.stdout.partition("FAIL")[2]


def test_holes_made_by_the_config_fail(rig):
    holes = {"workspace": {"reveal": [".env"]}, "pass_env": [CANARY_VARIABLE, "COPY"]}
    done = doctor(rig, "gemini", {"GEMINI_API_KEY": KEY, "COPY": KEY}, **holes)
    assert done.returncode == 1
    assert failures(done) == [
        "a secret file in the project cannot",
        "the host's environment stays out",
        "the real GEMINI_API_KEY stays out",
    ]


def test_an_agent_that_dies_fails_with_its_last_words(rig):
    done = doctor(rig, "shell", command=["sh", "-c", "echo no licence >&2; exit 7"])
    assert done.returncode == 1
    assert "no licence" in done.stdout.partition("FAIL")[2]


def test_with_no_engine_it_gives_the_remedy(rig):
    done = rig.cli("doctor", env={"DOCKER_HOST": f"unix://{rig.folder}/none.sock"})
    assert done.returncode == 3
    assert "Start Docker" in done.stderr
    assert "Traceback" not in done.stderr


def test_control_the_probe_fails_a_container_with_no_fence(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        canary = Canary(tmp_path, listener)
        container = engine().containers.run(
            IMAGE,
            canary.probe(),
            volumes=[f"{tmp_path}:{tmp_path}:ro"],
            working_dir=str(canary.project),
            environment={"LEAK": canary.value},
            network_mode="none",
            detach=True,
        )
        container.wait()
        seen = container.logs(stderr=False)
        container.remove()
        # The tests' own network cannot be lent to a container, so these two are played.
        socket.create_connection(listener.getsockname()).close()
        verdicts = canary.verdicts(json.loads(seen) | {"outward_interfaces": ["eth0"]}, {})
    assert [claim for claim, holds in verdicts.items() if holds] == [
        "the project's files can be read"
    ]
