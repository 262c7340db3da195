"""`acp-sandbox login --list`: which logins are stored, and who can see their tokens."""

from datetime import datetime
from urllib.parse import unquote

from ..agents.login_store import LoginStore
from ..config.login import Login
from ..errors import UsageError
from ..state import state_home
from .options import ConfigSource
from .output import say
from .table import print_table


def list_logins(config: ConfigSource, only: str | None) -> None:
    folder = state_home() / "logins"
    agents = sorted(unquote(path.stem) for path in folder.glob("*.json"))
    if not (agents := [agent for agent in agents if only in (None, agent)]):
        return say("No login is stored.")
    print_table(("agent", "renewed", "files", "protection"), [_row(config, one) for one in agents])
    say(f"They are in {folder}, which only you can read. They are not encrypted.")


def protection_of(login: Login, store: LoginStore) -> str:
    if not login.is_brokered:
        return "direct: the agent can read and replace its tokens"
    if store.is_unseen():
        return "brokered: its tokens have never left the host"
    return "brokered, but an agent may have read its tokens before; sign in again"


def _row(config: ConfigSource, agent: str) -> tuple[str, ...]:
    store = LoginStore(agent)
    renewed = datetime.fromtimestamp(store.path.stat().st_mtime).astimezone()
    try:
        files = ", ".join(store.read())
        protection = protection_of(config.load(agent=agent).profile.login, store)
    except UsageError as error:
        if error.code not in ("bad_login", "unknown_agent"):
            raise
        files, protection = "", f"unused: {error.message}"
    return agent, f"{renewed:%Y-%m-%d %H:%M}", files, protection
