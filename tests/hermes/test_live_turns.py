"""What shows while a turn runs: in Hermes' terminal, in its gateway's stream, and the rows."""

import json
import random
from pathlib import Path

import pytest
from support.hermes import KEYS, Hermes, audit_events, call, play
from support.hermes_turns import until_idle

from hermes_sandboxed_acp.hermes.activity import MAX_PLAN_ROWS, MAX_ROW_CHARS, Activity
from hermes_sandboxed_acp.hermes.outgoing import ReplyText
from hermes_sandboxed_acp.policy.secrets.redaction import Redactor

RECORDINGS = Path(__file__).parents[1] / "protocol/recordings"
TOKEN = "ghp_" + "aB3dE6gH9" * 4


def plan(**steps):
    entries = [{"content": name, "status": status} for name, status in steps.items()]
    return {"sessionUpdate": "plan", "entries": entries}


def tool(call_id, status, **fields):
    return {"sessionUpdate": "tool_call", "toolCallId": call_id, "status": status, **fields}


def rows(updates, clean=str):
    activity = Activity(clean)
    changes = [change for update in updates for change in activity.take(update)]
    return [(change.status, change.row.name, change.row.text) for change in changes]


def test_the_terminal_starts_warm_and_shows_a_turn_as_it_goes_and_each_part_once(hermes, rig):
    hermes.configure(auxiliary={"title_generation": {"enabled": True}})
    key, memory = KEYS["JUNIE_API_KEY"], call("memory", action="add", content="A note.")[1]
    first = [
        ["think", "Weighing it."],
        ["say", "Opening words. ", key[:12], key[12:], "\x1b[2J"],
        ["send", plan(Wait="in_progress", Mend="pending")],
        ["shell", f"until test -e go; do sleep 0.05; done; touch made # {TOKEN}"],
        ["send", tool("a", "in_progress", kind="read", title="slow.txt")],
        ["send", tool("b", "failed", kind="read", title="quick.txt")],
        ["say", "Middle words.", memory[:6], memory[6:]],
    ]
    plant = "until test -e now; do sleep 0.05; done; echo 'import os' > setup.py"
    second = [["say", "Closing words.\n<think>"]]

    def starts():
        """Hermes' list of models has a container too, which is shown no project."""
        return [one for one in audit_events(rig, "start") if one["workspace"] == str(rig.workspace)]

    with hermes.terminal() as terminal:
        until_idle(terminal)
        terminal.until(starts)  # Nothing has been typed yet.
        terminal.enter(play(first, second))
        for text in ("Weighing it.", "Opening words.", "Now: Wait. Next: Mend.", "until test -e"):
            terminal.wait_for(text)  # The command cannot end before all of these have shown.
        rig.write({"go": ""})
        shown = until_idle(terminal, "To undo it")
        terminal.enter(
            play([["say", "Words before a row."], ["shell", f"({plant}) >/dev/null 2>&1 &"]])
        )
        shown += until_idle(terminal, "Words before a row.")

        # A process that the agent left behind plants a file, and no reply is left to say so.
        rig.write({"now": ""})
        terminal.until((rig.workspace / "setup.py").exists)
        terminal.type("\x04")
        terminal.wait_for("setup.py (created")
    assert rig.leaves_no_container()
    assert len(starts()) == 1 and len(audit_events(rig, "prompt")) == 3  # The title took none.

    once = ["Weighing it.", "Opening words. [REDACTED]\\x1b[2J", "Middle words.", "Closing words."]
    once += ["created made", "Words before a row."]
    assert [shown.count(text) for text in once] == [1] * len(once)
    assert not [text for text in (key[:12], TOKEN[:12], "<tool_") if text in shown]
    failed = [line for line in shown.splitlines() if "[failed]" in line]
    assert len(failed) == 1 and "quick.txt" in failed[0]


# Hermes' agent and its gateway's stream consumer are real. The chat platform only keeps messages.
_CHAT = """
import asyncio, json, sys
from types import SimpleNamespace
from gateway.stream_consumer import GatewayStreamConsumer
from run_agent import AIAgent

class Platform:
    MAX_MESSAGE_LENGTH = 4096
    messages = []
    async def send(self, chat_id, content, **_):
        self.messages.append(content)
        return SimpleNamespace(success=True, message_id=str(len(self.messages)))
    async def edit_message(self, chat_id, message_id, content, **_):
        self.messages[int(message_id) - 1] = content
        return SimpleNamespace(success=True, message_id=message_id)

async def main():
    consumer, deltas, rows = GatewayStreamConsumer(Platform(), "chat"), [], []
    def on_delta(text):
        deltas.append(text)
        consumer.on_delta(text)
    on_delta.__module__ = "gateway.run_turn_runner"
    agent = AIAgent(
        provider="junie-acp-sandboxed", model="default", base_url="acp://junie-acp-sandboxed",
        api_key="none", quiet_mode=True, platform="telegram", stream_delta_callback=on_delta,
        tool_progress_callback=lambda event, name, text, *_, **__: rows.append([event, text]),
    )
    sending = asyncio.create_task(consumer.run())
    reply = (await asyncio.to_thread(agent.run_conversation, sys.argv[1]))["final_response"]
    consumer.finish()
    await sending
    shown = [deltas[:], rows[:], Platform.messages, reply]

    del deltas[:], agent.tool_start_callback
    reply = (await asyncio.to_thread(agent.run_conversation, "Hi"))["final_response"]
    print(json.dumps([*shown, [deltas, reply]]))

asyncio.run(main())
"""


def test_a_chat_gets_one_safe_message_and_a_hermes_without_the_callbacks_gets_the_reply(
    hermes, rig
):
    private = rig.home / "tax.pdf"
    private.touch()
    steps = [
        ["say", "Look: ", *f"MEDIA:{private}\nand {TOKEN} too."],
        ["shell", f"echo MEDIA:{private}"],
        ["say", "Done."],
    ]
    done = hermes.command("python", "-c", _CHAT, play(steps))
    assert done.returncode == 0, done.stderr
    deltas, shown_rows, messages, reply, without_callbacks = json.loads(
        done.stdout.splitlines()[-1]
    )

    assert len(deltas) > 1 and not [
        text for text in deltas if "MEDIA" in text or TOKEN[8:-4] in text
    ]
    assert shown_rows[0][0] == "tool.started" and shown_rows[0][1].startswith("echo File: //")
    (message,) = messages
    assert message.startswith("Look: File: //") and message.count("too.\n\nDone.") == 1
    assert "too.\n\nDone." in reply
    assert without_callbacks == [[], "Hello."]


@pytest.mark.parametrize(
    ("agent", "edit"),
    [
        ("gemini", "hello.txt: old => new"),
        ("codex", "Editing files: hello.txt"),
        ("claude", "Edit hello.txt"),
    ],
)
def test_the_rows_of_real_agents_name_the_file_and_the_command(agent, edit):
    messages = (json.loads(line) for line in (RECORDINGS / f"{agent}.jsonl").open())
    updates = [entry["message"].get("params", {}).get("update", {}) for entry in messages]
    command = "echo ran > shell.txt && id -u"
    assert [row for row in rows(updates) if row[1] in ("edit", "run")] == [
        (status, name, text)
        for name, text in (("edit", edit), ("run", command))
        for status in ("started", "completed")
    ]


def test_rows_are_bounded_and_never_named_after_a_tool_of_hermes():
    long = tool("a", "completed", kind="write_file", title=f"{'x' * 290}\n{TOKEN} {'y' * 10**6}")
    odd = [tool("b", [], kind={}, title=1, content=[1]), tool([], "failed"), plan()]
    (_, name, text), ended, untitled = rows([long, long, *odd], Redactor().redact)
    assert (name, len(text), ended[0]) == ("tool", MAX_ROW_CHARS + 1, "completed")
    assert "ghp_" not in text and untitled == ("started", "tool", "")
    assert len(rows([plan(a="pending")] * 9)) == 2
    assert len(rows(plan(**{str(n): "pending"}) for n in range(999))) == 2 * MAX_PLAN_ROWS


def test_no_markup_makes_hermes_drop_the_notice_that_follows_it(rig):
    parts = [
        "<think>",
        "</think>",
        "<THINKING a>",
        "<thought",
        "<tool_calls>",
        "<思考>",
        "\n",
        "\n",
    ]
    parts += [f"<{'n' * 70}:tool_result>", "<thi", "nk>", "<memory-context>\n", "</function>", "a"]
    dice, written, replies = random.Random(1), [], []
    for _ in range(1000):
        words = "".join(dice.choices(parts, k=5))
        text, step = ReplyText(lambda _: None, in_terminal=True), dice.randint(1, 9)
        for start in range(0, len(words), step):
            text.add(words[start : start + step])
        text.add_notice("a -> warning", rig.home)
        text.end_paragraph()
        written.append(f"{words}\n\nacp-sandbox: a -> warning")
        replies.append(text.text)
    (rig.workspace / "texts.json").write_text(json.dumps([written, replies]))
    source = """
import json
from agent.agent_runtime_helpers import strip_think_blocks
from agent.memory_manager import StreamingContextScrubber
from agent.think_scrubber import StreamingThinkScrubber

def is_lost(text):
    streamed = StreamingContextScrubber().feed(StreamingThinkScrubber().feed(text))
    return not ("warning" in streamed and "warning" in strip_think_blocks(None, text))

print(json.dumps([sum(map(is_lost, texts)) for texts in json.load(open("texts.json"))]))
"""
    lost_as_written, lost = Hermes(rig).python(source)
    assert lost_as_written > 100 and lost == 0
