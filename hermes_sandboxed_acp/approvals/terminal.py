"""Puts a question to the person at the terminal."""

import asyncio
import contextlib
import os
import termios

from ..report.waits import waiting
from .question import Answer, Question

_TOOL_ANSWERS: dict[bytes, Answer] = {b"y": True, b"yes": True}
_HOST_ANSWERS: dict[bytes, Answer] = {
    b"y": "run",
    b"yes": "run",
    b"a": "always",
    b"always": "always",
}


async def ask_on_terminal(question: Question) -> Answer:
    """Only a typed yes allows. None means that there is no terminal, or that its input ended."""
    with waiting(""):
        return await _ask(question)


async def _ask(question: Question) -> Answer:
    # Some CI services give a job a terminal that nobody watches.
    is_in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    descriptor = None if is_in_ci and question.is_about_host else _open_terminal()
    if descriptor is None:
        return None
    loop = asyncio.get_running_loop()
    typed = asyncio.Event()
    answer = b""
    try:
        # What was typed before the question appeared must not count as its answer.
        termios.tcflush(descriptor, termios.TCIFLUSH)
        with open(descriptor, "w", errors="backslashreplace", closefd=False) as screen:
            screen.write(_text_of(question))
        loop.add_reader(descriptor, typed.set)
        await typed.wait()
        answer = os.read(descriptor, 1024)
    except (OSError, termios.error):
        return None
    finally:
        loop.remove_reader(descriptor)
        if not answer:
            with contextlib.suppress(OSError):
                os.write(descriptor, b"(no answer)\n")
        os.close(descriptor)
    answers = _HOST_ANSWERS if question.is_about_host else _TOOL_ANSWERS
    return answers.get(answer.strip().lower(), False) if answer else None


def _text_of(question: Question) -> str:
    # Every line of the agent's is marked, so that none can pass for ours.
    title = f"  | {question.title}\n"
    detail = "".join(f"  | {line}\n" for line in question.detail.splitlines())
    if not question.is_about_host:
        heading = "The sandboxed agent asks for permission:"
        return f"\n{heading}\n{title}{detail}Allow this once? [y/N] "
    choices = "y: for this run; n: no. [y/N]"
    if question.offers_always:
        choices = "y: for this run; a: always for this workspace; n: no. [y/a/N]"
    return f"\n{question.title}\n{detail}Allow it? {choices} "


def _open_terminal() -> int | None:
    """Standard input, or the terminal that shows our messages if the prompt was piped in."""
    try:
        if os.isatty(0):
            descriptor = os.dup(0)
        elif os.isatty(2):
            descriptor = os.dup(2)
        else:
            return None
    except OSError:
        return None
    # Reading the terminal from the background would stop our process. The call fails for any
    # terminal but the controlling one, and there the danger does not exist.
    with contextlib.suppress(OSError):
        if os.tcgetpgrp(descriptor) != os.getpgrp():
            os.close(descriptor)
            return None
    return descriptor
