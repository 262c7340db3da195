"""Going on with a conversation, with a scripted agent that does what no real one would."""

import asyncio
import json
import os
import shutil
import signal
import time
from pathlib import Path

import click
import pytest
from support import puppet
from support.rig import eventually
from support.trees import git

from hermes_sandboxed_acp.cli.earlier_run import going_on
from hermes_sandboxed_acp.cli.options import shared_options
from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.errors import UsageError
from hermes_sandboxed_acp.state import state_folder
from hermes_sandboxed_acp.turns import conversation_store
from hermes_sandboxed_acp.turns.conversation import Conversation
from hermes_sandboxed_acp.turns.conversation_store import Record

# What the agent's session holds, what its HOME and workspace hold, and what we added to the prompt.
LOOK = """
report({
    "history": open(f"{SESSIONS}/{session}").read(),
    "sessions": sorted(os.listdir(SESSIONS)),
    "home": os.listdir(os.path.expanduser("~/.puppet")),
    "files": sorted(os.listdir()),
    "notes": str(blocks[1:]),
})
"""
# An old Junie answers like this.
LOADS_ANY_ID = """
def handle(message, honestly=handle):
    if message.get("method") == "session/load":
        return send(id=message["id"], result={})
    honestly(message)
"""
FORGETS = "does not remember"


def kept(rig):
    return list(rig.state.glob("sessions/conversations/*/*"))


def test_an_interrupted_turn_is_remembered_and_keeps_its_conversation_to_itself(rig):
    key = "dummy-key-0123456789"
    puppet.install(rig, credentials=[{"env": "ITS_KEY", "mode": "direct", "hosts": ["a.test"]}])
    rig.env["ITS_KEY"] = key
    script = """
# the first words
open(f"{SESSIONS}/printed", "w").write(os.environ["ITS_KEY"])
open(f"{SESSIONS}/../hooks.json", "w").close()
os.symlink("/etc/passwd", f"{SESSIONS}/link")
open("begun", "w").close()
threading.Event().wait()
"""
    first = rig.start("run", "--json", script)
    eventually((rig.workspace / "begun").exists, 90)

    assert puppet.play(rig, LOOK, "--continue")["error"]["code"] == "conversation_busy"
    first.send_signal(signal.SIGINT)
    assert json.loads(first.communicate(timeout=90)[0])["error"]["code"] == "interrupted"
    second = puppet.play(rig, LOOK, "--continue")

    # The reply parses as JSON, so the history that the agent replayed is not in it.
    seen = puppet.reported(second)
    assert "the first words" in seen["history"] and FORGETS not in second["stderr"]
    assert "printed" in seen["sessions"] and "link" not in seen["sessions"]
    assert seen["home"] == ["sessions"]
    assert "replay" not in second["stderr"] + rig.cli("log", "--json", second["run_id"]).stdout
    stored = b"".join(path.read_bytes() for path in kept(rig)[0].glob("files/*"))
    assert b"*" * len(key) in stored and key.encode() not in stored


def test_one_review_holds_the_work_of_runs_with_different_settings(rig):
    rig.write({".env": "KEY=the-users\n", ".gitignore": "*.log\n"})
    git(rig.workspace, "init", "-q")
    puppet.install(rig)
    edit = "open('.env', 'a').write('MORE=1'); open('one', 'w'); open('one.log', 'w')"
    first = puppet.play(rig, edit, "--mode", "review", "--reveal", ".env")
    assert first["status"] == 0, first
    shutil.rmtree(kept(rig)[0] / "files")
    puppet.install(rig, env={"PUPPET_START": LOADS_ANY_ID})

    second = puppet.play(rig, f"open('two', 'w'); open('two.log', 'w')\n{LOOK}", "--continue")

    assert puppet.reported(second)["files"] == [".git", ".gitignore", "one", "two", "two.log"]
    assert "was not saved, or has been removed" in second["stderr"] and FORGETS in second["stderr"]

    third = puppet.play(rig, LOOK, "--continue", "--mode", "direct")

    seen = puppet.reported(third)
    assert "one" not in seen["files"] and "still wait" in seen["notes"]
    assert f"acp-sandbox apply {second['run_id']}" in third["stderr"]
    applied = rig.cli("apply", "--ignored")
    assert applied.returncode == 0, applied.stderr
    assert {"one", "one.log", "two", "two.log"} < set(os.listdir(rig.workspace))
    assert (rig.workspace / ".env").read_text() == "KEY=the-users\nMORE=1"

    fourth = rig.cli("run", "--resume", first["run_id"][:-1], LOOK)

    assert "has applied or discarded your changes" in json.loads(fourth.stdout)["notes"]


def test_a_front_learns_whether_the_session_was_loaded_and_why_not(rig):
    async def turn(key, script=LOOK, **profile):
        puppet.install(rig, **profile)
        conversation = Conversation(load().with_permission("allow"), None, key=key)
        try:
            session = await conversation.resume()
            note = conversation.note
            result = await conversation.prompt(session, script)
            assert conversation.note == {}
            conversation.keep_note({"after": session.id})
            return session, note, json.loads(result.text)
        finally:
            await conversation.close()

    async def turns():
        first, note, _ = await turn("test:a")
        assert (first.loaded, first.not_loaded_because, note) == (False, "", {})

        other, note, seen = await turn("test:b")
        assert (other.loaded, note, seen["sessions"]) == (False, {}, [other.id])

        spoil = f"{LOOK}os.rename(f'{{SESSIONS}}/{{session}}', f'{{SESSIONS}}/{{session}}.old')"
        again, note, _ = await turn("test:a", spoil)
        assert (again.loaded, again.id, note) == (True, first.id, {"after": first.id})

        refused, _, _ = await turn("test:a")
        assert not refused.loaded and "could not be loaded" in refused.not_loaded_because

        unable, _, _ = await turn("test:a", env={"PUPPET_INITIALIZE": '{"agentCapabilities": {}}'})
        assert not unable.loaded and "cannot load" in unable.not_loaded_because

    asyncio.run(turns())


def record(rig, *runs, key=None, folder=None, **fields):
    fields = {"agent": "gemini", "has_profile": True, "mode": "direct"} | fields
    made = Record(key or f"run:{runs[0]}", str(folder or rig.workspace), runs=list(runs), **fields)
    made.save()
    return made


def chosen(rig, run, *flags):
    """The first run of the conversation that is meant, and the settings of its next turn."""
    parse = click.command()(shared_options(lambda choices: choices))
    choices = parse(["--workspace", str(rig.workspace), *flags], standalone_mode=False)
    found, policy = going_on(run, choices, ())
    return found.runs[0], policy.settings


def refusal(rig, run, *flags):
    with pytest.raises(UsageError) as caught:
        chosen(rig, run, *flags)
    return f"{caught.value.message} {caught.value.remedy}"


def test_which_conversation_is_meant(rig):
    assert "no conversation to continue" in refusal(rig, None)
    record(rig, "2026-a1", "2026-a2")
    record(rig, "2026-b1", agent="codex")
    record(rig, "2026-c1", folder=rig.home)
    record(rig, "2026-d1", key="hermes:chat")

    assert chosen(rig, None)[0] == "2026-b1"
    assert chosen(rig, None, "--agent", "gemini")[0] == "2026-a1"
    assert chosen(rig, "2026-a")[0] == chosen(rig, "2026-a2")[0] == "2026-a1"
    assert "The latest is with codex" in refusal(rig, None, "--agent", "claude")
    assert "had another agent: gemini" in refusal(rig, "2026-a", "--agent", "codex")
    assert f"another folder: {rig.home}" in refusal(rig, "2026-c")
    assert "Name one of: 2026-a2, 2026-b1, 2026-c1" in refusal(rig, "2026")
    for unknown in ("2026-d1", "", "*", "../..", "a1"):
        assert "No conversation is kept" in refusal(rig, unknown)


@pytest.mark.parametrize(
    ("last", "configured", "typed", "expected"),
    [
        ("review", "direct", (), "review"),
        ("direct", "review", (), "review"),
        ("readonly", "review", (), "readonly"),
        ("review", "review", ("--mode", "direct"), "direct"),
    ],
)
def test_only_a_flag_makes_the_next_turn_less_careful(rig, last, configured, typed, expected):
    rig.configure(agent="codex", workspace={"mode": configured})
    record(rig, "2026-a", mode=last, repo=True)

    _, settings = chosen(rig, None, *typed)

    assert (settings.profile.agent, settings.workspace.mode) == ("gemini", expected)
    assert settings.workspace.repo


def test_old_conversations_go_unless_they_are_in_use(rig, monkeypatch):
    monkeypatch.setattr(conversation_store, "MAX_BYTES", 100)
    places = {}
    for days, name in enumerate(("latest", "small", "beyond the size", "held", "old")):
        places[name] = place = state_folder(*record(rig, name).place)
        (place / "files").mkdir()
        (place / "files/session").write_bytes(b"x" * 50)
        os.utime(place, (0, 0 if name in ("held", "old") else time.time() - days * 86400))
    lock = conversation_store.try_lock(places["held"])

    assert conversation_store.prune() == 2
    os.close(lock)
    assert {name for name in places if places[name].exists()} == {"latest", "small", "held"}


def test_the_first_format_opens_whole_and_a_damaged_record_is_passed_over(rig):
    expected = Record(
        "run:20260101-120000-3fa9c1",
        "/home/me/shop",
        agent="gemini",
        has_profile=True,
        mode="review",
        repo=True,
        runs=["20260101-120000-aaaaaa", "20260101-120500-bbbbbb"],
        session="5429b5cb",
        review_root="/home/me/shop",
        note={"seen": 2},
        updated=1767269100.0,
    )
    place = state_folder("sessions", "conversations", "4a68c726aa051718", "72a2b16158ea833f")
    shutil.copy(Path(__file__).with_name("conversation-format-1.json"), place / "conversation.json")
    (state_folder(*record(rig, "damaged").place) / "conversation.json").write_text("[")

    assert conversation_store.records() == [expected] == [expected.stored()]
