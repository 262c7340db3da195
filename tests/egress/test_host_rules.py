"""Host lists as people type them, and the decisions that follow. No connection is made here."""

import shlex

import pytest

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.errors import UsageError
from hermes_sandboxed_acp.policy.network.addresses import is_special
from hermes_sandboxed_acp.policy.network.decision import Allow, Attempt, EgressPolicy
from hermes_sandboxed_acp.policy.network.hosts import Endpoint
from hermes_sandboxed_acp.policy.network.request import Request


def permits(policy, authority, **known):
    return isinstance(policy.decide(Attempt(authority, **known)), Allow)


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        (" Docs.Example. ", "docs.example"),
        ("docs.example:443", "docs.example"),
        ("docs.example/", "docs.example"),
        ("https://docs.example/", "docs.example"),
        ("HTTP://docs.example", "docs.example:80"),
        ("https://*.corp.example:8443", "*.corp.example:8443"),
        ("postgres://db.example:5432", "db.example:5432"),
        ("*.Bücher.example", "*.xn--bcher-kva.example"),
        ("faß.example", "xn--fa-hia.example"),
        ("10.0.0.5:5432", "10.0.0.5:5432"),
        ("[FD00:0::1]:80", "[fd00::1]:80"),
        ("fd00::1", "[fd00::1]"),
    ],
)
def test_an_allowed_host_is_normalised(rig, typed, kept):
    assert load(flags={"network.allow": [typed]}).network.allow == (kept,)


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        ({"allow": ["https://git.example/team"]}, "not a path"),
        ({"allow": ["10.0.0.0/8"]}, "or a range"),
        ({"allow": ["a.example, b.example"]}, "several hosts"),
        ({"allow": ["*"]}, "only for the subdomains"),
        ({"allow": ["api*.example"]}, "only for the subdomains"),
        ({"deny": [".corp.example"]}, "write '*.corp.example'"),
        ({"allow": ["db.example:70000"]}, "1 to 65535"),
        ({"allow": ["postgres://db.example"]}, "needs a port"),
        ({"allow": ["https://me:hunter2@git.example/"]}, "user name or password"),
        ({"allow": ["0x7f.1"]}, "not a host"),
        ({"hosts": {"model.test": "127.0.0.1:80"}}, "without a port"),
        ({"hosts": {"127.0.0.1": "model.test"}}, "model.test"),
        ({"hosts": {"*.test": "127.0.0.1"}}, "one name"),
    ],
)
def test_a_mistake_is_named(rig, network, cause):
    rig.configure(network=network)
    with pytest.raises(UsageError) as raised:
        load()
    assert cause in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_a_wildcard_covers_any_depth_but_not_the_name_itself():
    policy = EgressPolicy(["*.a.test"])
    assert permits(policy, "x.a.test:443") and permits(policy, "x.y.z.a.test:443")
    assert not any(
        permits(policy, f"{name}:443")
        for name in ("a.test", "ba.test", ".a.test", "x.a.test.evil.test")
    )


def test_deny_without_a_port_covers_every_port_even_as_a_url():
    policy = EgressPolicy(["*.a.test", "*.a.test:22"], ["https://x.a.test", "y.a.test:22"])
    found = {
        name: permits(policy, name)
        for name in ("x.a.test:443", "x.a.test:22", "y.a.test:443", "y.a.test:22")
    }
    assert [name for name in found if found[name]] == ["y.a.test:443"]


@pytest.mark.parametrize("spelling", ["2130706433", "0x7f.1", "127.1", "0177.0.0.1", "[::1%lo]"])
def test_odd_spellings_of_an_address_are_refused(spelling):
    assert not permits(EgressPolicy(["127.0.0.1", "::1"]), f"{spelling}:443")


SPECIAL = (
    "0.0.0.0 10.1.2.3 100.100.100.200 127.0.0.1 168.63.129.16 169.254.169.254 172.31.0.1 "
    "192.0.0.192 192.168.1.1 198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 ::7f00:1 ::ffff:10.0.0.1 "
    "64:ff9b::a9fe:a9fe 64:ff9b:1::1 2001::1 2002:7f00:1:: fd00:ec2::254 fe80::1 fec0::1 ff02::1"
)


def test_special_addresses_are_told_from_public_ones():
    assert [address for address in SPECIAL.split() if not is_special(address)] == []
    assert not any(
        map(is_special, ["11.0.0.1", "172.32.0.1", "2a00::1", "::ffff:11.0.0.1", "64:ff9b::b00:1"])
    )


def test_a_private_address_needs_a_pin_or_a_literal_rule_for_that_port():
    private = Attempt("a.test:443", address="10.0.0.5")
    assert permits(EgressPolicy(["a.test"]), "a.test:443", address="11.0.0.1")
    for policy in (
        EgressPolicy(["a.test", "10.0.0.5"]),
        EgressPolicy(["a.test"], pins={"A.test": "10.0.0.5"}),
    ):
        assert isinstance(policy.decide(private), Allow)
    for policy in (
        EgressPolicy(["a.test"]),
        EgressPolicy(["a.test", "10.0.0.5:22"]),
        EgressPolicy(["a.test"], pins={"b.test": "10.0.0.5"}),
    ):
        assert "private or special" in policy.decide(private).rule


def test_a_denied_address_is_refused_under_any_name():
    policy = EgressPolicy(["a.test"], ["11.0.0.1"])
    decision = policy.decide(Attempt("a.test:443", address="11.0.0.1"))
    assert (decision.target, decision.rule) == ("a.test:443", "network.deny has 11.0.0.1")


def test_an_allowed_attempt_gives_the_normalised_target_and_its_rule():
    decision = EgressPolicy(["b.test", "*.a.test"]).decide(Attempt("X.A.test.", 443))
    assert decision == Allow(Endpoint("x.a.test", 443), "network.allow has *.a.test:443")


@pytest.mark.parametrize(
    "known",
    [
        {},
        {"address": "10.0.0.5"},
        {"server_names": ("b.test",)},
        {"request": Request(b"GET", b"/", [(b"Host", b"b.test")])},
        {"unreadable": "the TLS ClientHello is malformed"},
    ],
)
def test_the_lists_come_first_whatever_else_is_known(known):
    decision = EgressPolicy(["b.test"]).decide(Attempt("a.test:443", **known))
    assert decision.rule == "not in network.allow"


@pytest.mark.parametrize("authority", ["a.test:443", "a.test:80", "[fd00::1]:443"])
def test_the_suggested_flag_permits_the_target(rig, authority):
    words = shlex.split(EgressPolicy([]).decide(Attempt(authority)).remedy)
    settings = load(flags={"network.allow": [words[words.index("--allow") + 1]]})
    assert permits(EgressPolicy(settings.network.allow), authority)
