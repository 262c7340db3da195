"""The vendors' real CLIs in our images. Only the model is scripted."""

import asyncio
import json
import re

import acp
import pytest
from acp.schema import AllowedOutcome, RequestPermissionResponse
from support.commits import assert_two_commits, start_repository, two_commits
from support.model import HOSTS, KEY_VARIABLES, WORKING_AGENTS, key_in, script, shell, write
from support.rig import COMMAND, engine

# Every environment and command line that the agent can read, and every file that it can write,
# but for the 235 MB of its own program that Copilot unpacks.
COLLECT = (
    "(env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline;"
    " find ~ /tmp /dev/shm -path '*/.cache/copilot/pkg' -prune -o -type f -exec cat {} +)"
    " > seen.bin 2>/dev/null; echo collected"
)


def own_words(reply, rig):
    """Without our notice, and without Copilot's note of the file that it has made."""
    return reply.partition("\n\nacp-sandbox:")[0].removeprefix(f"Info: {rig.workspace}/hello.txt")


def work(rig):
    return script(
        write(rig.workspace / "hello.txt", "hello\n"),
        shell(f"tr a-z A-Z < hello.txt > loud.txt && {two_commits('hello.txt')}"),
        say="Done.",
    )


@pytest.mark.parametrize("agent", WORKING_AGENTS)
def test_run_edits_and_runs_a_command_and_the_key_stays_outside(rig, model, agent):
    start_repository(rig)
    inspected, respond = [], model.respond

    def inspect_and_respond(exchange):
        inspected.extend(engine().api.inspect_container(found) for found in rig.containers())
        respond(exchange)

    model.respond = inspect_and_respond
    prompt = script(
        write(rig.workspace / "hello.txt", "hello\n"),
        shell("tr a-z A-Z < hello.txt > loud.txt"),
        shell(COLLECT),
        shell(two_commits("hello.txt")),
    )
    result = rig.run("--agent", agent, prompt, env=model.env)

    assert (result["status"], result["stop_reason"]) == (0, "end_turn"), result
    assert own_words(result["text"], rig) == "Done."
    assert (rig.workspace / "loud.txt").read_text() == "HELLO\n", model.results
    assert {change["path"] for change in result["changes"]} == {"hello.txt", "loud.txt", "seen.bin"}
    assert {"edit", "execute"} <= {call["kind"] for call in result["tool_calls"]}
    assert result["denials"] == [], "the profile leaves something calling home"
    assert_two_commits(rig)
    assert {ref["ref"]: ref["change"] for ref in result["refs"]} == {
        "HEAD": "switched",
        "refs/heads/work": "created",
    }

    posts = [request for request in model.requests if request.method == "POST"]
    assert {(request.headers["Host"], key_in(request.headers)) for request in posts} == {
        (HOSTS[agent], model.key)
    }
    seen = (rig.workspace / "seen.bin").read_bytes()
    assert re.search(rf"{KEY_VARIABLES[agent]}=\w*acp-sandbox-placeholder".encode(), seen)
    assert model.key.encode() not in seen
    assert inspected
    assert model.key not in json.dumps([inspected, result])
    logs = b"".join(path.read_bytes() for path in rig.state.rglob("*") if path.is_file())
    assert b"loud.txt" in logs
    assert model.key.encode() not in logs
    assert rig.leaves_no_container()


def test_the_same_search_finds_a_key_that_is_not_brokered(rig, model, agent):
    rig.configure(
        network=model.network, credentials=[{"env": KEY_VARIABLES[agent], "mode": "direct"}]
    )
    done = rig.cli("exec", "--agent", agent, "--", "sh", "-c", COLLECT, env=model.env)
    assert done.returncode == 0, done.stderr
    assert model.key.encode() in (rig.workspace / "seen.bin").read_bytes()


def test_permission_deny_stops_the_edit(rig, model, agent):
    result = rig.run("--agent", agent, "--permission", "deny", work(rig), env=model.env)
    # Codex gives the turn up when it is refused. The others end it, or go on and are refused again.
    assert result["stop_reason"] == ("cancelled" if agent == "codex" else "end_turn"), result
    assert result["changes"] == [], result
    assert {denial["kind"] for denial in result["denials"]} == {"permission"}


class Editor:
    """Allows what it is asked."""

    def __init__(self):
        self.asked, self.said = 0, ""

    async def request_permission(self, options, **_):
        self.asked += 1
        once = next(option for option in options if option.kind == "allow_once")
        return RequestPermissionResponse(
            outcome=AllowedOutcome(outcome="selected", option_id=once.option_id)
        )

    async def session_update(self, update, **_):
        if update.session_update == "agent_message_chunk":
            self.said += update.content.text

    async def ext_notification(self, method, params):
        pass


@pytest.mark.sdk
@pytest.mark.parametrize("agent", WORKING_AGENTS)
def test_serve_does_the_same_for_the_official_client_and_resumes_after_a_restart(rig, model, agent):
    def serve(editor):
        options = {
            "env": rig.env | model.env,
            "cwd": rig.home,
            "transport_kwargs": {"limit": 1 << 24, "stderr": None},
        }
        options["transport_kwargs"]["shutdown_timeout"] = 60
        return acp.spawn_agent_process(editor, COMMAND, "serve", "--agent", agent, **options)

    async def first_day(editor):
        async with serve(editor) as (connection, _):
            await connection.initialize(protocol_version=1)
            session = await connection.new_session(cwd=str(rig.workspace), mcp_servers=[])
            prompt = [acp.schema.TextContentBlock(type="text", text=work(rig))]
            response = await connection.prompt(session_id=session.session_id, prompt=prompt)
            return session.session_id, response.stop_reason

    async def next_day(editor, session):
        async with serve(editor) as (connection, _):
            await connection.initialize(protocol_version=1)
            await connection.load_session(
                session_id=session, cwd=str(rig.workspace), mcp_servers=[]
            )
            await connection.prompt(
                session_id=session, prompt=[acp.schema.TextContentBlock(type="text", text="And?")]
            )

    start_repository(rig)
    session, stop_reason = asyncio.run(first_day(editor := Editor()))
    assert (stop_reason, own_words(editor.said, rig)) == ("end_turn", "Done.")
    assert (rig.workspace / "loud.txt").read_text() == "HELLO\n"
    assert editor.asked == 2
    assert_two_commits(rig)
    assert {key_in(request.headers) for request in model.requests if request.method == "POST"} == {
        model.key
    }

    model.requests.clear()
    asyncio.run(next_day(Editor(), session))
    assert any(b"loud.txt" in request.body for request in model.requests), (
        "the model was not sent the history"
    )
    assert rig.leaves_no_container()


def test_doctor_shakes_hands_and_finds_nothing_calling_home(rig, model, agent):
    done = rig.cli("doctor", "--agent", agent, env=model.env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{KEY_VARIABLES[agent]} (set): broker" in done.stdout
    assert "no host was refused" in done.stdout
