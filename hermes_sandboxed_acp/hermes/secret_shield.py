"""`secret_shield`: what happens to a secret in a prompt on its way to the agent."""

from collections.abc import Callable

from ..errors import UsageError
from ..policy.secrets.redaction import Redactor


class Shield:
    def __init__(self, mode: str, redactor: Redactor, tell: Callable[[str], None]) -> None:
        self._mode = mode
        self._redactor = redactor
        self._tell = tell

    def __call__(self, text: str) -> str:
        if self._mode == "off" or not (found := self._redactor.find(text)):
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
