"""The OpenAI-shaped client that Hermes asks for. It makes many and closes few, so one owns nothing."""

import importlib
import sys
import threading
import weakref
from types import SimpleNamespace

from providers.base import ProviderProfile

from . import remedies
from .takeover import PACKAGE

RECENT_ENOUGH = hasattr(ProviderProfile, "classify_api_error")


class SandboxUnavailable(Exception):
    pass


def backend(module):
    if sys.platform == "win32":
        raise SandboxUnavailable(remedies.WINDOWS)
    if not RECENT_ENOUGH:
        raise SandboxUnavailable(remedies.too_old())
    try:
        return importlib.import_module(f"{PACKAGE}.hermes.{module}")
    except ImportError as error:
        raise SandboxUnavailable(remedies.package_missing(error)) from error


class Client:
    HERMES_SKIP_TRANSPORT_WRAP = True
    HERMES_SKIP_ASYNC_WRAP = True
    SUPPORTS_HERMES_TOOL_CALLS = True

    def __init__(self, profile, begin):
        """`begin(request)` returns a pending reply. Nothing may fail here, or Hermes would hide the reason."""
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
                if cancellations != self._cancellations:
                    reply.cancel()
            return reply.for_hermes()
        except ImportError as error:  # the package imports its dependencies late
            raise SandboxUnavailable(remedies.package_missing(error)) from error

    def cancel(self):
        with self._lock:
            self._cancellations += 1
            for reply in list(self._pending):
                reply.cancel()

    def close(self):
        self.is_closed = True
        self.cancel()
