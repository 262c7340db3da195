"""What we write on stderr. Much of it quotes the agent, so all of it is made inert."""

import sys

from ..errors import SandboxError
from ..report import escaping


def say(text: str) -> None:
    print(escaping.terminal(text), file=sys.stderr, flush=True)


def report(error: SandboxError) -> None:
    say(f"acp-sandbox: {error}")
