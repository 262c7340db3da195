"""Whole turns in Hermes' terminal."""

import re

# While a turn runs, Hermes puts its own sign in front of the prompt.
_IDLE_PROMPT = re.compile(r"(?m)^❯")  # noqa: RUF001


def until_idle(terminal, after=""):
    """Waits until Hermes has shown `after` and wants the next message. Returns all that it drew."""
    terminal.wait_for(after)
    terminal.until(lambda: _IDLE_PROMPT.search(terminal.text[terminal.text.find(after) :]))
    return terminal.text
