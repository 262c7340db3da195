"""Whole turns through real Hermes."""

import json
import re

from support.hermes import audit_events

# While a turn runs, Hermes puts its own sign in front of the prompt.
_IDLE_PROMPT = re.compile(r"(?m)^❯")  # noqa: RUF001


def until_idle(terminal, after=""):
    """Waits until Hermes has shown `after` and wants the next message. Returns all that it drew."""
    terminal.wait_for(after)
    terminal.until(lambda: _IDLE_PROMPT.search(terminal.text[terminal.text.find(after) :]))
    return terminal.text


def assert_three_turns_give_one_review(hermes, prompt_to_run, env=None):
    """Each turn has its own Hermes process and container, and needs the last one's file."""
    rig, commands = hermes.rig, ["echo one > a", "cat a > b", "cat a b > c"]
    for command, resume in zip(commands, ([], ["-c"], ["-c"]), strict=True):
        done = hermes.command("hermes", "chat", *resume, "-Qq", prompt_to_run(command), env=env)
        assert done.returncode == 0, (done.returncode, done.output)
        assert rig.leaves_no_container()

    assert "Changed files that wait for review: 3." in done.output
    first, *later = (event["bytes"] for event in audit_events(rig, "prompt"))
    assert first > 5000 and [size < 500 for size in later] == [True, True]
    assert len(json.loads(rig.cli("reviews", "--json").stdout)["reviews"]) == 1
    assert rig.cli("apply").returncode == 0
    assert (rig.workspace / "c").read_text() == "one\none\n"
