"""Puts a question to the person at the terminal."""

import asyncio
import contextlib
import os
import termios

from .question import Question


async def ask_on_terminal(question: Question) -> bool | None:
    """Only `y` or `yes` allows. None means that there is no terminal, or that its input ended."""
    descriptor = _open_terminal()
    if descriptor is None:
        return None
    loop = asyncio.get_running_loop()
    typed = asyncio.Event()
    answer = b""
    # Every line of the agent's is marked, so that none can pass for ours.
    quoted = "".join(f"  | {line}\n" for line in [question.title, *question.detail.splitlines()])
    try:
        # What was typed before the question appeared must not count as its answer.
        termios.tcflush(descriptor, termios.TCIFLUSH)
        with open(descriptor, "w", errors="backslashreplace", closefd=False) as screen:
            screen.write(
                f"\nThe sandboxed agent asks for permission:\n{quoted}Allow this once? [y/N] "
            )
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
    return answer.strip().lower() in (b"y", b"yes") if answer else None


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
