"""The HTTP client of Jev, TypeSafe's model, which reviews a command directly or via OpenRouter.

Jev answers typed questions with probabilities. The questions, and the verdict that follows from
the answers, are in `policy/commands/verdicts.py`. The command is redacted before it leaves the
machine, and any failure becomes the verdict ESCALATE, which sends the request to a person.
"""

import asyncio
import email.utils
import json
import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

import httpx
import tenacity

from ..config.approvals import Reviewer, endpoint, is_loopback
from ..policy.commands.verdicts import QUESTIONS, Verdict, judge
from ..records import Json
from ..report.reporter import Reporter
from .question import redact_command

TYPESAFE_URL = "https://api.typesafe.ai/v1/systemone"
OPENROUTER_URL = "https://openrouter.ai/api/alpha/decisions"
MAX_COMMAND = 4000
MAX_REPLY = 256 << 10
ATTEMPTS = 3

# A vendor never gets the other's key. An address of the user's own may get either.
_KEYS_BY_HOST = {"api.typesafe.ai": ("TYPESAFE_API_KEY",), "openrouter.ai": ("OPENROUTER_API_KEY",)}
_KEYS = ("TYPESAFE_API_KEY", "OPENROUTER_API_KEY")
_MAX_CACHED = 1000


@dataclass(frozen=True)
class Route:
    """Where a review is sent."""

    url: str
    model: str
    key_names: tuple[str, ...]  # The first of these variables that is set holds the key.


def route_for(reviewer: Reviewer, environ: Mapping[str, str]) -> Route:
    """For example, at OpenRouter the model `jev-latest` is named `~typesafe/jev-latest`."""
    only_openrouter = environ.get("OPENROUTER_API_KEY") and not environ.get("TYPESAFE_API_KEY")
    url = endpoint(reviewer.base_url or (OPENROUTER_URL if only_openrouter else TYPESAFE_URL))
    host, model = urlsplit(url).hostname or "", reviewer.model
    if host == "openrouter.ai" and "/" not in model:
        model = f"~typesafe/{model}" if model.endswith("-latest") else f"typesafe/{model}"
    return Route(url, model, _KEYS_BY_HOST.get(host, _KEYS))


@dataclass(frozen=True)
class Review:
    """A verdict, with what the audit log records about it."""

    verdict: Verdict
    model: str | None = None  # This is the model that the reply names.
    failure: str | None = None
    latency_ms: float = 0.0
    remembered: bool = False

    def as_json(self) -> Json:
        return vars(self) | {
            "verdict": self.verdict.word,
            "rule": self.verdict.rule,
            "scores": self.verdict.scores,
        }


class _Failure(Exception):
    """A review failed. The message never quotes the reply, which may repeat the command."""


class _TransientFailure(_Failure):
    """Another attempt may succeed."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Jev:
    """Keeps one connection open, and caches the verdicts of one run."""

    def __init__(
        self,
        reviewer: Reviewer,
        environ: Mapping[str, str],
        reporter: Reporter,
        ca_bundle: str | None = None,
    ) -> None:
        self._route = route_for(reviewer, environ)
        keys = (environ.get(name, "").strip() for name in self._route.key_names)
        self._key = next(filter(None, keys), "")
        self._seconds = reviewer.timeout
        self._reporter = reporter
        self._ca_bundle = ca_bundle
        self._client: httpx.AsyncClient | None = None
        self._cache: dict[tuple[bytes, bool], Review] = {}
        reporter.redactor.add(self._key)

    async def review(self, command: str, policy: str, *, seconds: float | None = None) -> Review:
        """Never raises: whatever goes wrong escalates."""
        started = time.monotonic()
        # Redaction comes before the last cut, which could otherwise leave half a secret unmatched.
        shown, hides_code = redact_command(command[: 4 * MAX_COMMAND], self._reporter.redactor)
        # A command that Jev does not see whole is never approved.
        truncated = hides_code or len(command) > MAX_COMMAND or len(shown) > MAX_COMMAND
        state = {
            "command": shown[:MAX_COMMAND],
            "operator_policy": self._reporter.redactor.redact(policy),
        }
        body = json.dumps(
            {"model": self._route.model, "state": state, "questions": QUESTIONS}
        ).encode()
        if earlier := self._cache.get((body, truncated)):
            return replace(earlier, remembered=True, latency_ms=0.0)
        try:
            reply = await self._ask(body, min(seconds or self._seconds, self._seconds))
        except _Failure as failure:
            self._reporter.tell(
                f"The reviewer gave no verdict ({failure}), so the request goes to a person."
            )
            review = Review(Verdict("ESCALATE", "reviewer_failed"), failure=str(failure))
        else:
            verdict = judge(
                reply.get("answers"), has_policy=bool(policy.strip()), truncated=truncated
            )
            review = Review(verdict, model=str(reply.get("model"))[:100])
            if verdict.rule != "malformed_answer" and len(self._cache) < _MAX_CACHED:
                self._cache[body, truncated] = review
        return replace(review, latency_ms=round((time.monotonic() - started) * 1000, 2))

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    async def _ask(self, body: bytes, seconds: float) -> Json:
        if not self._key:
            raise _Failure(f"{' or '.join(self._route.key_names)} is not set")
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(_TransientFailure),
            wait=_pause,
            stop=tenacity.stop_after_attempt(ATTEMPTS) | tenacity.stop_before_delay(seconds),
            reraise=True,
        )
        try:
            async with asyncio.timeout(seconds):
                reply = json.loads(await retrying(self._post, body))
        except TimeoutError:
            raise _Failure(f"no reply in {seconds:g} s") from None
        except (ValueError, RecursionError):
            raise _Failure("the reply is not JSON") from None
        return reply if isinstance(reply, dict) else {}

    async def _post(self, body: bytes) -> bytes:
        content = bytearray()
        try:
            self._client = self._client or self._new_client()
            async with self._client.stream("POST", self._route.url, content=body) as response:
                async for chunk in response.aiter_raw():
                    content += chunk
                    if len(content) > MAX_REPLY:
                        raise _Failure("the reply is too large")
        except httpx.TransportError as error:
            raise _TransientFailure(
                f"{type(error).__name__} at {urlsplit(self._route.url).hostname}"
            ) from None
        except (httpx.InvalidURL, ImportError, OSError, ValueError) as error:
            cause = "check the key, reviewer.base_url, network.ca_bundle and the proxy variables"
            raise _Failure(f"{type(error).__name__}: {cause}") from None
        status = response.status_code
        if status in (408, 429) or status >= 500:
            raise _TransientFailure(f"HTTP {status}", _retry_after(response.headers))
        if status != 200:
            raise _Failure(f"HTTP {status}" + (": check the key" if status in (401, 403) else ""))
        return bytes(content)

    def _new_client(self) -> httpx.AsyncClient:
        url = urlsplit(self._route.url)
        if url.scheme == "https":
            trust = httpx.create_ssl_context()
            if self._ca_bundle:
                trust.load_verify_locations(self._ca_bundle)
        else:
            # httpx would load the system's certificates, which is slow, though none is needed.
            trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return httpx.AsyncClient(
            headers={
                "Authorization": f"Bearer {self._key}",
                "Content-Type": "application/json",
                # A compressed reply could grow past MAX_REPLY.
                "Accept-Encoding": "identity",
            },
            verify=trust,
            # Plain HTTP is allowed on loopback only, so it must not travel to a proxy.
            trust_env=not is_loopback(url.hostname or ""),
            follow_redirects=False,
            timeout=None,  # `_ask` has one deadline for all attempts.
            limits=httpx.Limits(max_connections=8, keepalive_expiry=120),
        )


def _pause(state: tenacity.RetryCallState) -> float:
    """The wait that the server asked for, or else a random backoff."""
    failure = state.outcome.exception() if state.outcome else None
    asked = failure.retry_after if isinstance(failure, _TransientFailure) else None
    return tenacity.wait_random_exponential(0.25)(state) if asked is None else asked


def _retry_after(headers: httpx.Headers) -> float | None:
    """Seconds to wait. `Retry-After` holds either a number of seconds or an HTTP date."""
    try:
        if "retry-after-ms" in headers:
            return max(0.0, float(headers["retry-after-ms"]) / 1000)
        value = headers["retry-after"]
        if value[:1].isalpha():
            return max(0.0, email.utils.parsedate_to_datetime(value).timestamp() - time.time())
        return max(0.0, float(value))
    except (KeyError, ValueError):
        return None
