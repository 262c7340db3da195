"""Takes out of a message whatever would act on the host or carry its secrets in. All else stays as it came."""

import json
import re
from pathlib import Path
from urllib.parse import urlsplit

from ..records import Json
from ..report.reporter import Reporter
from .framing import INVALID_PARAMS, RpcError, objects, part

_NEEDS_BROWSER = re.compile(r"oauth|browser|log ?in|sign ?in|account", re.IGNORECASE)
_TAKES_KEY = re.compile(r"api.?key|token", re.IGNORECASE)


def offer_capabilities(params: Json, *, terminal: bool) -> None:
    """Files and terminals are ours to offer, whatever the client can do itself."""
    offered = params["clientCapabilities"] = part(params, "clientCapabilities")
    offered["fs"] = {"readTextFile": True, "writeTextFile": True}
    offered["terminal"] = terminal
    part(offered, "auth").pop("terminal", None)
    part(offered, "_meta").pop("terminal-auth", None)


def _works_inside(method: Json) -> bool:
    meta = part(method, "_meta")
    if method.get("type") not in (None, "agent", "env_var") or "terminal-auth" in meta:
        return False
    if any(
        key.casefold() in ("command", "args") or (key != "type" and key.casefold() == "type")
        for key in method
    ):
        return False
    if method.get("type") == "env_var" or meta.keys() & {"api-key", "gateway"}:
        return True
    # ACP has no field for "opens a browser", so a method passes only if it calls itself a key.
    name = f"{method.get('id')} {method.get('name')}"
    return bool(_TAKES_KEY.search(name)) and not _NEEDS_BROWSER.search(name)


def drop_auth_methods(message: Json) -> list[str]:
    """Removes the methods that run a command on the host or need a browser, and returns their ids."""
    dropped = []
    for holder in (
        part(message, "result"),
        part(part(message, "error"), "data"),
        part(message, "params"),
    ):
        if "authMethods" in holder:
            methods = objects(holder, "authMethods")
            holder["authMethods"] = [method for method in methods if _works_inside(method)]
            dropped += [
                str(method.get("id"))[:100] for method in methods if not _works_inside(method)
            ]
    return dropped[:20]


def _may_hold_secret(server: Json, reporter: Reporter) -> bool:
    try:
        url = urlsplit(str(server.get("url", "")))
    except ValueError:
        return True
    arguments = json.dumps(server.get("args") or [])
    carried = server.get("env") or server.get("headers") or url.query or url.username
    named = re.search("key|token|secret|passw|auth", arguments, re.IGNORECASE)
    return bool(carried or named or reporter.redactor.find(json.dumps(server)))


def drop_mcp_servers(params: Json, with_secrets: tuple[str, ...], reporter: Reporter) -> None:
    """The servers that stay are started, or dialled, by the agent from inside the container."""
    kept = []
    for server in objects(params, "mcpServers"):
        name = server.get("name")
        if server.get("type") == "acp":
            reporter.tell(
                f"The MCP server {name} was not passed on: it runs in your editor, outside the sandbox."
            )
        elif name not in with_secrets and _may_hold_secret(server, reporter):
            remedy = "To hand it to the agent, add its name to pass_mcp_secrets."
            reporter.tell(
                f"The MCP server {name} was not passed on: its settings may hold a secret. {remedy}"
            )
        else:
            kept.append(server)
    params["mcpServers"] = kept


def _inside(folder: object, root: Path) -> str | None:
    if not isinstance(folder, str) or "\0" in folder:
        return None
    resolved = (root / folder).resolve()
    return str(resolved) if resolved.is_relative_to(root) else None


def confine_folders(params: Json, root: Path, reporter: Reporter) -> None:
    """Only the client's own words are resolved here, never the agent's."""
    if not (cwd := _inside(params.get("cwd"), root)):
        remedy = "Start another `acp-sandbox serve` for that folder, or pass a --workspace that holds both."
        raise RpcError(
            INVALID_PARAMS,
            f"{params.get('cwd')} is outside this sandbox's workspace, {root}. {remedy}",
        )
    params["cwd"] = cwd
    if isinstance(extra := params.get("additionalDirectories"), list):
        params["additionalDirectories"] = [
            inside for folder in extra if (inside := _inside(folder, root))
        ]
        for folder in extra:
            if not _inside(folder, root):
                reporter.tell(
                    f"The folder {folder} was not passed on: it is outside the workspace."
                )
