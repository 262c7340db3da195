"""The client that Hermes asks a provider for, in the shape of OpenAI's.

Hermes makes many clients and closes few, so a client owns no container. It only remembers its
pending replies, to cancel them.
"""

import importlib
import sys
import threading
import weakref
from types import SimpleNamespace

from providers.base import ProviderProfile

from . import remedies
from .takeover import PACKAGE

# Without this hook, Hermes would retry a failed turn and then fall back to another provider.
RECENT_ENOUGH = hasattr(ProviderProfile, "classify_api_error")


class SandboxUnavailable(Exception):
    """The package cannot be used here. The message has the remedy."""


def backend(module):
    """One module of the package's Hermes front."""
    if sys.platform == "win32":
        raise SandboxUnavailable(remedies.WINDOWS)
    if not RECENT_ENOUGH:
        raise SandboxUnavailable(remedies.too_old())
    try:
        return importlib.import_module(f"{PACKAGE}.hermes.{module}")
    except ImportError as error:
        raise SandboxUnavailable(remedies.package_missing(error)) from error


class Client:
    # These tell Hermes to use the client as it is, for async callers and the background review too.
    HERMES_SKIP_TRANSPORT_WRAP = True
    HERMES_SKIP_ASYNC_WRAP = True
    SUPPORTS_HERMES_TOOL_CALLS = True

    def __init__(self, profile, begin):
        """`begin(request)` returns a pending reply. Hermes would hide an error raised here."""
        self.api_key = profile.name
        self.base_url = profile.base_url
        self.is_closed = False
        self.chat = SimpleNamespace(completions=SimpleNamespace(create=self._create))
        self._begin = begin
        self._pending = weakref.WeakSet()
        self._cancellations = 0
        self._lock = threading.Lock()

    def _create(self, **request):
        self.is_closed = False
        cancellations = self._cancellations
        try:
            reply = self._begin(request)
            with self._lock:
                self._pending.add(reply)
                # A cancellation may have come while `begin` ran, before the reply was known.
                if cancellations != self._cancellations:
                    reply.cancel()
            return reply.for_hermes()
        except ImportError as error:
            # The package imports its dependencies late, so one may turn out to be missing only now.
            raise SandboxUnavailable(remedies.package_missing(error)) from error

    def cancel(self):
        with self._lock:
            self._cancellations += 1
            for reply in list(self._pending):
                reply.cancel()

    def close(self):
        self.is_closed = True
        self.cancel()
