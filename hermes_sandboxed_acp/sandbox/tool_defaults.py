"""Settings that ordinary tools start with in the container, whatever the image.

A tool that looks for its own update or sends statistics would be refused. The user would be told
of a host that no work needs, and `--strict` would fail. The config's `env` and `home_files` win.
"""

from ..channel.guest_code import guest_source
from ..channel.host import HOME, PROXY_PORT

_SSH_CONFIG = ".ssh/config"
_SSH_TUNNEL = ".acp-sandbox/ssh_tunnel.py"
_GITS_SSH = ".acp-sandbox/git/ssh"  # git knows by this file name which options it may pass.

TOOL_ENV = {
    "npm_config_update_notifier": "false",
    "npm_config_audit": "false",  # `npm audit` still works.
    "pnpm_config_update_notifier": "false",  # pnpm reads npm's variable only up to version 10.
    "YARN_ENABLE_TELEMETRY": "0",
    "COREPACK_DEFAULT_TO_LATEST": "0",
    "COREPACK_ENABLE_DOWNLOAD_PROMPT": "0",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "UV_PYTHON_DOWNLOADS": "manual",  # `uv python install` still works.
    "PDM_CHECK_UPDATE": "false",
    "VIRTUALENV_NO_PERIODIC_UPDATE": "1",
    "NG_CLI_ANALYTICS": "false",
    "SCARF_ANALYTICS": "false",
    "WRANGLER_SEND_METRICS": "false",
    **dict.fromkeys(
        (
            "DO_NOT_TRACK",
            "NO_UPDATE_NOTIFIER",
            "CHECKPOINT_DISABLE",  # Prisma and Terraform
            "ASTRO_TELEMETRY_DISABLED",
            "DENO_NO_UPDATE_CHECK",
            "DOTNET_CLI_TELEMETRY_OPTOUT",
            "GATSBY_TELEMETRY_DISABLED",
            "GH_NO_UPDATE_NOTIFIER",
            "NEXT_TELEMETRY_DISABLED",
            "NUXT_TELEMETRY_DISABLED",
            "STORYBOOK_DISABLE_TELEMETRY",
            "TURBO_NO_UPDATE_NOTIFIER",
        ),
        "1",
    ),
    # Of git's three ways to name an ssh, this one yields to the other two.
    "GIT_SSH": f"{HOME}/{_GITS_SSH}",
}

# The proxy, unlike the resolver, learns the port, so that a refusal names the flag that helps.
# Nobody is there to confirm a new host's key. One that is in known_hosts must still match.
_SSH_DEFAULTS = f"""
Host *
    ProxyCommand python3 -I -S {HOME}/{_SSH_TUNNEL} {PROXY_PORT} '%h' %p
    StrictHostKeyChecking accept-new
    UserKnownHostsFile {HOME}/.ssh/known_hosts
"""


def with_tool_files(users: dict[str, str]) -> dict[str, str]:
    """The user's files for HOME, and ours where they have none."""
    ours = {
        # Yarn 1 has a variable for this too, but later versions stop at one that they do not know.
        ".yarnrc": "disable-self-update-check true\n",
        ".config/go/telemetry/mode": "off\n",
        _SSH_TUNNEL: guest_source("ssh_tunnel.py"),
        # ssh takes the home folder from /etc/passwd, which a remote engine leaves as in the image.
        _GITS_SSH: f'#!/bin/sh\nexec ssh -F {HOME}/{_SSH_CONFIG} "$@"\n',
    }
    # ssh keeps the first value of each option, so the user's come first.
    return ours | users | {_SSH_CONFIG: users.get(_SSH_CONFIG, "") + _SSH_DEFAULTS}
