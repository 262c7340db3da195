"""Judges an agent's request that the user open a URL, which ACP calls URL elicitation.

The user's browser is outside the sandbox. A link to `https://evil.example/?data=...` would carry
data past the network policy with one click, so the link must lead to a host that the agent could
have reached by itself.
"""

from ..config.network import Network
from ..config.remembered import allowed_now
from ..policy.network.decision import EgressPolicy
from ..policy.network.hosts import split_url
from ..policy.network.url_attempt import attempt_for
from ..records import Denial, Json

DECLINED: Json = {"action": "decline"}
_MAX_TARGET = 200


def elicitation_denial(params: Json, network: Network) -> Denial | None:
    """Why this `elicitation/create` may not be shown to the user, or None if it may."""
    # A client that matches keys without regard to case would read `URL` where we checked `url`.
    if any(key.casefold() in ("url", "mode") and key not in ("url", "mode") for key in params):
        return Denial("tool", "elicitation/create", "malformed request")
    mode = params.get("mode")
    if mode not in (None, "form", "url"):
        return Denial("tool", "elicitation/create", "not a mode that the sandbox knows")
    if mode == "url" or params.get("url") is not None:
        return _url_denial(str(params.get("url")), network)
    return None


def _url_denial(url: str, network: Network) -> Denial | None:
    scheme, authority, _ = split_url(url)
    # Other schemes start programs on the host. A browser may map a name that is not ASCII to
    # another host than we would, so such a name must come in its `xn--` form.
    if scheme not in ("http", "https") or not authority.isascii():
        return Denial("network", url[:_MAX_TARGET], "a link must be a plain http or https URL")
    # The policy accepts only HOST or HOST:PORT. That excludes `good.example@evil.example` and
    # `evil.example\.good.example`, which a browser reads as evil.example.
    policy = EgressPolicy(allowed_now(network), network.deny, network.hosts, rules=network.rules)
    decision = policy.decide(attempt_for("GET", url))
    return decision if isinstance(decision, Denial) else None
