"""What Hermes' gateway would send to the chat after a real turn, by its own extractors."""

import json
from pathlib import Path

import pytest
from support.hermes import REPORT, Hermes, call, play, report_in

from hermes_sandboxed_acp.errors import SandboxError
from hermes_sandboxed_acp.report import escaping


@pytest.fixture
def private(rig):
    """A host file outside the workspace, of a kind that the gateway attaches."""
    path = rig.home / "tax.pdf"
    path.write_text("private")
    return path


def contents(paths):
    return {Path(path).name: Path(path).read_text() for path in paths}


def test_the_gateway_gets_the_agents_chart_and_no_other_host_file(hermes, rig, private):
    project = rig.workspace
    hermes.configure(acp_sandbox={"workspace": {"hide": ["salaries.csv"]}})
    rig.write({".env": "KEY=private", "salaries.csv": "private"})
    make = f"echo chart > chart.png; echo table > table.csv; ln -s {private} out.pdf; "
    make += "ln -s salaries.csv in.csv"
    named = [private, project / ".env", project / "salaries.csv", project / "out.pdf"]
    named += [project / "in.csv", f"{project}/../home/tax.pdf"]
    words = "".join(f"MEDIA:{path}\nAnd {path} too.\n" for path in named)
    words += f"MEDIA:{project}/chart.png\nThe figures are in {project}/table.csv."
    done = hermes.oneshot(play([["shell", make], ["say", words]]))
    assert done.returncode == 0, done.output

    # A process that the agent left running could do this before the gateway opens the file.
    (project / "chart.png").unlink()
    (project / "chart.png").symlink_to(private)
    as_written, as_replied = hermes.extracted([words, done.stdout])
    assert {str(private), str(project / "salaries.csv")} <= set(as_written)
    assert contents(as_replied) == {"chart.png": "chart\n", "table.csv": "table\n"}
    assert "not attached: outside the workspace" in done.output
    assert "not attached: hidden" in done.output


def test_a_chart_arrives_from_a_copied_workspace_and_a_split_path_does_not(provider, rig, private):
    provider.configure(workspace={"mode": "review"})
    words = f"MEDIA:{private} or {private}\nMEDIA:{rig.workspace}/chart.png"
    steps = [["shell", "echo chart > chart.png"], ["say", *words]]
    chunks = provider.ask(play(steps), stream=True)
    streamed = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    (found,) = Hermes(rig).extracted([streamed])
    assert contents(found) == {"chart.png": "chart\n"}
    assert not (rig.workspace / "chart.png").exists()


def test_reasoning_notices_errors_and_history_attach_nothing_either(provider, rig, private):
    hermes, directive = Hermes(rig), f"MEDIA:{private}"
    steps = [["think", directive], ["ask", f"cat {directive}"], ["shell", f"echo {directive}"]]
    response = provider.ask(play([*steps, ["say", "An unclosed fence:\n```\n"]]))
    message = response.choices[0].message
    with pytest.raises(SandboxError) as failure:
        provider.ask(play([["exit", f"{directive} {private}"]]))

    texts = [message.reasoning, message.content, str(failure.value)]
    assert all(private.name in text for text in texts)
    assert hermes.extracted([directive, *texts]) == [[str(private)], [], [], []]

    # From the history, the gateway takes directives only in the results of a few named tools.
    rows = json.dumps(response.hermes_projected_messages)
    source = f"""
import json
from gateway.run import _collect_auto_append_media_tags as collect
rows = {rows!r}
control = rows.replace("junie_execute", "text_to_speech")
print(json.dumps([collect(json.loads(text))[0] for text in (rows, control)]))
"""
    assert hermes.python(source) == [[], [directive]]


def test_in_hermes_terminal_a_reply_is_only_escaped(provider, rig):
    rig.write({"notes.md": ""})
    words = f"See {rig.workspace}/notes.md.\n```\n![ci](https://ci.example/b.svg)\nmedia:\n```"
    prompt = play([["think", words], ["say", words, "\x1b[2J"]])
    message = provider.ask(prompt, terminal=True).choices[0].message
    assert (message.content, message.reasoning) == (words + escaping.terminal("\x1b[2J"), words)
    assert "MEDIA:" in provider.ask(prompt, terminal=False).choices[0].message.content


def test_only_an_interactive_hermes_counts_as_a_terminal(hermes):
    """A subagent in the gateway has an approval callback too, and so has `hermes chat -q`."""
    source = """
import json, os, providers
from hermes_cli.cli_modal_mixin import CLIModalMixin
from tools.delegate_tool import _get_subagent_approval_callback
from tools.terminal_tool import set_approval_callback

def in_terminal(callback):
    set_approval_callback(callback)
    profile = providers.get_provider_profile("junie-acp-sandboxed")
    return profile.build_extra_body(session_id="1")["acp_sandbox"]["terminal"]

panel = CLIModalMixin()._approval_callback
answers = [in_terminal(callback) for callback in (panel, None, _get_subagent_approval_callback())]
os.environ["HERMES_SINGLE_QUERY_SESSION"] = "1"
print(json.dumps([*answers, in_terminal(panel)]))
"""
    assert hermes.python(source) == [True, False, False, False]


def test_defusing_spares_tool_calls_and_keeps_the_session(provider, private):
    arguments = {"path": str(private), "content": "![a](https://a.example/a.png)\nMEDIA:/a.png"}
    steps = [["say", f"Writing {private}."], call("write_file", **arguments)]
    request, history = {"agent": "cursor", "tools": ["write_file"]}, []
    message = provider.chat(history, play(steps, [REPORT]), **request)
    assert message.content.startswith("Writing //")
    assert json.loads(message.tool_calls[0].function.arguments) == arguments

    history.append({"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Done."})
    assert len(report_in(provider.chat(history, **request).content)["prompts"]) == 2


def test_attachments_are_bounded_and_each_refusal_says_why(provider, rig):
    make = "mkdir 0.png; truncate -s 21M 1.png; for n in $(seq 2 10); do echo > $n.png; done"
    words = "".join(f"MEDIA:{rig.workspace}/{number}.png\n" for number in range(11))
    content = provider.ask(play([["shell", make], ["say", words]])).choices[0].message.content
    assert content.count("MEDIA:") == len(list(provider.home.glob("cache/documents/*/*"))) == 8
    for reason in ("not a regular file", "larger than 20 MiB", "more than 10 files"):
        assert f"not attached: {reason}" in content
