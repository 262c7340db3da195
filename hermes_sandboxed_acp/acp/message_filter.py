"""Takes out of a known message whatever would act on the host, or carry the host's secrets in.

Each function changes the message in place, and leaves the rest of it as it came.
"""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from ..files.view import View
from ..records import Json
from ..report.reporter import Reporter
from .framing import INVALID_PARAMS, RpcError, objects, part

_NEEDS_BROWSER = re.compile(r"oauth|browser|log ?in|sign ?in|account", re.IGNORECASE)
_TAKES_KEY = re.compile(r"api.?key|token", re.IGNORECASE)
_NAMES_SECRET = re.compile(r"key|token|secret|passw|auth", re.IGNORECASE)
_MAX_ID = 100
_MAX_DROPPED = 20


def offer_capabilities(params: Json, *, terminal: bool) -> None:
    """Offer the agent our files and terminals, whatever the client can do itself."""
    offered = params["clientCapabilities"] = part(params, "clientCapabilities")
    offered["fs"] = {"readTextFile": True, "writeTextFile": True}
    offered["terminal"] = terminal
    # These two invite a sign-in in which the editor runs the agent's command on the host.
    part(offered, "auth").pop("terminal", None)
    part(offered, "_meta").pop("terminal-auth", None)


def _works_inside(method: Json) -> bool:
    """Whether a way to sign in needs nothing of the host: neither a command nor a browser."""
    meta = part(method, "_meta")
    if method.get("type") not in (None, "agent", "env_var") or "terminal-auth" in meta:
        return False
    for key in method:
        # A client that matches keys without regard to case would read `Type` as `type`.
        is_disguised_type = key.casefold() == "type" and key != "type"
        if is_disguised_type or key.casefold() in ("command", "args"):
            return False
    if method.get("type") == "env_var" or meta.keys() & {"api-key", "gateway"}:
        return True
    # ACP has no field for "opens a browser", so a method passes only if it calls itself a key.
    name = f"{method.get('id')} {method.get('name')}"
    return bool(_TAKES_KEY.search(name)) and not _NEEDS_BROWSER.search(name)


def drop_auth_methods(message: Json) -> list[str]:
    """Remove the ways to sign in that cannot work inside, and return their ids."""
    dropped = []
    # They come in the response to `initialize`, but also in an error that asks for a sign-in.
    holders = (
        part(message, "result"),
        part(part(message, "error"), "data"),
        part(message, "params"),
    )
    for holder in holders:
        if "authMethods" not in holder:
            continue
        kept = []
        for method in objects(holder, "authMethods"):
            if _works_inside(method):
                kept.append(method)
            else:
                dropped.append(str(method.get("id"))[:_MAX_ID])
        holder["authMethods"] = kept
    return dropped[:_MAX_DROPPED]


def _may_hold_secret(server: Json, reporter: Reporter) -> bool:
    """Whether an MCP server's settings have a place for a secret. In doubt, they do."""
    try:
        url = urlsplit(str(server.get("url", "")))
    except ValueError:
        return True
    if server.get("env") or server.get("headers") or url.query or url.username:
        return True
    if _NAMES_SECRET.search(json.dumps(server.get("args") or [])):
        return True
    return bool(reporter.redactor.find(json.dumps(server)))


def drop_mcp_servers(params: Json, with_secrets: tuple[str, ...], reporter: Reporter) -> None:
    """Remove the MCP servers that run in the editor, or would bring the agent a secret.

    The agent starts or dials those that stay from inside the container. `with_secrets` names the
    servers whose secrets the user has chosen to hand over.
    """
    kept = []
    for server in objects(params, "mcpServers"):
        name = server.get("name")
        if server.get("type") == "acp":
            reason = "it runs in your editor, outside the sandbox."
        elif name not in with_secrets and _may_hold_secret(server, reporter):
            reason = (
                "its settings may hold a secret. "
                "To hand it to the agent, add its name to pass_mcp_secrets."
            )
        else:
            kept.append(server)
            continue
        reporter.tell(f"The MCP server {name} was not passed on: {reason}")
    params["mcpServers"] = kept


def _resolved_within(folder: object, start: Path, roots: Sequence[Path]) -> str | None:
    """The folder's real path, or None if that is in none of the `roots`."""
    if not isinstance(folder, str) or "\0" in folder:
        return None
    resolved = Path(os.path.realpath(start / folder))
    return str(resolved) if any(map(resolved.is_relative_to, roots)) else None


def confine_folders(params: Json, view: View, reporter: Reporter) -> None:
    """Refuse a `cwd` outside the workspace, and drop any additional directory that is not shown.

    These paths are resolved on the host. That is safe because they come from the client, and never
    from the agent.
    """
    root = view.workspace.root
    cwd = _resolved_within(params.get("cwd"), view.start, [root])
    if not cwd:
        raise RpcError(
            INVALID_PARAMS,
            f"{params.get('cwd')} is outside this sandbox's workspace, {root}. Start another "
            "`acp-sandbox serve` for that folder, or pass --repo or a --workspace that holds both.",
        )
    params["cwd"] = cwd

    additional = params.get("additionalDirectories")
    if not isinstance(additional, list):
        return
    kept = []
    for folder in additional:
        if resolved := _resolved_within(folder, view.start, view.roots):
            kept.append(resolved)
        else:
            reporter.tell(
                f"The folder {folder} was not passed on: it is outside the workspace. To let the "
                "agent read it, list it under `workspace.read` or --read, and restart the agent."
            )
    params["additionalDirectories"] = kept
