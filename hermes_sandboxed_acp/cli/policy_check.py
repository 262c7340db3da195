"""`acp-sandbox policy --check METHOD URL`: the proxy's answer to one request, with its rule.

It assembles the gateway that a run would get and asks that gateway's policy, so it cannot give
another answer than the proxy. Nothing is looked up or sent.
"""

import json
import os
from dataclasses import replace
from typing import NoReturn

import click

from ..config.request_rules import method_name
from ..config.schema import Settings
from ..errors import UsageError
from ..network.gateway import Gateway
from ..policy.network.credentials import Grant
from ..policy.network.decision import Allow, Attempt, Decision, EgressPolicy
from ..policy.network.hosts import split_url
from ..policy.network.request_rules import LOGIN, key_named
from ..policy.network.unlisted import Ask
from ..policy.network.url_attempt import URL_SCHEMES, attempt_for
from ..policy.secrets.redaction import Redactor
from ..records import Denial, Json
from ..report import escaping
from ..report.reporter import Reporter
from ..sandbox.brokered_login import token_broker

FORMAT = 1

_EXAMPLE = "For example: acp-sandbox policy --check GET https://docs.example/guide/"


def check(settings: Settings, method: str, url: str, as_json: bool) -> NoReturn:
    """Prints the answer, and exits with 0 if the request is allowed and with 1 if not."""
    method, url = _as_meant(method, url)
    answer = _answer(_egress_policy(settings), method, url)
    if as_json:
        click.echo(json.dumps(answer))
    else:
        verdict = {"allow": "Allowed", "deny": "Refused", "ask": "Asked about"}[answer["decision"]]
        lines = [f"{verdict}: {answer['target']}: {answer['rule']}.", answer["remedy"]]
        click.echo("\n".join(escaping.line(line) for line in (*lines, *answer["notes"]) if line))
    raise click.exceptions.Exit(0 if answer["decision"] == "allow" else 1)


def _as_meant(method: str, url: str) -> tuple[str, str]:
    """The method in upper case, and a whole URL without a user name. Raises UsageError."""
    try:
        method = method_name(method)
    except ValueError:
        raise UsageError("bad_usage", "--check takes a method, and then a URL.", _EXAMPLE) from None
    url = url.strip()
    scheme, authority, rest = split_url(url if split_url(url)[0] else f"https://{url}")
    if scheme not in URL_SCHEMES:
        schemes = ", ".join(URL_SCHEMES)
        raise UsageError("bad_usage", f"--check takes a URL of one of: {schemes}.", _EXAMPLE)
    return method, f"{scheme}://{authority.rpartition('@')[2]}{rest}"


def _egress_policy(settings: Settings) -> EgressPolicy:
    credentials = settings.environment.credentials
    # No turn starts without such a key, so the answer is for a run that has it.
    environ = {entry.env: "stand-in" for entry in credentials if entry.required} | dict(os.environ)
    reporter = Reporter(Redactor())
    tokens = token_broker(settings, environ, reporter)
    return Gateway(settings.network, credentials, environ, reporter, tokens=tokens).policy


def _answer(policy: EgressPolicy, method: str, url: str) -> Json:
    decision, notes = _decide(policy, attempt_for(method, url)), []
    if isinstance(decision, Allow) and (grant := _key_for(policy, decision)):
        value = b"Bearer " + grant.inside if grant.variable == LOGIN else grant.inside
        decision = _decide(policy, attempt_for(method, url, [(grant.headers[0], value)]))
        notes.append(f"This is for a request with {key_named(grant.variable)}.")
        if isinstance(decision, Denial):
            notes.append("Without the key, it is allowed.")
    outcome = "allow" if isinstance(decision, Allow) else "deny"
    if isinstance(decision, Ask):
        outcome, decision = "ask", decision.denial
    if isinstance(decision, Allow) and decision.needs_body:
        notes.append("Its body will be checked for hosted tools.")
    if isinstance(decision, Allow) and decision.token_step == "refresh":
        notes.append("It is not passed on: the host refreshes the login, and answers it.")
    return {
        "format": FORMAT,
        "decision": outcome,
        "target": str(decision.target),
        "rule": decision.rule,
        "remedy": decision.remedy if isinstance(decision, Denial) else "",
        "notes": notes,
    }


def _decide(policy: EgressPolicy, attempt: Attempt) -> Decision:
    """As the proxy goes on to dial, but only an address that is known without a lookup."""
    decision = policy.decide(attempt)
    if not isinstance(decision, Allow):
        return decision
    addresses = policy.fixed_addresses(decision.target.host)
    dials = [policy.decide(replace(attempt, address=address)) for address in addresses]
    return decision if not dials or any(isinstance(dial, Allow) for dial in dials) else dials[0]


def _key_for(policy: EgressPolicy, allowed: Allow) -> Grant | None:
    """The brokered key that a client would send to this host."""
    encrypted = allowed.request and allowed.request.encrypted
    grants = policy.grants_of(allowed.target) if encrypted else []
    return next((grant for grant in grants if grant.brokered and not grant.signs), None)
