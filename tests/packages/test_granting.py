"""The command, the store and what is found out from an index, all in this process.

The tool is cargo with a mirror, because its settings are read from a file and no program runs.
"""

import json
import socket

import pytest
from click.testing import CliRunner
from support.mirror import TOKEN, write_files
from support.toolchain_mirror import ToolchainMirror

from hermes_sandboxed_acp.cli import allow, allow_packages, policy
from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.config.package_folder import package_folder
from hermes_sandboxed_acp.errors import UsageError
from hermes_sandboxed_acp.network.index_grants import index_grants
from hermes_sandboxed_acp.policy.network.credentials import add_signature, grants_for
from hermes_sandboxed_acp.policy.network.index_urls import endpoint_of, path_of, place_like
from hermes_sandboxed_acp.policy.network.request import Request
from hermes_sandboxed_acp.policy.secrets.redaction import Redactor
from hermes_sandboxed_acp.report.reporter import Reporter
from hermes_sandboxed_acp.turns.run_policy import run_policy


@pytest.fixture
def mirror(rig, monkeypatch):
    monkeypatch.chdir(rig.workspace)
    with ToolchainMirror(rig.folder) as mirror:
        rig.configure(network=mirror.network)
        use(rig, f"{mirror.url}/cargo/")
        yield mirror


def use(rig, url, token=TOKEN):
    settings = (
        f'[source.crates-io]\nreplace-with = "corp"\n[registries.corp]\nindex = "sparse+{url}"'
    )
    secret = f'[registries.corp]\ntoken = "{token}"\n'
    write_files(rig.home, {".cargo/config.toml": settings, ".cargo/credentials.toml": secret})


def invoke(*arguments, command=allow.command):
    return CliRunner().invoke(command, arguments, catch_exceptions=False).output


def settings_of(rig):
    return run_policy(load(), "run", rig.workspace).settings


def sent_with(rig, url, method="GET", told=None):
    """The Authorization header that the broker would add."""
    reporter = Reporter(Redactor(), (told if told is not None else []).append)
    grants = index_grants(settings_of(rig).network.index_tokens, {}, reporter)
    reporter.close()
    target = endpoint_of(url)
    request = Request(method.encode(), path_of(url).encode(), encrypted=url.startswith("https"))
    return dict(add_signature(grants_for(grants, target), target, request)[0]).get(b"Authorization")


def resolve(monkeypatch, **addresses):
    """Stands in for DNS. Any other name has no address."""

    def getaddrinfo(name, port, *_, **__):
        if not (address := addresses.get(name.removesuffix(".test"))):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port or 0))]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)


def test_a_grant_is_listed_and_shown_by_policy_and_forgotten(rig, mirror):
    before = settings_of(rig)
    invoke("--packages", " Cargo, ")
    file = rig.home / ".cargo/credentials.toml"
    assert invoke().splitlines() == [
        f"--packages cargo: {mirror.url}/cargo/**, with the token in {file}",
        f"--packages cargo: {mirror.url}/downloads/**",
        f"--packages cargo: {mirror.files_url}/crates/**",
    ]
    rows = json.loads(invoke("--json", command=policy.command))["settings"]
    ours = [row["key"] for row in rows if row["source"] == "allow --packages cargo"]
    assert sorted(ours) == ["home_files..cargo/config.toml", "network.rules", "network.rules"]
    assert run_policy(load(), "run", rig.folder / "other").settings.network.rules == ()

    assert "Forgot --packages cargo" in invoke("--forget", "--packages", "cargo")
    assert settings_of(rig) == before
    assert "was not remembered" in invoke("--forget", "--packages", "cargo")


def test_the_token_goes_only_to_reads_of_the_indexs_own_host_and_paths(rig, mirror):
    invoke("--packages", "cargo")
    assert sent_with(rig, f"{mirror.url}/cargo/config.json") == TOKEN.encode()
    assert sent_with(rig, f"{mirror.url}/downloads/a/1/download", "HEAD") == TOKEN.encode()
    assert not sent_with(rig, f"{mirror.url}/cargo/new", "PUT")
    assert not sent_with(rig, f"{mirror.url.replace('https', 'http')}/cargo/config.json")
    for path in ("/admin", "/cargo/../admin", "/cargo-other/x", "/crates/a"):
        assert not sent_with(rig, mirror.url + path)
    assert not sent_with(rig, f"{mirror.files_url}/cargo/config.json")
    assert [request.headers["Authorization"] for request in mirror.files.requests] == [None]


def test_the_token_is_read_anew_at_each_start_and_never_stored(rig, mirror):
    said = invoke("--packages", "cargo")
    stored = [file.read_text() for file in rig.state.rglob("*") if file.is_file()]
    assert stored and not any(TOKEN in text for text in (said, *stored, repr(settings_of(rig))))
    use(rig, f"{mirror.url}/cargo/", "renewed")
    assert sent_with(rig, f"{mirror.url}/cargo/a") == b"renewed"
    (rig.home / ".cargo/credentials.toml").unlink()
    assert not sent_with(rig, f"{mirror.url}/cargo/a", told=(told := []))
    assert "is no longer in" in told[0]


def test_a_private_mirror_is_pinned_but_may_not_lead_to_another_private_host(
    rig, mirror, monkeypatch
):
    rig.configure(network={"ca_bundle": str(mirror.ca.path)})
    resolve(monkeypatch, mirror="127.0.0.1", files="127.0.0.1")
    said = invoke("--packages", "cargo")
    assert "mirror.test is at the private address 127.0.0.1" in said
    assert f"add --files-from {mirror.files_url}" in said
    assert not mirror.files.connections and "files.test" not in invoke()
    assert settings_of(rig).network.hosts == {"mirror.test": "127.0.0.1"}

    invoke("--packages", "cargo", "--files-from", f"{mirror.files_url}/crates")
    invoke("--packages", "cargo")
    assert f"{mirror.files_url}/crates/**" in invoke()
    assert settings_of(rig).network.hosts.keys() == {"mirror.test", "files.test"}


def test_an_index_at_a_special_address_is_not_granted(rig, mirror, monkeypatch):
    rig.configure()
    resolve(monkeypatch, mirror="192.0.2.1")
    with pytest.raises(UsageError, match="special address"):
        invoke("--packages", "cargo")
    assert not package_folder(rig.workspace).exists()


def test_plain_http_works_and_the_user_is_told(rig, mirror):
    with ToolchainMirror(rig.folder, tls=False) as plain:
        use(rig, f"{plain.url}/cargo/")
        said = invoke("--packages", "cargo")
    assert f"{plain.url} is plain HTTP" in said and "read your token" in said
    assert sent_with(rig, f"{plain.url}/cargo/a") == TOKEN.encode()


def test_what_would_stop_an_install_or_let_an_upload_through_is_said(rig, mirror):
    host = str(endpoint_of(mirror.url))
    for config, expected in [
        ({"network": {"hosts": mirror.network["hosts"]}}, "set network.ca_bundle"),
        ({"network": mirror.network | {"deny": ["mirror.test"]}}, "network.deny has mirror.test"),
        ({"network": mirror.network | {"allow": [host]}}, "uploads to it are not refused"),
        ({"network": mirror.network, "home_files": {".cargo/config.toml": "# own"}}, "which stays"),
    ]:
        rig.configure(**config)
        assert expected in invoke("--packages", "cargo")
    assert settings_of(rig).environment.home_files == {".cargo/config.toml": "# own"}
    use(rig, f"{mirror.url}/cargo/", "expired")
    assert "refused the token" in invoke("--packages", "cargo")


def test_a_redirect_to_a_sign_in_page_grants_nothing_more(rig, mirror):
    moved = {"Location": "/signin/page"}
    mirror.serve_downloads = lambda exchange, _: exchange.reply(status=302, headers=moved)
    mirror.serve_signin = lambda exchange, _: exchange.reply(headers={"Content-Type": "text/html"})
    invoke("--packages", "cargo")
    assert mirror.index.requests[-1].path == "/signin/page" and "signin" not in invoke()


def test_the_user_is_asked_where_an_index_does_not_show_its_files(rig, mirror, monkeypatch):
    use(rig, f"{mirror.url}/empty/")
    assert "add --files-from HOST" in invoke("--packages", "cargo")

    monkeypatch.setattr(allow_packages, "_on_a_terminal", lambda: True)
    typed = f"{mirror.files_url}/crates\n"
    CliRunner().invoke(allow.command, ["--packages", "cargo"], typed, catch_exceptions=False)
    assert f"{mirror.files_url}/crates/**" in invoke()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--packages cargo,crago", "Did you mean `cargo`"),
        ("--packages ,", "Name a package manager"),
        ("--packages cargo npm", "Join tools with commas"),
        ("--files-from files.example", "Name a package manager"),
        ("--packages cargo --files-from https://me:pw@files.example", "user name or password"),
        ("--packages cargo --files-from files.example/a/../b", "unusual"),
        ("--packages cargo --files-from ftp://files.example", "not an http or https"),
        ("--packages cargo,go", "There is no go on PATH"),
    ],
)
def test_a_mistake_changes_nothing(rig, mirror, monkeypatch, arguments, cause):
    monkeypatch.setenv("PATH", str(rig.home))
    with pytest.raises(UsageError, match=cause):
        invoke(*arguments.split())
    assert not package_folder(rig.workspace).exists()


@pytest.mark.parametrize(
    ("file", "place"),
    [
        ("/packages/a1/0f/" + "9c" * 30 + "/left-1.whl", "/packages/*/*/*/**"),
        ("/their-bucket/" + "x_Y" * 15 + "?signature=a/b", "/their-bucket/**"),
        ("/crates/left/1.0.0/download", "/crates/**"),
        ("/x/*/../y/left.zip", "/x/*/*/y/**"),
        ("/left-1.whl", "/**"),
    ],
)
def test_a_file_host_is_opened_no_wider_than_its_layout(file, place):
    assert place_like(f"https://Files.example:443{file}", "left") == f"https://files.example{place}"


FORMAT_1 = """{"format": 1, "workspace": "/home/me/shop",
 "indexes": [{"url": "https://mirror.example/npm/",
   "places": ["https://mirror.example/npm/**", "https://files.example/blobs/**"],
   "token": ["npmrc", "/home/me/.npmrc", ""]}],
 "files_from": ["https://mirror.example/more/**"], "pins": {"mirror.example": "10.0.0.5"},
 "home_files": {".yarnrc": "registry x\\n"}, "kindred_files": {".npmrc": "registry=x\\n"}}"""


def test_a_grant_of_format_1_opens_whole_and_a_later_one_says_so(rig):
    write_files(package_folder(rig.workspace), {"yarn.json": FORMAT_1})
    settings = settings_of(rig)
    assert [(rule.host, rule.methods, rule.paths) for rule in settings.network.rules] == [
        ("mirror.example:443", ("GET", "HEAD"), ("/npm/**", "/more/**")),
        ("files.example:443", ("GET", "HEAD"), ("/blobs/**",)),
    ]
    source = ("npmrc", "/home/me/.npmrc", "")
    expected = ("https://mirror.example/npm/", source, ("/npm/**", "/more/**"))
    assert settings.network.index_tokens == (expected,)
    assert settings.network.hosts == {"mirror.example": "10.0.0.5"}
    yarnrc = "disable-self-update-check true\nregistry x\n"
    assert settings.environment.home_files == {".yarnrc": yarnrc, ".npmrc": "registry=x\n"}

    write_files(package_folder(rig.workspace), {"yarn.json": FORMAT_1.replace(": 1,", ": 2,")})
    with pytest.raises(UsageError, match="its format is 2"):
        settings_of(rig)
