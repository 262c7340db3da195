"""Masks known secrets in the `session/update` notifications of an agent.

A reply arrives as many small chunks, so a key is usually split between several. Each session's
reply and each session's thoughts are therefore one stream, with a `StreamMasker` of its own.
"""

from dataclasses import dataclass

from ..policy.secrets.redaction import Redactor
from ..policy.secrets.stream_masking import StreamMasker, mask_json
from ..records import Json
from .framing import part

_TEXT_CHUNKS = ("agent_message_chunk", "agent_thought_chunk", "user_message_chunk")
# The agent chooses the session ids in its updates, so the number of streams needs a bound.
_MAX_STREAMS = 1024
_MAX_ID = 1000


@dataclass
class _Stream:
    masker: StreamMasker
    # The id of the ACP message that the last chunk was part of, if the agent gives such ids.
    message_id: str | None = None


class UpdateMasker:
    """Masks the updates of one agent process."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._streams: dict[tuple[str, str], _Stream] = {}  # The key is (session, kind of chunk).

    def mask(self, notification: Json) -> Json:
        """Return the notification as it may be shown. The end of a chunk may be held back."""
        if not self._redactor.known:
            return notification
        params = part(notification, "params")
        update = part(params, "update")
        kind, content = update.get("sessionUpdate"), part(update, "content")
        if kind in _TEXT_CHUNKS and isinstance(content.get("text"), str):
            stream = self._stream(str(params.get("sessionId")), kind)
            content["text"] = stream.masker.feed(content["text"])
            message_id = update.get("messageId")
            stream.message_id = message_id[:_MAX_ID] if isinstance(message_id, str) else None
        masked: Json = mask_json(notification, self._redactor)
        return masked

    def sessions(self) -> set[str]:
        """The sessions that may have text held back."""
        return {session for session, _ in self._streams}

    def flush(self, session: str) -> list[Json]:
        """Return a notification for each of the session's streams that has text held back."""
        notifications = []
        for kind in _TEXT_CHUNKS:
            stream = self._streams.get((session[:_MAX_ID], kind))
            text = stream.masker.flush() if stream else ""
            if stream and text:
                update = {"sessionUpdate": kind, "content": {"type": "text", "text": text}}
                if stream.message_id:
                    update["messageId"] = stream.message_id
                params = {"sessionId": session, "update": update}
                notification = {"jsonrpc": "2.0", "method": "session/update", "params": params}
                notifications.append(mask_json(notification, self._redactor))
        return notifications

    def _stream(self, session: str, kind: str) -> _Stream:
        key = (session[:_MAX_ID], kind)
        # Taking the stream out and putting it back keeps the one that was idle longest in front.
        stream = self._streams.pop(key, None) or _Stream(StreamMasker(self._redactor))
        self._streams[key] = stream
        if len(self._streams) > _MAX_STREAMS:
            del self._streams[next(iter(self._streams))]
        return stream
