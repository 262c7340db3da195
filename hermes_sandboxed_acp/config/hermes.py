"""The keys that only the Hermes provider reads."""

from dataclasses import dataclass

from .values import additive, boolean, choice, count, list_of, positive, scalar, text


@dataclass(frozen=True)
class HermesSettings:
    sandbox: str = scalar(choice("docker", "podman", "kubernetes", "off"), "off")
    role: str = scalar(choice("agent", "model"), "agent")
    aliases: tuple[str, ...] = additive(text)  # provider names that `sandbox` takes over
    forwarded_tools: tuple[str, ...] = scalar(list_of(text), ())
    secret_shield: str = scalar(choice("off", "warn", "mask", "block"), "mask")
    idle_timeout: float = scalar(positive, 600.0)
    model_workspace: str | None = scalar(
        text
    )  # what role `model` sees, read-only, in place of an empty folder
    context_length: int = scalar(
        count, 200_000
    )  # tokens; Hermes compresses the history as it nears this
    bare_prompt: bool = scalar(
        boolean, False
    )  # send the user's last message alone, with no history and no tools
