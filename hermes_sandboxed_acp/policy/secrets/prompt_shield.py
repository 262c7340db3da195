"""The `secret_shield` key: what happens to a secret on its way from Hermes to the agent.

Hermes' history holds whatever the user pasted and whatever Hermes' own tools read on the host. All
of it is replayed to the agent, which would so learn secrets that the workspace hides from it.
"""

import json
from collections.abc import Callable

from ...errors import UsageError
from ...records import Denial, Json
from .redaction import Redactor, has_stand_in


class PromptShield:
    """A function from a message's text to what the agent may see. `tell` informs the user."""

    def __init__(self, mode: str, redactor: Redactor, tell: Callable[[str], None]) -> None:
        self._mode = mode
        self._redactor = redactor
        self._tell = tell

    def __call__(self, text: str) -> str:
        found = [] if self._mode == "off" else self._redactor.find(text)
        if not found:
            return text
        kinds = ", ".join(sorted(set(found)))
        if self._mode == "block":
            raise UsageError(
                "secret_in_prompt",
                f"The conversation holds a secret ({kinds}), so nothing was sent to the agent.",
                "Take it out with /undo or /new, or set `secret_shield: mask`.",
            )
        if self._mode == "warn":
            self._tell(
                f"A secret ({kinds}) was sent to the agent. `secret_shield: mask` would hide it."
            )
            return text
        self._tell(f"A secret ({kinds}) was masked before the agent saw it.")
        return self._redactor.mask(text)[0]


def masked_call_denial(name: str, arguments: Json) -> Denial | None:
    """Refuses a tool call that holds a mask, which Hermes could write over the real secret."""
    if has_stand_in(json.dumps(arguments, ensure_ascii=False)):
        return Denial("tool", name, "holds a masked secret", "See `secret_shield`.")
    return None
