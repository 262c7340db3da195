"""A conversation goes on after its container, its process or one of its turns has gone."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from support.hermes import REPORT, play, report_in
from support.hermes_turns import assert_three_turns_give_one_review, until_idle
from support.rig import eventually

from hermes_sandboxed_acp.errors import SandboxError
from hermes_sandboxed_acp.hermes import pool
from hermes_sandboxed_acp.hermes import provider as entry
from hermes_sandboxed_acp.hermes.transcript import SessionHistory
from hermes_sandboxed_acp.hermes.unrecorded import UnrecordedWork, Work

WHO = play([REPORT])


def user(text):
    return {"role": "user", "content": text}


def test_three_turns_in_three_hermes_processes_give_one_review_and_one_session(hermes, rig):
    keys = {"env": {"VENDOR_LOADING": "keeps"}, "workspace": {"mode": "review"}}
    hermes.configure(junie_acp=keys)
    assert_three_turns_give_one_review(hermes, lambda command: play([["shell", command]]))


def test_a_session_is_loaded_after_a_change_of_config_but_not_on_an_old_junies_word(provider):
    def turn(history, conversation, **keys):
        provider.configure(**keys)
        content = provider.chat(history, WHO, conversation=conversation).content
        assert "replayed" not in content
        return report_in(content)

    history, keeps = [user("The start.")], {"VENDOR_LOADING": "keeps"}
    first, second = turn(history, "a", env=keeps), turn(history, "a", env=keeps, idle_timeout=99)
    assert second["process"] != first["process"] and second["session"] == first["session"]
    assert second["prompts"][1].startswith(f'<message role="user">\n{WHO}\n</message>\n\n[Sandbox]')

    history, claims = [user("The start.")], {"VENDOR_LOADING": "claims"}
    turn(history, "b", env=claims)
    (prompt,) = turn(history, "b", env=claims, idle_timeout=99)["prompts"]
    assert "The start." in prompt


def test_a_review_is_not_split_and_its_count_is_not_stale(provider, rig, monkeypatch):
    provider.configure(workspace={"mode": "review"})
    reply = provider.begin(play([["shell", "touch a b"], ["say", "Made."], ["hang"]]), stream=True)
    next(chunks := reply.chunks())
    chunks.close()  # This cancels the turn.
    eventually(lambda: rig.cli("apply").returncode == 0)
    content = provider.ask(play([["shell", "touch c"]])).choices[0].message.content
    assert "cut short, but its work stands. Changed 2 files" in content
    assert re.findall(r"wait for review: (\d+)", content) == ["1"]

    monkeypatch.setattr(entry, "POOL", second_hermes := pool.Pool())
    with pytest.raises(SandboxError, match="Another Hermes has this conversation"):
        provider.ask("Hello")
    provider.configure()
    assert provider.ask("Hello").choices[0].message.content.startswith("Hello.")
    second_hermes.close()


def test_after_ctrl_c_typing_and_undo_the_user_and_the_agent_know_what_stands(hermes, rig):
    hermes.configure(display={"busy_input_mode": "interrupt"})

    def begin(name):
        terminal.enter(play([["shell", f"touch {name}"], ["say", "Busy.\n"], ["wait_for_cancel"]]))
        terminal.wait_for("Busy.")

    with hermes.terminal() as terminal:
        until_idle(terminal)
        begin("first")
        terminal.type("\x03")
        terminal.wait_for("its work stands. Changed 1 file: created first.")
        until_idle(terminal, "To undo it")
        begin("second")
        terminal.enter(play([["report", "told.json"], ["say", "Redirected."]]))
        terminal.wait_for("its work stands. Changed 1 file: created second.")
        assert "created first" not in until_idle(terminal, "created told.json")

        terminal.enter(play([["shell", "echo >> third"], ["say", "Appended."]]))
        until_idle(terminal, "created third")
        terminal.enter("/retry")
        shown = until_idle(terminal, "modified third")

    (prompt,) = json.loads((rig.workspace / "told.json").read_text())["prompts"]
    for name in ("first", "second"):
        assert f'"title": "touch {name}"' in prompt
        assert f"before you do it again. Changed 1 file: created {name}." in prompt
    assert "they still stand" in shown
    commands = [re.search(f"{label}: (.*)", shown)[1] for label in ("To undo it", "that back")]
    for command in commands:
        subprocess.run(command.strip(), shell=True, env=rig.env, check=True, capture_output=True)
    assert not (rig.workspace / "third").exists() and (rig.workspace / "second").exists()


def test_only_turns_that_were_taken_out_of_the_history_are_reported():
    work, history = UnrecordedWork(), [{"role": "system", "content": "Be brief."}]
    for number, changed in enumerate(["Made a.", "", "Made c.", "Made d."]):
        history.append(user(str(number)))
        assert not work.taken_back(history)
        work.record(history, Work(changed, review="RUN"))
        history.append({"role": "assistant", "content": "Done."})

    assert not work.taken_back([*history[:3], user("A summary."), history[-1], user("Next.")])
    notice = work.taken_back([*history[:3], user("Instead.")])
    assert re.findall("Made .", notice) == ["Made d", "Made c"] and "discard RUN" in notice
    assert "Made d. Made c." in work.for_agent()[0]["content"]
    assert not work.taken_back([*history[:3], user("Instead.")])


def test_a_note_of_format_1_is_still_read():
    note = json.loads(Path(__file__).with_name("note-format-1.json").read_text())
    history = [user("Make a."), {"role": "assistant", "content": "Done."}, user("Next.")]
    assert SessionHistory.from_json(note["session"]["history"]).unseen(history) == history[2:]
    work = UnrecordedWork(note["unrecorded"])
    assert work.as_json() == note["unrecorded"]
    assert "created a." in work.taken_back([user("Instead.")])
