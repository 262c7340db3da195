"""The egress decision: may this connection, or this request, go out?

The proxy learns about a connection in steps, and asks again whenever it knows more:

    a host and port were named      Attempt("api.example:443")
    the name was looked up          Attempt(..., address="203.0.113.7")
    the ClientHello was read        Attempt(..., server_names=("api.example",))
    an HTTP head was read           Attempt(..., request=Request(b"POST", b"/v1/messages", ...))
    a model request was read        Attempt(..., request=..., body=b'{"tools": ...}')

Each time, `EgressPolicy.decide` goes through every check that applies to what is known, always in
the same order, and the first that fails gives the rule. So no path through the proxy can skip the
host lists, and one attempt never has two reasons.
"""

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ...records import Denial
from .addresses import THIS_MACHINE, is_special
from .credentials import Grant, carried_by, grants_for, key_objection, limit_objection
from .hosts import (
    HTTPS_PORT,
    MAX_NAME,
    Endpoint,
    allow_remedy,
    is_address,
    normalise_address,
    normalise_host,
    parse_endpoint,
    parse_rule,
)
from .overrides import without_overrides, without_unreadable_upgrades
from .request import Objection, Request
from .request_rules import LOGIN, RequestRule, RuleList, hosts_opened_by
from .token_urls import TokenStep, TokenUrls
from .unlisted import Ask, is_local
from .vendor_api import HOSTED_TOOLS_REMEDY, VendorApi

ONLY_HTTP2 = "the client speaks only HTTP/2, as gRPC does"


@dataclass(frozen=True)
class Attempt:
    """All that is known so far about something that wants to leave. All of it is untrusted."""

    # HOST or HOST:PORT as the client wrote it, and the port that is meant if it has none.
    authority: str
    default_port: int = 0
    # The address that is about to be dialled.
    address: str | None = None
    # The names in the TLS ClientHello. None means that no ClientHello was read.
    server_names: tuple[str, ...] | None = None
    # The protocols that it offers to speak inside TLS.
    offered: tuple[str, ...] = ()
    request: Request | None = None
    # The request's body as it was sent. It is read only when `Allow.needs_body` asks for it.
    body: bytes | None = None
    # Why the client's first bytes could not be parsed, if so. What we cannot read is refused.
    unreadable: str = ""
    # What shows that the client speaks neither TLS nor HTTP/1, if so. Only rules object to that.
    other_protocol: str = ""


@dataclass(frozen=True)
class Allow:
    """The attempt may go on, to `target` and nowhere else."""

    target: Endpoint
    rule: str
    # True for a model request, which must be decided again with its body before any of it is sent.
    needs_body: bool = False
    # If something was taken out of the body: the JSON to send instead, and the denial to report.
    filtered_body: bytes | None = None
    removal: Denial | None = None
    # True if rules narrow the target. Then nothing may go to it but requests that were decided.
    narrowed: bool = False
    # If a request was decided: the one to forward. Only headers can differ from what was sent.
    request: Request | None = None
    # What the broker does with it, if it asks for a login's tokens.
    token_step: TokenStep = ""


Decision = Allow | Denial | Ask


class EgressPolicy:
    """One sandbox's network rules. It never changes, so any thread may ask it."""

    def __init__(
        self,
        allow: Iterable[str],
        deny: Iterable[str] = (),
        pins: Mapping[str, str] | None = None,
        grants: Sequence[Grant] = (),
        vendor_api: VendorApi | None = None,
        rules: Sequence[RequestRule] = (),
        unlisted: str = "deny",
        published: Collection[int] = (),
        token_urls: TokenUrls | None = None,
    ) -> None:
        """`published` are the ports of this machine that lead back into the sandbox."""
        self.allow = allowed_endpoints(allow)
        self.asks = unlisted == "ask"
        # The entries of `allow` that are not from `network.allow`, each with its rule.
        self._added: dict[Endpoint, str] = {}
        self._package_hosts = allowed_endpoints(hosts_opened_by(rules))
        self.has_rules = bool(rules)
        self._all_rules = RuleList(rules)
        # A host that is in `allow` owes nothing to `allow --packages`, which so cannot narrow it.
        self._rules_of_listed_hosts = RuleList(rule for rule in rules if rule.layer != "packages")
        self._deny = [parse_rule(entry, scheme_sets_port=False) for entry in deny]
        self._pins = {
            normalise_host(name): normalise_address(address)
            for name, address in (pins or {}).items()
        }
        self._grants, self._vendor_api, self._published = grants, vendor_api, published
        self._token_urls = token_urls

    def decide(self, attempt: Attempt) -> Decision:
        """Allow, deny or ask, with the one rule that says so.

        >>> policy = EgressPolicy(allow=["*.corp.example"], deny=["admin.corp.example"])
        >>> policy.decide(Attempt("Git.Corp.Example.:443")).rule
        'network.allow has *.corp.example:443'
        >>> policy.decide(Attempt("admin.corp.example:443")).rule
        'network.deny has admin.corp.example'
        """
        target = _endpoint(attempt.authority, attempt.default_port)
        if target is None:
            return _invalid(attempt.authority)

        # The lists come first and need no lookup, so a refused name never reaches a resolver,
        # where the name itself could carry data out.
        if objection := self._deny_list_objection(target):
            return _denial(target, objection)
        entry = next((entry for entry in self.allow if entry.covers(target)), None)
        if entry is not None:
            rule = self._added.get(entry, f"network.allow has {entry}")
            rules = self._rules_of_listed_hosts
        elif any(host.covers(target) for host in self._package_hosts):
            rule, rules = f"`allow --packages` has {target}", self._all_rules
        else:
            denial = _denial(target, Objection("not in network.allow", allow_remedy(target)))
            return Ask(target, denial) if self.asks and self._may_ask_about(target) else denial

        if attempt.unreadable:
            return _denial(target, Objection(attempt.unreadable))
        if attempt.address and (objection := self._address_objection(target, attempt.address)):
            return _denial(target, objection)
        # TLS has no way to name an address, so only a name must appear in the ClientHello.
        if attempt.server_names == () and not is_address(target.host):
            return _denial(target, Objection("the TLS ClientHello names no host"))

        # A server that is shared between sites picks one by the name inside the connection.
        for place, authority in _names_inside(attempt):
            named = _endpoint(authority, target.port)
            if named is None:
                return _invalid(authority)
            if named != target:
                return _denial(target, Objection(f"{place} names another host, {named}"))

        if objection := self._protocol_objection(target, rules, attempt):
            return _denial(target, objection)
        if attempt.request is None:
            return Allow(target, rule, narrowed=rules.narrows(target))

        permitting = rules.judge(target, attempt.request)
        if isinstance(permitting, Objection):
            return _denial(target, permitting)
        allowed = Allow(target, ", and ".join([rule, *permitting]), narrowed=bool(permitting))
        return self._decide_request(allowed, attempt.request, attempt.body)

    def with_hosts(self, added: Mapping[str, str]) -> "EgressPolicy":
        """A copy that also allows these entries. Each comes with the rule that is to be logged."""
        entries = zip(allowed_endpoints(added), added.values(), strict=True)
        new = {entry: rule for entry, rule in entries if entry not in self.allow}
        policy = copy.copy(self)
        policy.allow, policy._added = [*self.allow, *new], self._added | new
        return policy

    @property
    def reachable(self) -> list[Endpoint]:
        """The entries of `network.allow`, and the hosts that `allow --packages` adds."""
        return [*self.allow, *self._package_hosts]

    def grants_of(self, target: Endpoint) -> list[Grant]:
        """The credentials of a target, if any of them is brokered."""
        return grants_for(self._grants, target)

    def fixed_addresses(self, host: str) -> list[str]:
        """The addresses that the user chose for a host, if any. These may be private."""
        if host in self._pins:
            return [self._pins[host]]
        if host == "localhost":
            return ["127.0.0.1", "::1"]
        return [host] if is_address(host) else []

    def _decide_request(self, allowed: Allow, request: Request, body: bytes | None) -> Decision:
        """The checks of the keys and the vendor, for a request that `network.rules` permits."""
        target = allowed.target
        grants = self.grants_of(target)
        headers = request.headers
        if allowed.narrowed or grants:
            headers = without_unreadable_upgrades(headers)
        if allowed.narrowed or any(grant.rules for grant in grants):
            headers = without_overrides(headers)
        allowed = replace(allowed, request=replace(request, headers=headers))
        if not grants:
            return allowed
        if objection := key_objection(grants, request):
            return _denial(target, objection)
        if self._token_urls:
            has_key = any(grant.variable != LOGIN for grant in carried_by(grants, request))
            step = self._token_urls.step_of(target, request, carries_key=has_key)
            if isinstance(step, Objection):
                return _denial(target, step)
            if step == "issue" and (objection := limit_objection(grants, target, request)):
                return _denial(target, objection)
            if step:
                return replace(allowed, token_step=step)

        vendor = self._vendor_api if self._vendor_api and self._vendor_api.serves(target) else None
        if vendor and (objection := vendor.head_objection(request)):
            return _denial(target, objection)
        if objection := limit_objection(grants, target, request):
            return _denial(target, objection)
        if vendor is None or not vendor.is_model_request(request):
            return allowed
        if body is None:
            return replace(allowed, needs_body=True)

        try:
            filtered_body, removed = vendor.filter_body(request, body)
        except ValueError as error:
            return _denial(target, Objection(str(error), HOSTED_TOOLS_REMEDY))
        removal = _denial(target, Objection(removed, HOSTED_TOOLS_REMEDY)) if removed else None
        return replace(allowed, filtered_body=filtered_body, removal=removal)

    def _protocol_objection(
        self, target: Endpoint, rules: RuleList, attempt: Attempt
    ) -> Objection | None:
        """Such a client would hang up after our handshake, with an error that names no cause."""
        if attempt.other_protocol:
            return rules.protocol_objection(target, attempt.other_protocol)
        if not attempt.offered or not {"http/1.1", "http/1.0"}.isdisjoint(attempt.offered):
            return None
        if "h2" not in attempt.offered:
            return rules.protocol_objection(target, "the client offers no HTTP/1 inside TLS")
        if objection := rules.protocol_objection(target, ONLY_HTTP2):
            return objection
        if variables := " and ".join(grant.variable for grant in self.grants_of(target)):
            return Objection(
                f"{ONLY_HTTP2}, and the credential broker does not",
                f"To permit it, give {variables} `mode: direct`, or have the client use REST.",
            )
        return None

    def _may_ask_about(self, target: Endpoint) -> bool:
        """A pinned name is the user's own choice, wherever it leads, unless that is denied."""
        if target.host in self._pins:
            return not self._deny_list_objection(Endpoint(self._pins[target.host], target.port))
        return not is_local(target.host)

    def _deny_list_objection(self, endpoint: Endpoint) -> Objection | None:
        for entry in self._deny:
            if entry.covers(endpoint):
                remedy = f"To permit it, remove {entry} from network.deny."
                return Objection(f"network.deny has {entry}", remedy)
        return None

    def _address_objection(self, target: Endpoint, address: str) -> Objection | None:
        """Whoever controls an allowed name's DNS must not be able to point it at the user's LAN."""
        endpoint = Endpoint(address, target.port)
        if objection := self._deny_list_objection(endpoint):
            return objection
        # A start refuses such a list, but `allow` and a question add hosts later.
        if address in THIS_MACHINE and target.port in self._published:
            remedy = "To reach a server of your own there, publish on another port."
            return Objection("that port is published, so it leads back into the sandbox", remedy)
        chosen_by_user = address in self.fixed_addresses(target.host) or endpoint in self.reachable
        if is_special(address) and not chosen_by_user:
            remedy = f"If you expect that, pin it in network.hosts. {allow_remedy(endpoint)}"
            return Objection(f"it resolves to {address}, a private or special address", remedy)
        return None


def allowed_endpoints(allow: Iterable[str]) -> list[Endpoint]:
    """The entries of `network.allow`, in which no port means 443."""
    return [Endpoint(host, port or HTTPS_PORT) for host, port in map(parse_rule, allow)]


def _names_inside(attempt: Attempt) -> list[tuple[str, str]]:
    """Every other place where the client named a host, and what it wrote there."""
    names = [("the TLS ClientHello", name) for name in attempt.server_names or ()]
    if request := attempt.request:
        if request.url_authority is not None:
            names.append(("the request's URL", request.url_authority))
        names += [("the Host header", host) for host in request.header_values("host")]
    return names


def _endpoint(authority: str, default_port: int) -> Endpoint | None:
    """What a client asked for, or None if that is not a host with a port."""
    try:
        endpoint = parse_endpoint(authority, default_port)
    except ValueError:
        return None
    return endpoint if endpoint.port else None


def _invalid(authority: str) -> Denial:
    # The text is the agent's own, so it is cut short and shown with escapes.
    return Denial("network", ascii(authority[:MAX_NAME])[1:-1], "not a valid host and port")


def _denial(target: Endpoint, objection: Objection) -> Denial:
    return Denial("network", str(target), objection.rule, objection.remedy)
