"""A vendor's tokens: signed JWTs, and refresh tokens that work once."""

import base64
import json
import secrets
import threading
import time


def _part(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


class Issuer:
    """`secrets` has the secret part of every token so far, and `reused` counts spent ones."""

    def __init__(self, **claims):
        self._claims, self._lock = claims, threading.Lock()
        self.secrets, self.refreshes, self.reused = [], 0, 0
        self.access = self.refresh = None

    def jwt(self, seconds=86400):
        self.secrets.append(secrets.token_urlsafe(48))
        claims = self._claims | {"exp": int(time.time()) + seconds}
        return f"{_part({'alg': 'RS256'})}.{_part(claims)}.{self.secrets[-1]}"

    def issue(self, seconds=86400):
        self.secrets.append(secrets.token_hex(24))
        self.refresh, self.access = f"rt_{self.secrets[-1]}", self.jwt(seconds)
        return self.access, self.refresh

    def renew(self, refresh):
        """New tokens, or None."""
        with self._lock:
            if refresh != self.refresh:
                self.reused += 1
                return None
            self.refreshes += 1
            return self.issue()

    def found_in(self, data):
        return [secret for secret in self.secrets if secret.encode() in data]
