"""Keeps a broken credential helper in Docker's config from stopping a build.

Before every build the SDK asks the helpers named by `credsStore` and `credHelpers` for all of the
user's registry logins, and raises if one fails. An uninstalled Docker Desktop leaves such a name
behind, and our own recipes need no login. So a helper that fails counts as one that holds nothing.
A build that did need its login then fails at `FROM`, with the registry's own refusal.
"""

import warnings
from typing import Any

from docker import APIClient
from docker.auth import AuthConfig
from docker.credentials import CredentialsNotFound, Store, StoreError

# A helper may be missing, may fail, or may print something that is not the expected JSON.
_HELPER_FAILURES = (StoreError, ValueError, KeyError, TypeError)


class _Helper(Store):
    def list(self) -> Any:
        try:
            return dict(super().list())  # type: ignore[no-untyped-call]
        except _HELPER_FAILURES:
            return {}

    def get(self, server: Any) -> Any:
        try:
            return super().get(server)  # type: ignore[no-untyped-call]
        except _HELPER_FAILURES as error:
            raise CredentialsNotFound(str(error)) from None


class _Logins(AuthConfig):
    def _get_store_instance(self, name: str) -> Store:
        # The SDK warns about a missing helper with a line of its own source code.
        with warnings.catch_warnings(action="ignore"):
            return _Helper(name)


def ignore_broken_helpers(api: APIClient) -> None:
    """The SDK has no public way to set this, so tests/engines/test_first_runs.py pins it."""
    api._auth_configs = _Logins(api._auth_configs)  # type: ignore[attr-defined]
