"""An ACP agent in a sandbox, turn by turn: driven by our own client, or relayed for an editor."""

from .driver import Conversation
from .sessions import Model, Session

__all__ = ["Conversation", "Model", "Session"]
