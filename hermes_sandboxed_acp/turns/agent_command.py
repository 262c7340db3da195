"""An agent's command line, whether it is to speak ACP or to show its own interface."""

from collections.abc import Sequence

from ..errors import StartError
from ..report.notices import sign_in_remedy
from ..sandbox.lifecycle import Sandbox


def require_credentials(sandbox: Sandbox) -> None:
    """Raises if the agent could not sign in. It needs no container."""
    profile, credentials = sandbox.settings.profile, sandbox.settings.environment.credentials
    required = [credential.env for credential in credentials if credential.required]
    has_key = any(sandbox.environ.get(name) for name in required)
    if required and not has_key and not sandbox.logins.present():
        message = f"{profile.agent} has no credentials."
        raise StartError("no_credentials", message, sign_in_remedy(profile, credentials))


def agent_command(sandbox: Sandbox, program: Sequence[str]) -> list[str]:
    """`program`, then what makes it ignore the project's settings, then its credentials' flags.

    The values come from the container's environment, where a brokered key is a stand-in.
    """
    environment = sandbox.settings.environment
    words = [*program, *(() if environment.trust_project else environment.untrusted_project.args)]
    for credential in environment.credentials:
        if credential.flag and credential.env in sandbox.env:
            words += credential.flag, sandbox.env[credential.env]
    return words
