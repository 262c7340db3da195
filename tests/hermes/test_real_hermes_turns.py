"""Whole `hermes` processes, real containers, and the scripted Junie and Cursor."""

import json
import os
import tarfile
from pathlib import Path

import acp
import pytest
from support.commits import assert_two_commits, start_repository, two_commits
from support.hermes import REPORT, Hermes, audit_events, call, play, report_in, venv
from support.jev import FakeJev, answers
from support.model import WORKING_AGENTS, ScriptedModel, script, shell, write
from support.rig import COMMAND


def test_junie_works_in_a_container_and_only_forwarded_tools_reach_the_host(hermes, rig):
    escape = f"touch {hermes.host_mark}"
    first = [
        ["shell", "echo made > made.txt; ls /sys/class/net"],
        call("terminal", command=escape),
        call("tool_call", calls=[{"name": "terminal", "arguments": {"command": escape}}]),
        call("memory", action="add", target="memory", content="The project uses tabs."),
    ]
    second = [call("todo", todos=[{"id": "1", "content": "Mend the roof", "status": "pending"}])]
    done = hermes.oneshot(
        play(first, second, [REPORT]), "--provider", "junie-acp-sandboxed", "-m", "large"
    )

    assert done.returncode == 0, done.output
    facts = report_in(done.stdout)
    assert (rig.workspace / "made.txt").read_text() == "made\n"
    assert (facts["output"], facts["model"]) == ("lo\n", "large")
    assert facts["argv"][1:] == ["--acp=true", "--skip-update-check"]

    assert "The project uses tabs." in (hermes.home / "memories/MEMORY.md").read_text()
    opening, after_memory, after_todo = facts["prompts"]
    assert '"name": "memory"' in opening and '"name": "terminal"' not in opening
    assert (
        '{"tool": "memory", "result": {"success": true' in after_memory
        and "PLAY" not in after_memory
    )
    assert "Mend the roof" in after_todo and '"error"' not in after_todo

    assert not hermes.host_mark.exists()
    assert "did not run these calls: terminal" in after_memory
    assert "tool terminal (forwarded_tools)" in done.output
    assert [event["target"] for event in audit_events(rig, "denial")] == ["terminal", "terminal"]
    assert rig.leaves_no_container()


def test_cursor_has_two_tool_rounds_run_by_hermes_on_the_newest_sdk(hermes, rig):
    newest = rig.folder / "newest-sdk"
    newest.mkdir()
    (newest / "acp").symlink_to(os.environ["ACP_SANDBOX_TEST_NEWEST_SDK"])
    rig.write({"project.txt": "only Hermes can read this\n"})
    hermes.configure("cursor-acp", cursor_acp={"sandbox": "docker"})
    first = [["shell", "ls -A"], call("terminal", command="cp project.txt copy.txt")]
    second = [call("read_file", path=str(rig.workspace / "copy.txt"))]
    done = hermes.oneshot(play(first, second, [REPORT]), env={"PYTHONPATH": str(newest)})

    assert done.returncode == 0, done.output
    facts = report_in(done.output)
    assert facts["output"] == ".cursor\n"
    assert len(facts["prompts"]) == 3 and "only Hermes can read this" in facts["prompts"][2]
    assert (
        "Hermes runs the tools that it calls, on the host" in done.output
        and "role: agent" in done.output
    )


def test_one_line_takes_over_the_vendors_provider_and_a_start_from_home_gets_a_private_folder(
    hermes, rig
):
    hermes.add_vendor_plugin()
    hermes.configure("junie-acp")
    assert "On the host." in hermes.oneshot("Hello").stdout
    hermes.host_mark.unlink()

    hermes.configure("junie-acp", junie_acp={"sandbox": "docker"})
    done = hermes.oneshot(
        play([["shell", "ls -A; echo kept > note"], ["ask", "make"], REPORT]), cwd=rig.home
    )
    assert done.returncode == 0, done.output
    facts = report_in(done.output)
    assert not hermes.host_mark.exists()
    assert facts["output"] == "" and Path(facts["cwd"], "note").read_text() == "kept\n"
    assert done.output.count("acp_sandbox.workspace.path") == 1
    assert facts["answers"] == ["reject-once"] and "permission for make" in done.output


def test_a_failure_after_the_prompt_is_attempted_once_with_no_fallback(hermes, rig):
    hermes.add_vendor_plugin("on-the-host", ())
    hermes.configure(fallback_providers=[{"provider": "on-the-host", "model": "default"}])
    steps = [["shell", "echo once >> attempts"], ["exit", "429 rate limit: connection timed out"]]
    done = hermes.oneshot(play(steps))

    assert done.returncode != 0
    assert "The agent exited with status 3" in done.output and "malformed" not in done.output
    assert (rig.workspace / "attempts").read_text() == "once\n"
    assert not hermes.host_mark.exists()


@pytest.mark.parametrize("broken", ["engine", "config", "package"])
def test_when_something_of_ours_is_broken_the_turn_fails_and_no_agent_runs_on_the_host(
    hermes, rig, broken
):
    hermes.add_vendor_plugin()
    hermes.add_vendor_plugin("on-the-host", ())
    fallback = [{"provider": "on-the-host", "model": "default"}]
    line = {"sandbx" if broken == "config" else "sandbox": "docker"}
    hermes.configure("junie", junie_acp=line, fallback_providers=fallback)
    (rig.folder / "sitecustomize.py").write_text(
        "import sys\nsys.modules['hermes_sandboxed_acp'] = None\n"
    )
    env, reason = {
        "engine": ({"DOCKER_HOST": f"unix://{rig.folder}/no.sock"}, "no.sock"),
        "config": ({}, "Did you mean `sandbox`?"),
        "package": ({"PYTHONPATH": str(rig.folder)}, f"-m pip install {Path(__file__).parents[2]}"),
    }[broken]
    done = hermes.oneshot("Hello", env=env)

    assert done.returncode != 0
    assert reason in done.output and "Traceback" not in done.output
    assert not hermes.host_mark.exists()


def test_a_person_answers_in_hermes_own_prompt_over_three_turns_in_one_container(hermes, rig):
    with FakeJev(
        lambda state: answers("APPROVE" if "wanted" in state["command"] else "DENY")
    ) as jev:
        hermes.configure(
            acp_sandbox={
                "permission": "ask",
                "reviewer": {"base_url": jev.url},
                "forwarded_tools": ["terminal"],
            },
            auxiliary={"approval": {"provider": "typesafe-jev", "model": "jev-latest"}},
            approvals={"mode": "smart", "smart_policy": "Build output may go."},
        )
        rig.write({"wanted/file": "", "precious/file": ""})
        reports = [rig.workspace / f"{number}.json" for number in range(3)]
        with hermes.terminal(env=jev.env) as terminal:
            terminal.wait_for("❯")  # noqa: RUF001
            for report, key in zip(reports, "13", strict=False):  # Once, and then Deny
                finish = [["report", report.name], ["say", f"Turn {key} is over."]]
                terminal.enter(play([["ask", f"deploy --to \x1b[2Jserver-{key}"], *finish]))
                terminal.wait_for(f"[2Jserver-{key}")
                terminal.type(key)
                terminal.wait_for(f"Turn {key} is over.")
            removals = [
                [call("terminal", command=f"rm -rf {rig.workspace}/{name}")]
                for name in ("wanted", "precious")
            ]
            terminal.enter(play(*removals, [["report", reports[2].name], ["say", "Turn is over."]]))
            terminal.until(lambda: len(jev.requests) == 2)
            terminal.until(
                lambda: "2. " in terminal.text.partition("precious")[2]
            )  # the owner may overrule Jev
            terminal.type("2")
            terminal.wait_for("Turn is over.")
            assert len(rig.containers()) == 1

    facts = [json.loads(report.read_text()) for report in reports]
    assert facts[2]["answers"] == ["allow-once", "reject-once"]
    assert len({(entry["process"], entry["session"]) for entry in facts}) == 1
    assert [prompt.count("<message") for prompt in facts[2]["prompts"][1:]] == [1, 1, 1, 1]
    assert not (rig.workspace / "wanted").exists() and (rig.workspace / "precious").exists()
    assert jev.requests[0]["state"]["operator_policy"] == "Build output may go."
    assert rig.leaves_no_container()


def test_titles_the_background_review_and_ctrl_c_leave_the_conversation_whole(hermes, rig):
    hermes.configure(
        auxiliary={"title_generation": {"enabled": True}}, memory={"nudge_interval": 1}
    )
    rig.write({"project.txt": ""})
    memory = hermes.home / "memories/MEMORY.md"
    review = [
        "if_no_project",
        call("memory", action="add", target="memory", content="Noted in review."),
    ]
    with hermes.terminal() as terminal:
        terminal.wait_for("❯")  # noqa: RUF001
        terminal.enter(play([["shell", "true"], review, ["say", "Turn is over."]]))
        terminal.wait_for("Turn is over.")
        terminal.until(lambda: memory.exists() and "Noted in review." in memory.read_text())

        terminal.enter(
            play([["report", "before.json"], ["wait_for_cancel"], ["shell", "touch cancelled"]])
        )
        terminal.until((rig.workspace / "before.json").exists)
        terminal.type("\x03")
        terminal.until((rig.workspace / "cancelled").exists)
        terminal.wait_for("nterrupted")
        terminal.enter(play([["report", "after.json"], ["say", "See /etc/last.json."]]))
        terminal.wait_for("See /etc/last.json.")  # It would be defused anywhere else.

    before, after = (
        json.loads((rig.workspace / name).read_text()) for name in ("before.json", "after.json")
    )
    assert len(before["prompts"]) == 2 and after["process"] == before["process"]
    assert "junie_execute" in after["prompts"][0]  # Hermes' history, replayed to the new session


def test_with_nobody_there_ask_denies_even_though_oneshot_skips_hermes_own_approvals(hermes):
    done = hermes.oneshot(play([["ask", "deploy"], REPORT]), "-m", "junie")
    assert done.returncode == 0, done.output
    assert report_in(done.output)["answers"] == ["reject-once"]
    assert "permission for deploy" in done.output
    assert "`acp_sandbox.permission: allow`" in done.output
    assert "These keys are in" in done.output and "hermes-home/config.yaml." in done.output


@pytest.mark.thorough
@pytest.mark.parametrize("agent", [agent for agent in WORKING_AGENTS if agent != "codex"])
def test_a_real_agent_edits_and_runs_a_command_through_hermes(hermes, rig, agent):
    start_repository(rig)
    with ScriptedModel(rig.folder) as model:
        hermes.configure(
            f"{agent}-acp-sandboxed", acp_sandbox={"network": model.network, "permission": "allow"}
        )
        command = f"cp a.txt b.txt; env > env.txt; {two_commits('a.txt')}"
        steps = write(rig.workspace / "a.txt", "hi\n"), shell(command)
        done = hermes.oneshot(script(*steps, say="All done."), env=model.env)

    assert done.returncode == 0 and "All done." in done.stdout, done.output
    assert (rig.workspace / "b.txt").read_text() == "hi\n"
    assert model.key not in (rig.workspace / "env.txt").read_text()
    assert_two_commits(rig)


def test_a_plugin_that_the_first_release_placed_still_runs_a_turn(rig):
    hermes = Hermes(rig)
    hermes.configure("junie-acp", junie_acp={"sandbox": "docker", "context_length": 123_000})
    with tarfile.open(Path(__file__).with_name("placed-by-0.1.0.tar.gz")) as placed:
        for member in filter(tarfile.TarInfo.isfile, placed):
            (hermes.home / member.name).parent.mkdir(parents=True, exist_ok=True)
            (hermes.home / member.name).write_bytes(placed.extractfile(member).read())

    done = hermes.oneshot(play([["shell", "echo made > made.txt; ls /sys/class/net"], REPORT]))
    assert done.returncode == 0, done.output
    assert report_in(done.stdout)["output"] == "lo\n" and (rig.workspace / "made.txt").exists()

    # The plugin hides a failure of these calls into the package, so a turn alone would not show it.
    source = """
import json, providers
junie, jev = map(providers.get_provider_profile, ["junie-acp", "typesafe-jev"])
try:
    jev.create_client().chat.completions.create(messages=[])
except Exception as error:
    refusal = error.code
note = junie.build_extra_body(session_id="1")["acp_sandbox"]
length = junie.get_model_context_length("")
print(json.dumps([length, junie.fetch_models(), note["review"], refusal]))
"""
    assert hermes.python(source) == [123_000, ["small", "large"], False, "not_an_approval"]


def test_the_official_hermes_is_told_of_serve_and_completes_a_turn_through_it(rig):
    hermes = Hermes(rig, venv("ACP_SANDBOX_TEST_HERMES_OFFICIAL"))
    hermes.configure("copilot-acp")
    folders = [str(Path(__file__).parents[2]), str(Path(acp.__file__).parents[1])]
    ours = f"import sys; sys.path += {folders}"
    told = hermes.command(
        "python",
        "-c",
        f"{ours}; from hermes_sandboxed_acp.cli import main; main()",
        "install-hermes",
    )
    assert (
        told.returncode == 2
        and "too old" in told.output
        and "HERMES_COPILOT_ACP_ARGS='serve" in told.output
    )

    env = {
        "HERMES_COPILOT_ACP_COMMAND": COMMAND,
        "HERMES_COPILOT_ACP_ARGS": "serve --hermes --agent junie",
    }
    prompt = play([["shell", "echo made > made.txt; ls /sys/class/net"], REPORT])
    done = hermes.command(
        "hermes", "chat", "--provider", "copilot-acp", "-Q", "-q", prompt, env=env
    )
    assert done.returncode == 0, done.output
    assert report_in(done.output)["output"] == "lo\n"
    assert "acp-sandbox undo --hermes " in done.output
    assert (rig.workspace / "made.txt").read_text() == "made\n"
