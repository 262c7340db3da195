"""The host's own request for new tokens.

The agent chooses nothing in it but the name of its program. With a say in the body, it could have
the vendor answer with another account's tokens, which would then be stored as the user's.
"""

import contextlib
import json
from urllib.parse import urlencode

import h11

from ..config.login import Tokens
from ..policy.network.decision import Allow
from .dialler import Dialler
from .http1 import HttpPeer

MAX_ANSWER = 1 << 20


async def ask_for_tokens(
    settings: Tokens, dialler: Dialler, allowed: Allow, refresh_token: str
) -> tuple[int, bytes]:
    """`allowed` is the decision on the CLI's own request. Raises OSError, Failure or Refused."""
    request, target = allowed.request, allowed.target
    assert request
    headers = [("Host", str(target).removesuffix(":443")), ("Accept-Encoding", "identity")]
    headers += [("User-Agent", name) for name in request.header_values("user-agent")[:1]]
    fields = dict(settings.refresh_fields)
    if settings.refresh_as == "bearer":
        headers.append(("Authorization", f"Bearer {refresh_token}"))
    else:
        fields[settings.refresh] = refresh_token
    if settings.refresh_as == "form":
        body, kind = urlencode(fields).encode(), "application/x-www-form-urlencoded"
    else:
        body, kind = json.dumps(fields).encode(), "application/json"
    headers += [("Content-Type", kind), ("Content-Length", str(len(body)))]
    encoded = [(name.encode(), value.encode("latin-1")) for name, value in headers]

    with contextlib.closing(await dialler.dial(allowed)) as link:
        await dialler.start_tls(link)
        link.brokered = True
        server = HttpPeer(h11.CLIENT, link.stream)
        try:
            server.queue(h11.Request(method="POST", target=request.bare_path, headers=encoded))
            server.queue(h11.Data(body))
            await server.send(h11.EndOfMessage())
            head, answer = await server.receive_response(MAX_ANSWER)
        except h11.ProtocolError:
            raise ConnectionError("The vendor did not answer in HTTP/1.1.") from None
    return head.status_code, answer
