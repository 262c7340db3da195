"""What happens when an engine accepts a limit and will not enforce it.

Rootless engines on cgroup v1 do that without a word. A default limit then only earns a warning, or
those machines could run nothing. A limit that the user set is a protection that was asked for.
"""

from collections.abc import Iterable

from ..errors import StartError
from .base import ContainerSpec


def report_dropped(
    dropped: Iterable[str], spec: ContainerSpec, engine: str, remedy: str
) -> list[str]:
    """Warnings for the defaults among `dropped`. Raises if the user set one of them."""
    keys = {name: f"limits.{name}" for name in dropped}
    if required := [key for name, key in keys.items() if {name, key} & spec.required_limits]:
        raise StartError(
            "limit_dropped",
            f"{engine} cannot enforce {', '.join(required)}.",
            f"{remedy} Or take the setting out of the config, to run without that limit.",
        )
    return [f"{engine} does not enforce {', '.join(keys.values())}. {remedy}"] if keys else []
