"""The part of ACP that the guard understands: one version, and lists of methods and capabilities.

The guard can protect only against messages whose meaning it knows, and ACP keeps growing. In the
draft of version 2, the response to a prompt means only "accepted", so we would report a turn's
changes before they were made. Among the drafts for version 1, `document/didOpen` carries the text
of any open file to the agent, hidden or not, and `providers/set` carries a key.

So these are lists of what may pass, and whatever ACP adds later is refused until someone has read
what it does and has added it here. The names are those of `schema/v1/` in the ACP repository.
"""

from collections.abc import Container

from ..records import Json
from .framing import INVALID_REQUEST, RpcError, failure, part

PROTOCOL_VERSION = 1
OPENS_SESSION = ("session/new", "session/load", "session/resume", "session/fork")

_CLIENT_TO_AGENT = {
    "initialize",
    "authenticate",
    "logout",
    "session/new",
    "session/load",
    "session/resume",
    "session/list",
    "session/close",
    "session/delete",
    "session/prompt",
    "session/cancel",
    "session/set_mode",
    "session/set_config_option",
    "$/cancel_request",
    # These are drafts that released agents use. None carries a file or a credential.
    "session/fork",
    "session/set_model",
    "session/set_title",
    "session/options",
    "auth/status",
}

# `fs/*` and `terminal/*` are missing on purpose: the guard carries them out in the container.
_AGENT_TO_CLIENT = {
    "session/update",
    "session/request_permission",
    "elicitation/create",
    "elicitation/complete",
    "$/cancel_request",
    # This is a draft that Codex sends.
    "auth/status_update",
}

# A method that begins with `_` is a vendor's extension, and passes. Some SDKs strip the underscore
# before they look a method up, so an extension must not be one of these families in disguise.
_HOST_FAMILIES = ("fs/", "terminal/", "mcp/")
_GUARDED_FAMILIES = ("document/", "providers/", "nes/", "elicitation/")

# Each capability that may be announced. `None` passes its value whole, and a dictionary lists the
# keys that may stay in it. `_meta`, where extensions are announced, may stay at every level.
_CLIENT_CAPABILITIES: Json = {
    "fs": None,
    "terminal": None,
    "auth": None,
    "plan": None,
    "subagents": None,
    "elicitation": dict.fromkeys(("form", "url")),
    "session": dict.fromkeys(("compaction", "configOptions", "notices")),
}
_AGENT_CAPABILITIES: Json = {
    "loadSession": None,
    "promptCapabilities": None,
    "auth": dict.fromkeys(("logout", "status")),
    "mcpCapabilities": dict.fromkeys(("http", "sse")),
    "sessionCapabilities": dict.fromkeys(
        (
            "list",
            "resume",
            "close",
            "delete",
            "additionalDirectories",
            "systemPrompt",
            "fork",
            "options",
            "title",
        )
    ),
}


def _plain_name(method: str) -> str:
    """The method as the most lenient peer would read it: " _FS/x" gives "fs/x"."""
    return method.strip().lstrip("_").casefold()


def _is_extension(method: str) -> bool:
    return method.startswith("_") and not _plain_name(method).startswith(_GUARDED_FAMILIES)


def acts_on_host(method: str) -> bool:
    """Whether an editor that got this method from the agent would act on the user's machine."""
    return _plain_name(method).startswith(_HOST_FAMILIES)


def may_reach_agent(method: str) -> bool:
    """Whether a client's request or notification may be passed on."""
    return method in _CLIENT_TO_AGENT or _is_extension(method)


def may_reach_client(method: str, vendor_methods: Container[str]) -> bool:
    """Whether an agent's request or notification may be passed on.

    `vendor_methods` are those that the profile names under `replies`. Cursor's extensions, such as
    `cursor/create_plan`, have no leading underscore.
    """
    if method in _AGENT_TO_CLIENT:
        return True
    return not acts_on_host(method) and (_is_extension(method) or method in vendor_methods)


def restrict_initialize_request(params: Json) -> list[str]:
    """Make the client ask for version 1 and known capabilities. Return the names of the rest."""
    params["protocolVersion"] = PROTOCOL_VERSION
    return _restrict_capabilities(params, "clientCapabilities", _CLIENT_CAPABILITIES)


def restrict_initialize_response(response: Json) -> tuple[Json, list[str]]:
    """Return the agent's response as the client may see it, and the capabilities taken out.

    An agent that chose any version but 1 gets an error in place of its result.
    """
    if "result" not in response:
        return response, []
    result = part(response, "result")
    # A minimal agent may name no version at all, and the client is then told that it is 1.
    version = result.setdefault("protocolVersion", PROTOCOL_VERSION)
    response["result"] = result
    # In Python, `True == 1`.
    if version != PROTOCOL_VERSION or isinstance(version, bool):
        return failure(response, wrong_version()), []
    return response, _restrict_capabilities(result, "agentCapabilities", _AGENT_CAPABILITIES)


def wrong_version() -> RpcError:
    """The error for every request to an agent that would not agree on version 1."""
    return RpcError(
        INVALID_REQUEST,
        "The agent did not agree on ACP version 1, the only one that the sandbox can guard. "
        "Use a release of the agent that speaks version 1.",
    )


def _restrict_capabilities(handshake: Json, key: str, known: Json) -> list[str]:
    # Version 2 announces its capabilities under `capabilities`. A peer that matches keys without
    # regard to case would also read `ProtocolVersion` where we checked `protocolVersion`.
    checked = ("protocolVersion", key)
    read_by_some = ("protocolversion", key.casefold(), "capabilities")
    dropped = [
        name for name in handshake if name.casefold() in read_by_some and name not in checked
    ]
    for name in dropped:
        del handshake[name]
    return dropped + _keep_known(part(handshake, key), known)


def _keep_known(capabilities: Json, known: Json) -> list[str]:
    """Remove the keys that `known` does not list, and return their dotted names.

    With the agent's list, {"nes": {}, "mcpCapabilities": {"acp": true, "http": true}} loses
    ["nes", "mcpCapabilities.acp"].
    """
    dropped = []
    for name in list(capabilities):
        if name not in known and name != "_meta":
            del capabilities[name]
            dropped.append(name)
        elif known.get(name):
            nested = _keep_known(part(capabilities, name), known[name])
            dropped += [f"{name}.{inner}" for inner in nested]
    return dropped
