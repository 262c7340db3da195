"""What we write on stderr. Much of it quotes the agent, so all of it is escaped."""

import contextlib
import sys

from ..errors import SandboxError
from ..report import escaping
from .remedies import for_caller
from .status_line import make_way


def say(text: str) -> None:
    make_way()
    # A terminal that has been closed must not stop the clean-up that follows a message.
    with contextlib.suppress(OSError):
        print(escaping.terminal(for_caller(text)), file=sys.stderr, flush=True)


def report(error: SandboxError) -> None:
    say(f"acp-sandbox: {error}")
