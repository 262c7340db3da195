"""What users of the vendors' own plugins rely on, against the scripted Junie and Cursor."""

import json
from pathlib import Path

import pytest
from support.hermes import KEYS, REPORT, call, play, report_in, vendor_image
from support.rig import COMMAND, IMAGE

from hermes_sandboxed_acp.errors import SandboxError

SECRET = "ghp_" + "a1B2c3D4e5" * 4


def facts_of(provider, *steps, **request):
    return report_in(provider.ask(play([*steps, REPORT]), **request).choices[0].message.content)


def test_junies_own_calls_come_back_finished_and_its_trailing_text_stays_in_its_turn(provider):
    provider.configure(trailing_text=2.5)
    steps = [
        ["shell", "echo out"],
        ["shell", "true", 200_000],
        ["say", "Early."],
        ["say_elsewhere", "Not ours."],
    ]
    history = [{"role": "user", "content": play([*steps, ["say_late", 0.2, " Late."]])}]
    response = provider.ask(history)

    message, rows = response.choices[0].message, response.hermes_projected_messages
    assert (message.content, message.tool_calls) == ("Early. Late.", None)
    assert [row.get("name") for row in rows] == [None, "junie_execute"] * 2
    assert rows[1]["content"] == "[completed]\nout\n" and len(rows[3]["content"]) == 4000
    assert (response.hermes_provider_tool_iterations, response.usage.total_tokens) == (2, 150)

    history += [*rows, {"role": "assistant", "content": message.content}]
    assert provider.chat(history, play([])).content == "(The agent ended its turn without a reply.)"


def test_a_missing_image_names_the_command_that_builds_it(provider):
    provider.configure(image=None, build={"version": "never-built"})
    with pytest.raises(SandboxError) as caught:
        provider.ask("hello")
    # Doubled slashes keep Hermes' gateway from attaching the config file to the chat.
    assert caught.value.remedy.replace("//", "/") == (
        f"Run: {COMMAND} build --hermes junie --config {provider.home}/config.yaml"
    )


@pytest.mark.sdk
def test_junies_keys_and_variables_keep_their_meaning(provider, rig):
    rig.write({".junie/config.json": '{"brave": "from the project"}'})
    facts = facts_of(provider, ["read", "missing.txt"], model="junie-acp")
    assert "brave_mode" not in facts and "model" not in facts and facts["read"] == ""
    assert "authenticate" not in facts["methods"]

    provider.configure(trust_project=True)
    assert facts_of(provider)["brave_mode"] == "from the project"

    provider.configure(brave_mode=True, permission="allow", args="--from-config")
    provider.environ |= {
        "HERMES_JUNIE_ACP_ARGS": "--acp=true --other",
        "JUNIE_CLI_PATH": "/usr/local/bin/junie",
    }
    facts = facts_of(provider, ["ask", "make"])
    assert (facts["brave_mode"], facts["answers"]) == (True, ["allow-once"])
    assert facts["argv"] == ["/usr/local/bin/junie", "--acp=true", "--other"]

    provider.environ["HERMES_JUNIE_ACP_COMMAND"] = "/home/someone/.local/bin/junie"
    with pytest.raises(SandboxError, match=r"(?s)no program /home/someone.*not of the host"):
        provider.ask("Hello")

    del provider.environ["JUNIE_API_KEY"]
    with pytest.raises(SandboxError, match=f"{COMMAND} login --hermes junie"):
        provider.ask("Hello")


@pytest.mark.parametrize(
    ("build", "chosen", "sent"),
    [
        ("recent", {}, "off"),
        ("recent", {"brave": True}, "on"),
        ("boolean", {}, None),
        ("oldest", {}, None),
    ],
)
def test_junie_starts_with_brave_auto_off_and_older_builds_need_no_notice(
    provider, build, chosen, sent
):
    provider.configure(env={"JUNIE_BUILD": build}, **chosen)
    content = provider.ask(play([REPORT])).choices[0].message.content
    assert report_in(content).get("brave_mode") == sent
    assert "acp-sandbox:" not in content


def test_junie_ignores_the_projects_mcp_servers_and_models_unless_it_is_trusted(provider):
    switches = ["shell", "echo $JUNIE_MCP_DEFAULT_LOCATIONS $JUNIE_MODEL_DEFAULT_LOCATIONS"]
    assert facts_of(provider, switches)["output"] == "false false\n"
    provider.configure(trust_project=True)
    assert facts_of(provider, switches)["output"] == "\n"


def test_a_refused_folder_gives_way_to_the_configured_one(provider, rig):
    provider.folder = rig.home
    provider.configure(workspace={"path": str(rig.workspace)})
    assert facts_of(provider)["cwd"] == str(rig.workspace)


def test_a_dropped_call_is_explained_at_once_and_not_for_ever(provider):
    rounds = [[call("terminal", command="id")]] * 2
    message = provider.ask(
        play(*rounds, [call("terminal"), REPORT], [["say", "Fourth."]]), tools=["terminal"]
    )
    message = message.choices[0].message
    assert message.tool_calls is None and "Fourth." not in message.content
    assert (
        "did not run these calls: terminal (forwarded_tools)"
        in report_in(message.content)["prompts"][2]
    )

    provider.hermes_config["skills.inline_shell"] = True
    message = provider.ask(play([call("skill_manage")]), tools=["skill_manage"]).choices[0].message
    assert message.tool_calls is None and "skills.inline_shell" in message.content


def test_a_failed_turn_still_reports_what_it_planted(provider):
    with pytest.raises(SandboxError, match=r"(?s)exited with status 3.*\.vscode/tasks\.json"):
        provider.ask(
            play([["shell", "mkdir .vscode; echo {} > .vscode/tasks.json"], ["exit", "Bye."]])
        )


@pytest.mark.parametrize("mode", ["off", "warn", "mask"])
def test_the_secret_shield(provider, mode):
    provider.configure(secret_shield=mode)
    provider.environ["COMPANY_TOKEN"] = "plain-words-of-no-format"
    content = (
        provider.ask(f"{SECRET} plain-words-of-no-format {play([REPORT])}")
        .choices[0]
        .message.content
    )
    (prompt,) = report_in(content)["prompts"]
    assert (SECRET in prompt) == ("plain-words-of-no-format" in prompt) == (mode != "mask")
    assert ("A secret" in content) == (mode != "off")


def test_a_blocked_prompt_starts_nothing(provider, rig):
    provider.configure(secret_shield="block")
    with pytest.raises(SandboxError, match="holds a secret") as refusal:
        provider.ask(SECRET)
    assert SECRET not in str(refusal.value) and rig.leaves_no_container()


def test_a_mask_is_never_handed_to_hermes_to_write(provider):
    write_back = ["repeat_mask", call("write_file", content="key=MASK")[1]]
    response = provider.ask(
        f"my key is {SECRET} today {play([write_back])}", agent="cursor", tools=["write_file"]
    )
    message = response.choices[0].message
    assert message.tool_calls is None and "holds a masked secret" in message.content


def test_cursor_is_a_model_behind_two_fences_with_all_its_requests_answered(provider, rig):
    rig.write({"project.txt": ""})
    probe = f"ls -A . {rig.workspace}; cat .cursor/cli.json ~/.cursor/cli-config.json; "
    probe += "(echo > .cursor/cli.json || mv .cursor gone || rm .cursor/cli.json) 2>/dev/null"
    probe += " || echo fence holds"
    steps = [["shell", probe], ["extensions"], ["ask", "make"], REPORT]
    response = provider.ask(play(steps), agent="cursor", model="deep-2", tools=["terminal"])
    content = response.choices[0].message.content
    facts = report_in(content)

    assert "project.txt" not in facts["output"]
    assert all(
        text in facts["output"] for text in ("Shell(*)", '"useHttp1ForAgent": true', "fence holds")
    )
    assert (facts["model"], facts["set_model_attempts"]) == (
        "deep-2[thinking=true,context=300k]",
        3,
    )
    assert facts["mode"] == "agent" and "authenticate" not in facts["methods"]
    asked = (
        "ask_question",
        "create_plan",
        "update_todos",
        "task",
        "generate_image",
        "not_yet_invented",
    )
    assert [facts[name] for name in asked] == [
        "skipped",
        "accepted",
        "accepted",
        "completed",
        "rejected",
        -32601,
    ]
    assert facts["answers"] == ["reject-once"] and "permission for make" in content
    assert facts["prompts"][0].count("To use a Hermes tool") == 2
    assert response.usage is None and not response.hermes_projected_messages

    assert facts_of(provider, agent="cursor", model=facts["model"])["model"] == facts["model"]
    with pytest.raises(SandboxError, match=r"(?s)no model 'deep-3'.*swift-1\[fast=true\]"):
        provider.ask("Hello", agent="cursor", model="deep-3")


def test_cursors_variables_keep_their_meaning(provider, rig):
    folder = rig.folder / "cursor-folder"
    provider.environ |= {
        "HERMES_CURSOR_ACP_COMMAND": "/usr/local/bin/cursor-agent",
        "HERMES_CURSOR_ACP_ARGS": "--other acp",
        "HERMES_CURSOR_ACP_MODE": "plan",
        "HERMES_CURSOR_ACP_CWD": str(folder),
    }
    facts = facts_of(provider, ["shell", "touch written"], agent="cursor")
    assert facts["argv"] == ["/usr/local/bin/cursor-agent", "--other", "acp"]
    assert (facts["mode"], Path(facts["cwd"])) == ("plan", folder)
    assert (
        "Read-only" in facts["output"] and "Shell(*)" in (folder / ".cursor/cli.json").read_text()
    )


def test_under_run_cursor_works_in_the_workspace(rig):
    result = rig.run(
        "--agent", "cursor", "--image", vendor_image(), play([["shell", "touch made"]]), env=KEYS
    )
    assert result["status"] == 0 and [change["path"] for change in result["changes"]] == ["made"]


def test_the_models_command_lists_both_kinds_of_advertisement(rig):
    listed = rig.cli("models", "--agent", "junie", "--image", vendor_image(), env=KEYS)
    assert (listed.returncode, listed.stdout) == (0, "small  (Small)\nlarge  (Large)\n")
    listed = rig.cli("models", "--agent", "cursor", "--image", vendor_image(), "--json", env=KEYS)
    assert json.loads(listed.stdout)["models"][0] == {"id": "swift-1[fast=true]", "name": "Swift 1"}

    failed = rig.cli(
        "models", "--agent", "junie", env=KEYS | {"DOCKER_HOST": f"unix://{rig.folder}/no.sock"}
    )
    assert (failed.returncode, failed.stdout) == (3, "") and "no.sock" in failed.stderr


def test_the_shell_agent_gets_the_last_message_alone(provider):
    (provider.home / "config.yaml").write_text(
        f"acp_sandbox: {{image: '{IMAGE}', permission: allow}}"
    )
    history = [{"role": "system", "content": "exit 1"}]
    assert (
        provider.chat(history, "echo $((6 * 7))", agent="shell", tools=["memory"]).content.strip()
        == "42"
    )
