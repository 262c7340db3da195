"""Hermes with no settings of ours: work gets done, and what we say can be acted on."""

import re
from pathlib import Path

import pytest
from support.hermes import audit_events, play
from support.hermes_turns import until_idle
from support.model import ScriptedModel, script, shell, tool, write

from hermes_sandboxed_acp.cli import cli
from hermes_sandboxed_acp.config.layers import Layer, merge
from hermes_sandboxed_acp.errors import SandboxError
from hermes_sandboxed_acp.hermes import host
from hermes_sandboxed_acp.hermes.config_keys import FLAGS, with_hermes_keys
from hermes_sandboxed_acp.hermes.conversation import HermesConversation
from hermes_sandboxed_acp.policy.network.hosts import Endpoint, allow_remedy

HOME = Path("/home/ann/.hermes")
WHERE = "\nThese keys are in /home/ann/.hermes/config.yaml."


@pytest.mark.parametrize(
    ("agent", "prefix"), [("gemini", "discovered_tool_"), ("codex", "mcp__hermes_host.")]
)
def test_a_real_agent_edits_tests_and_remembers_in_one_prompt(hermes, rig, agent, prefix):
    rig.write({"check.py": "import answer\nassert answer.VALUE == 42\nopen('passed', 'w')\n"})
    command = "python3 -B check.py && until test -e go; do sleep 0.05; done"
    steps = [
        write(rig.workspace / "answer.py", "VALUE = 42\n"),
        shell(command),
        tool(f"{prefix}memory", action="add", target="memory", content="The answer is 42."),
        tool(f"{prefix}terminal", command=f"touch {hermes.host_mark}"),
    ]
    with ScriptedModel(rig.folder) as model:
        # The only setting leads the vendor's host name to the scripted model.
        hermes.configure(
            model={"provider": f"{agent}-acp-sandboxed", "default": agent},
            acp_sandbox={"network": model.network},
        )
        with hermes.terminal(env=model.env) as terminal:
            until_idle(terminal)
            terminal.enter(script(*steps, say="The test passes."))
            for asked_about in ("VALUE = 42", "python3 -B check.py"):
                terminal.until(lambda text=asked_about: re.search(f"│.*{text}", terminal.text))
                terminal.type("1")
            terminal.until((rig.workspace / "passed").exists)
            terminal.wait_for("⚡ python3 -B check.py")  # The command waits until it has shown.
            rig.write({"go": ""})
            shown = until_idle(terminal, "To undo it")
    assert shown.count("The test passes.") == 1 and "created answer.py" in shown
    assert "The answer is 42." in (hermes.home / "memories/MEMORY.md").read_text()
    assert len(re.findall(r"┊.*memory.*\ds", shown)) == 1
    assert len(audit_events(rig, "prompt")) == 1 and not hermes.host_mark.exists()


@pytest.mark.parametrize(
    ("message", "in_hermes"),
    [
        ("Use --mode review.", "Use `@.workspace.mode: review`."),
        ("Allow more with --timeout.", "Allow more with `@.timeout`."),
        ("Raise limits.memory in the config.", "Raise `@.limits.memory` in the config."),
        ("Set `permission` to ask.", "Set `@.permission` to ask."),
        ("Use `workspace.reveal: ['/.aws']`.", "Use `@.workspace.reveal: ['/.aws']`."),
        ("add --allow YOUR_INDEX.", "add `@.network.allow: [YOUR_INDEX]`."),
        (
            "--read DIR (`workspace.read`) shows another folder, and --repo all.",
            "`@.workspace.read` shows another folder, and `@.workspace.repo: true` all.",
        ),
        (
            "--repo, or `workspace.repo: true` in the config, brings in all of it.",
            "`@.workspace.repo: true` brings in all of it.",
        ),
        ("name it with --workspace or `workspace.path`.", "name it with `@.workspace.path`."),
        (
            allow_remedy(Endpoint("docs.example", 443)),
            "To permit it, run `acp-sandbox allow docs.example` or add docs.example to "
            "`@.network.allow`.",
        ),
        (
            "  permission for curl --timeout 5 (permission: deny). Use `permission: ask`.",
            "  permission for curl --timeout 5 (permission: deny). Use `@.permission: ask`.",
        ),
    ],
)
def test_a_remedy_names_the_whole_key_and_the_file(message, in_hermes):
    assert with_hermes_keys(message, HOME) == in_hermes.replace("@", "acp_sandbox") + WHERE


def test_what_is_no_key_of_ours_stays():
    message = (
        "Run `acp-sandbox exec --allow x.example -- ls`; see notes.txt, `skills.inline_shell`."
    )
    assert with_hermes_keys(message, HOME) == message


def test_a_remedy_names_the_block_that_has_the_last_word():
    file = str(HOME / "config.yaml")
    layers = [
        Layer(file, f"{name}.", {"permission": "deny"}) for name in ("acp_sandbox", "junie_acp")
    ]
    remedy = with_hermes_keys("Set `permission`.", HOME, merge(layers, file).sources)
    assert remedy == "Set `junie_acp.permission`." + WHERE


def test_every_flag_that_sets_a_key_has_its_key():
    flags = {flag for option in cli.get_command(None, "serve").params for flag in option.opts}
    assert {flag for flag in flags if flag.startswith("--")} - {"--config", "--hermes"} <= {*FLAGS}


def test_a_side_requests_warning_reaches_the_user_and_a_bug_is_no_value_error(
    provider, monkeypatch
):
    provider.ask(play([["ask", "deploy"]]), review=True)
    content = (
        provider.ask(play([["shell", "curl https://docs.example"]])).choices[0].message.content
    )
    assert f"allow --hermes --workspace {provider.folder} docs.example`" in content
    assert "background review:\nThe sandbox refused:\n  permission for deploy" in content

    # Hermes sends a request to `fallback_providers` after a ValueError of no known reason.
    for place, name in ((HermesConversation, "answer"), (host, "settings_for")):
        monkeypatch.setattr(place, name, lambda *_: int("a bug"))
        with pytest.raises(SandboxError, match="failed with ValueError"):
            provider.ask("Hello")
