"""Starts the sandbox while the user of an interactive Hermes is typing their first message.

Hermes tells a provider nothing before that message, and its command line, its config and a resumed
session each have a say in which provider that is. So this waits until Hermes' terminal is up, and
reads the choice from there. That is no public interface: where it is missing, nothing is started.
"""

import logging
import sys
import threading
import time

from .client import backend

_GIVE_UP_SECONDS = 60
_POLL_SECONDS = 0.05


def start_if_interactive(profile_kind):
    """`profile_kind` is the class of our providers."""
    if sys.stdin and sys.stdin.isatty():
        name = "acp-sandbox-warming"
        threading.Thread(target=_warm_up, args=[profile_kind], name=name, daemon=True).start()


def _terminal():
    """The object behind `hermes chat`, once it takes input. None for any other command."""
    deadline = time.monotonic() + _GIVE_UP_SECONDS
    while time.monotonic() < deadline:
        # Nothing is imported here, since Hermes is importing on its own thread.
        manager = getattr(sys.modules.get("hermes_cli.plugins"), "_plugin_manager", None)
        terminal = getattr(manager, "_cli_ref", None)
        if getattr(terminal, "_app", None):
            return terminal
        time.sleep(_POLL_SECONDS)
    return None


def _warm_up(profile_kind):
    try:
        if not (terminal := _terminal()):
            return
        from providers import get_provider_profile

        profile = get_provider_profile(str(terminal.requested_provider).strip().lower())
        if isinstance(profile, profile_kind):
            names = (profile.name, *profile.aliases)
            backend("provider").warm_up(profile.agent, names, terminal)
    except Exception:
        # Whatever failed fails again in the first turn, where the user is shown why.
        logging.getLogger(__name__).debug("The sandbox was not started early", exc_info=True)
