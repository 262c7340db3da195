"""Rules by method and path, as the one decision applies them. Nothing here opens a socket."""

import json

import pytest
import yaml

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.config.request_rules import host_rule
from hermes_sandboxed_acp.errors import UsageError
from hermes_sandboxed_acp.policy.network.decision import Allow, Attempt, EgressPolicy
from hermes_sandboxed_acp.policy.network.request import Request
from hermes_sandboxed_acp.policy.network.request_rules import RequestRule
from hermes_sandboxed_acp.policy.network.url_paths import MAX_PATH, glob_matches


def narrowed(**rule):
    return EgressPolicy(["a.test", "a.test:22"], rules=[host_rule({"host": "a.test", **rule})])


def decide(policy, line, headers=(), authority="a.test:443"):
    method, path = line.encode().split()
    return policy.decide(Attempt(authority, request=Request(method, path, list(headers))))


def permits(*args, **options):
    return isinstance(decide(*args, **options), Allow)


@pytest.mark.parametrize(
    ("glob", "matching", "others"),
    [
        ("/a", "/a /a?b=/c", "/a/ /ab /A /"),
        ("/a/*", "/a/ /a/b /a/b.c", "/a /a/b/ /a/b/c /ab/c"),
        ("/a/**", "/a/ /a/b/c/", "/a /ab/c"),
        ("/a/**/z", "/a/z /a/b/c/z", "/a/bz /az /a/z/b"),
        ("**/z", "/z /a/b/z", "/az"),
        ("/*.tgz", "/a.tgz /a%2B1%7E.tgz", "/a/b.tgz /aatgz"),
        ("/my café/*", "/my%20caf%C3%A9/a /my%20caf%c3%a9/a", "/my%20cafe/a"),
        ("/a%2A", "/a* /a%2a", "/ab"),
        ("/group%2Fproject/**", "/group%2fproject/a", "/group/project/a /group%2Fproject/a%2Fb"),
    ],
)
def test_what_a_glob_matches(glob, matching, others):
    policy = narrowed(paths=glob)
    paths = [*matching.split(), *others.split()]
    assert [path for path in paths if permits(policy, f"GET {path}")] == matching.split()


def test_a_glob_with_many_stars_does_not_backtrack():
    """A regular expression would not finish."""
    assert not glob_matches("/**a**a**a**a**a**a**b", "/" + "a" * (MAX_PATH - 1))


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/public/../admin", "a dot segment"),
        ("/public/./a", "a dot segment"),
        ("/public/..%20/admin", "a dot segment"),
        ("/public/..%2Fadmin", "a dot segment"),
        ("/public/@scope%2F..%2F..%2Fadmin", "a dot segment"),
        ("/public/%2e%2e/admin", "%2e for `.`"),
        ("/%70ublic/a", "%70 for `p`"),
        ("/public/%252e%252e/admin", "'%'"),
        ("/public/..;/admin", "';'"),
        ("/public/..\\admin", "'\\\\'"),
        ("/public/..%5Cadmin", "'\\\\'"),
        ("/public/a%00", "'\\x00'"),
        ("/public/a%0d%0aHost:b", "'\\r'"),
        ("/public/a#b", "'#'"),
        ("/public/a%3Fb", "'?'"),
        ("/public//admin", "an empty segment"),
        ("/public/%u002e%u002e/admin", "not escaped properly"),
        ("/public/%c0%ae%c0%ae/admin", "not UTF-8"),
        ("/public/%EF%BC%8E%EF%BC%8E/admin", "a Unicode form"),
        ("*", "does not start with a slash"),
        pytest.param("/public/" + "a" * MAX_PATH, "longer than", id="long"),
    ],
)
def test_encoded_letters_and_dot_segments_do_not_evade_a_rule(path, cause):
    denial = decide(narrowed(paths="/public/**"), f"GET {path}")
    assert "in two ways" in denial.rule and cause in denial.rule
    assert permits(narrowed(methods="GET"), f"GET {path}"), "without `paths` it does not matter"


def test_a_scoped_npm_package_passes_and_its_slash_counts_as_one():
    for path in ("/@scope%2fname", "/@scope%2Fname", "/%40scope%2Fname", "/@scope/name"):
        for glob in ("/**", "/@scope/*", "/@scope%2F*", "/@*/name"):
            assert decide(narrowed(paths=glob), f"GET {path}").request.path == path.encode()
        for glob in ("/*", "/@other/*"):
            assert not permits(narrowed(paths=glob), f"GET {path}")
    for path in ("/scope%2Fname", "/@scope%2Fname%2Fmore"):
        assert not permits(narrowed(paths="/**"), f"GET {path}")


def test_a_request_cannot_do_more_than_its_method_says():
    policy = narrowed(methods=["get", "POST"])
    for query in (
        "_method=PUT",
        "a=1;%5Fmethod=PUT",
        ".method=PUT",
        "_METHOD[]=PUT",
        "$httpMethod",
    ):
        assert "overrides the method" in decide(policy, f"POST /a?{query}").rule
    assert permits(policy, "POST /a?method=search&payment_method=card&x=_method")
    assert not permits(policy, "get /a") and not permits(policy, "HEAD /a")
    for header in ((b"Content-Length", b"1"), (b"Transfer-Encoding", b"chunked")):
        assert "it has a body" in decide(policy, "GET /a", [header]).rule
    assert permits(policy, "GET /a", [(b"Content-Length", b"0")])


def test_one_rule_must_match_whole():
    rules = [RequestRule("a.test", ("GET",), ("/a",)), RequestRule("*.test", ("PUT",), ("/b",))]
    policy = EgressPolicy(["a.test", "a.example"], rules=rules)
    lines = ["GET /a", "PUT /b", "PUT /a", "GET /b"]
    assert [permits(policy, line) for line in lines] == [True, True, False, False]
    assert decide(policy, "PUT /b").rule.endswith(f"network.rules has {rules[1]}")
    assert permits(policy, "PUT /a", authority="a.example:443"), "other hosts stay whole"
    assert decide(policy, "PUT /b", authority="b.test:443").rule == "not in network.allow"


@pytest.mark.parametrize(
    ("line", "headers"),
    [
        ("PUT /b*c", []),
        ("GET /b%2Fc,d%20[e]'", []),
        ('GET /b"{c}', []),
        ("GET /a/../b", []),
        ("GET /a?_method=PUT", []),
        ("M.1 /a", []),
        ("GET /a", [(b"Upgrade", b"WebSocket")]),
        ("GET /" + "b" * 300, []),
    ],
)
def test_the_remedy_can_be_pasted_and_permits_the_request(line, headers):
    first = host_rule({"host": "a.test", "methods": "GET", "paths": "/a"})
    remedy = decide(EgressPolicy(["a.test"], rules=[first]), line, headers).remedy
    pasted = remedy.partition(", add ")[2].removesuffix(" to network.rules.")
    policy = EgressPolicy(["a.test"], rules=[first, host_rule(yaml.safe_load(pasted))])
    assert permits(policy, line, headers)
    assert not permits(policy, "PUT /b-c")


def test_rules_without_a_port_close_ssh_too_until_one_opens_it():
    ssh = Attempt("a.test:22", other_protocol="the client does not speak HTTP/1")
    assert "{host: a.test:22, protocols: [any]}" in narrowed(methods="GET").decide(ssh).remedy
    rules = [RequestRule("a.test", ("GET",)), RequestRule("a.test:22", protocols=("any",))]
    policy = EgressPolicy(["a.test", "a.test:22"], rules=rules)
    assert not policy.decide(ssh).narrowed and not permits(policy, "PUT /")


USER = RequestRule("a.test", ("GET", "PUT"), ("/user/**",))
PACKAGES = RequestRule("a.test", ("GET",), layer="packages")
WIDE_PROJECT = RequestRule("a.test", layer="project")
UNREAD_PROJECT = RequestRule("a.test", protocols=("any",), layer="project")
NARROW_PROJECT = RequestRule("a.test", ("GET",), layer="project")
LINES = ["GET /user/a", "PUT /user/a", "GET /other", "PUT /other"]


@pytest.mark.parametrize(
    ("allow", "rules", "permitted"),
    [
        (["a.test"], [USER, WIDE_PROJECT, UNREAD_PROJECT], LINES[:2]),
        (["a.test"], [USER, NARROW_PROJECT], LINES[:1]),
        (["a.test"], [USER, PACKAGES], LINES[:2]),
        ([], [USER, PACKAGES], LINES[:1]),
        ([], [PACKAGES, WIDE_PROJECT, UNREAD_PROJECT], LINES[::2]),
        (["*.test"], [PACKAGES], LINES),
        ([], [USER, WIDE_PROJECT], []),
    ],
)
def test_no_layer_widens_another_and_packages_narrow_no_allowed_host(allow, rules, permitted):
    policy = EgressPolicy(allow, rules=rules)
    assert [line for line in LINES if permits(policy, line)] == permitted
    assert not permits(EgressPolicy(allow, ["a.test"], rules=rules), LINES[0])


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("a.test", "expected rules such as"),
        ({"methods": ["GET"]}, "needs a `host`"),
        ({"host": None}, "expected text"),
        ({"host": ["a.test", "b.test"]}, "a rule for each"),
        ({"host": "https://a.test/v1"}, "put that under `paths`"),
        ({"host": "a.test", "method": "GET"}, "no key 'method'"),
        ({"host": "a.test", "layer": "packages"}, "no key 'layer'"),
        ({"host": "a.test", "methods": []}, "`methods` is empty"),
        ({"host": "a.test", "paths": None}, "`paths` is empty"),
        ({"host": "a.test", "methods": "GET, HEAD"}, "such as [GET, HEAD]"),
        ({"host": "a.test", "methods": "*"}, "leave `methods` out"),
        ({"host": "a.test", "paths": "v1/*"}, "starts with a slash"),
        ({"host": "a.test", "paths": "/a?b=c"}, "query"),
        ({"host": "a.test", "paths": "/users/{id}"}, "write *"),
        ({"host": "a.test", "paths": "/a, /b"}, "list each"),
        ({"host": "a.test", "paths": "/a/../b"}, "dot segment"),
        ({"host": "a.test", "protocols": "grpc"}, "websocket, any"),
        ({"host": "a.test", "protocols": "any", "paths": "/a"}, "nothing is read"),
    ],
)
def test_a_mistake_in_a_rule_is_named(rig, rule, cause):
    rig.configure(network={"rules": [rule]})
    with pytest.raises(UsageError, match=r"network\.rules") as error:
        load()
    assert cause in error.value.message


def test_policy_check_gives_the_rule_and_a_status(rig):
    from click.testing import CliRunner

    from hermes_sandboxed_acp.cli.policy import command

    def check(*args):
        return CliRunner().invoke(command, ["--workspace", str(rig.workspace), "--check", *args])

    rule = {"host": "a.test", "methods": ["GET"], "paths": ["/a b/**"]}
    rig.configure(network={"allow": ["a.test"], "rules": [rule], "unlisted": "ask"})
    allowed = check("get", "me:password@A.test/a b/c#top")
    assert (allowed.exit_code, allowed.stdout) == (
        0,
        "Allowed: a.test:443: network.allow has a.test:443, and network.rules has "
        '{host: a.test, methods: [GET], paths: ["/a b/**"]}.\n',
    )
    refused = check("PUT", "https://a.test/a\x1b")
    assert refused.exit_code == 1 and "\x1b" not in refused.stdout
    assert "a WebSocket" in check("GET", "wss://a.test/a b/").stdout
    assert json.loads(check("GET", "https://b.test", "--json").stdout)["decision"] == "ask"
    for mistake in (("https://a.test", "GET"), ("GET", "ftp://a.test")):
        assert isinstance(check(*mistake).exception, UsageError)

    files = check("GET", "https://api.openai.com/v1/files", "--agent", "codex")
    assert files.exit_code == 1 and "Without the key, it is allowed." in files.stdout
    assert check("POST", "https://api.openai.com/v1/responses", "--agent", "codex").exit_code == 0
