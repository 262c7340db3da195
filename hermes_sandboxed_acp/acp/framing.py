"""JSON-RPC messages, one to a line: reading, writing, and safe access to their parts.

The agent writes these lines, so any field may be missing or of any type, and each line is bounded.
"""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from ..errors import AgentError
from ..policy.bounded_json import JsonTooComplex, parse_json
from ..records import Json

MAX_LINE = 64 << 20

# These are the error codes of JSON-RPC, and then the two that ACP adds.
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
AUTH_REQUIRED = -32000
NOT_FOUND = -32002

_ENVELOPE = {"jsonrpc", "id", "method", "params", "result", "error"}
_MAX_ID = 1000
_TOO_LARGE = "Ask the agent for less at a time."


class RpcError(Exception):
    """An error that becomes the response to the request being served."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.body: Json = {"code": code, "message": message}
        if data is not None:
            self.body["data"] = data


def success(request: Json, result: Any) -> Json:
    """The response to `request` that carries a result."""
    return {"jsonrpc": "2.0", "id": request["id"], "result": result}


def failure(request: Json, error: RpcError) -> Json:
    """The response to `request` that carries an error."""
    return {"jsonrpc": "2.0", "id": request["id"], "error": error.body}


def part(container: Any, key: str) -> Json:
    """The object under `key`, or an empty one if the peer put anything else there.

    It is the very object, not a copy, so a change to it changes the message.
    """
    value = container.get(key) if isinstance(container, dict) else None
    return value if isinstance(value, dict) else {}


def objects(container: Any, key: str) -> list[Json]:
    """The objects in the list under `key`. Anything else that the peer put there is ignored."""
    value = container.get(key) if isinstance(container, dict) else None
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def encode(message: Json) -> bytes:
    """One line. A message is always written anew, so the peer reads exactly what we checked."""
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


def decode(line: bytes) -> Json | None:
    """The message on this line, or None for a banner, a log line or a malformed message."""
    if not line.lstrip().startswith(b"{"):
        return None
    try:
        message: Json = parse_json(line)
    except JsonTooComplex as error:
        raise AgentError("message_too_complex", f"A message held {error}.", _TOO_LARGE) from None
    except ValueError:
        return None
    # A client that matches keys without case would read `Method` where we checked `method`.
    if any(key not in _ENVELOPE and key.casefold() in _ENVELOPE for key in message):
        return None
    # An id is kept as a dictionary key while its request is open, so it must be small and hashable.
    number = message.get("id")
    if not isinstance(number, str | int | float | None) or len(str(number)) > _MAX_ID:
        return None
    if "method" in message:
        return message if isinstance(message["method"], str) else None
    # Some peers send `"error": null` beside a result, which must not be taken for a failure.
    if "result" in message and message.get("error", False) is None:
        del message["error"]
    return message if "id" in message and ("result" in message or "error" in message) else None


async def messages(read: Callable[[], Awaitable[bytes]]) -> AsyncIterator[tuple[Json, int]]:
    """Yield each message with its size in bytes, until `read` returns nothing."""
    line = bytearray()
    while data := await read():
        for number, piece in enumerate(data.split(b"\n")):
            # Every piece but the first follows a line break, which ends the line so far.
            if number and line:
                whole = bytes(line)
                line.clear()
                if message := decode(whole):
                    yield message, len(whole)
            line += piece
            if len(line) > MAX_LINE:
                raise AgentError(
                    "line_too_long", "A message was longer than the limit of 64 MiB.", _TOO_LARGE
                )
    # The last line need not end in a line break.
    if message := decode(bytes(line)):
        yield message, len(line)


def method_not_found(method: str) -> RpcError:
    """The peer chose the name, so only its start is quoted."""
    return RpcError(METHOD_NOT_FOUND, "Method not found", {"method": method[:100]})
