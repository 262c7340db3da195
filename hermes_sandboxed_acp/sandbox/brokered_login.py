"""Decides whether a sandbox's gateway brokers tokens, and with which login."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..agents.login_store import LoginStore
from ..config.schema import Settings
from ..errors import UsageError
from ..policy.network.hosts import parse_rule
from ..report.reporter import Reporter

if TYPE_CHECKING:
    from ..network.token_broker import TokenBroker


def token_broker(
    settings: Settings, environ: Mapping[str, str], reporter: Reporter
) -> "TokenBroker | None":
    """There is one for a sign-in, for a stored login, and for a key that is traded for tokens."""
    agent, login = settings.profile.agent or "", settings.profile.login
    if login.is_brokered and not (login.tokens.places and login.tokens.hosts):
        message = f"The login of {agent} is to be brokered, but its tokens are not described."
        remedy = "Give it `login.tokens.urls` and `.hosts`, or set `login.mode: direct`."
        raise UsageError("bad_config", message, remedy)
    store = LoginStore(agent)
    is_stored = login.is_brokered and not login.is_signing_in and store.path.exists()
    if not (is_stored or (login.is_brokered and login.is_signing_in) or _trades(settings, environ)):
        return None
    from ..network.token_broker import TokenBroker

    return TokenBroker(agent, login, store if is_stored else None, reporter)


def _trades(settings: Settings, environ: Mapping[str, str]) -> bool:
    """Whether a brokered key can reach a URL that answers with tokens."""
    return any(
        parse_rule(host, scheme_sets_port=False).covers(place)
        for credential in settings.environment.credentials
        if credential.mode == "broker" and environ.get(credential.env, "").strip()
        for host in credential.hosts
        for place, _ in settings.profile.login.tokens.places
    )
