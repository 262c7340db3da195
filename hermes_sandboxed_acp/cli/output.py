"""What we write on stderr. Much of it quotes the agent, so all of it is made inert."""

import sys

from ..errors import SandboxError
from ..policy import inert


def say(text: str) -> None:
    print(inert.terminal(text), file=sys.stderr, flush=True)


def report(error: SandboxError) -> None:
    say(f"acp-sandbox: {error}")
