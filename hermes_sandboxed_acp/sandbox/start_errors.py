"""Turns a failed start into a cause and a remedy, and decides whether to try again."""

import re
import shlex

from ..agents.images import can_build, image_name
from ..config.schema import Settings
from ..errors import AgentError, StartError, TransientStartError
from ..state import state_home

# If the user set one of these, `acp-sandbox build` needs their config to make the same image.
_IMAGE_KEYS = (
    "engine",
    "build.dockerfile",
    "build.base",
    "build.version",
    "build.args",
    "build.network",
    *(f"build.packages.{manager}" for manager in ("apt", "pip", "npm")),
)
# runc prints `exec /usr/bin/python3: operation not permitted`. Older releases say
# `exec user process caused "operation not permitted"`.
_EXEC_REFUSED = re.compile(r"\bexec .*operation not permitted")


def image_missing(error: StartError, settings: Settings) -> StartError:
    """The engine's error, with the very command that gets this run's image."""
    if can_build(settings.profile) and settings.profile.agent:
        command = ["acp-sandbox", "build", settings.profile.agent]
        if any(map(settings.sources.set_by_user, _IMAGE_KEYS)):
            command += ["--config", str(settings.sources.config_file)]
    else:
        command = ["docker", "pull", image_name(settings.profile)]
    return StartError(error.code, error.message, f"Run: {shlex.join(command)}")


def preparation_failed(error: AgentError, stderr: str) -> StartError:
    """For a container that ended before it was ready. `stderr` is the last that it printed."""
    if stderr.startswith("not isolated: "):
        return StartError(
            "not_isolated",
            f"The sandbox is {stderr}.",
            "Check the engine's runtime and hooks, and use its own socket, not a proxy that "
            "rewrites requests.",
        )
    if _EXEC_REFUSED.search(stderr):
        # The snap's AppArmor profile forbids a container's first exec under no-new-privileges.
        # Dropping that flag would weaken the fence, so the user is sent to another package.
        return StartError(
            "exec_refused",
            f"The engine may not start a program in a container without privileges: {stderr}",
            "Docker's snap cannot run containers with no-new-privileges: replace it with the "
            "docker.io or docker-ce package, or use Podman. On any other engine, check that the "
            "image's python3 has no file capabilities.",
        )
    if "No space left on device" in stderr:
        return StartError(
            "disk_full",
            "There is no room for the files of the container's HOME.",
            f"Make room on the engine's disk or in {state_home()}, as with `acp-sandbox prune`.",
        )
    if stderr:
        return StartError(
            "supervisor_failed",
            f"The container's supervisor could not start:\n{stderr}",
            "The image needs a python3 of version 3.9 or later, with its whole standard library.",
        )
    # A container that vanished without a word was probably removed, or its engine restarted.
    kind = TransientStartError if error.code == "container_gone" else StartError
    return kind(error.code, error.message, error.remedy)
