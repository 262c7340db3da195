"""Each way in which a tool keeps a token, as people write it."""

import base64

import pytest

from hermes_sandboxed_acp.config.index_tokens import TokenSource
from hermes_sandboxed_acp.network.index_tokens import read_token

URL = "https://mirror.example/repo/"
ENVIRON = {"SECRET": "t0ken"}


def encoded(text):
    return base64.b64encode(text.encode()).decode()


BEARER, BASIC = "Bearer t0ken", f"Basic {encoded('me:t0ken')}"
SERVER = "<settings xmlns='x'><servers><server><id>corp</id>{}</server></servers></settings>"
HEADER = (
    "<httpHeaders><property><name>Private-Token</name><value>t0ken</value></property></httpHeaders>"
)
FILES = [
    ("url", "index-url = https://me:t0ken@mirror.example/repo", BASIC),
    (
        "url",
        "url = 'https://me%40corp:p%2F@x@mirror.example/repo/'",
        f"Basic {encoded('me@corp:p/@x')}",
    ),
    ("url", "GOPROXY=https://a.example,https://me:t0ken@mirror.example/repo|direct", BASIC),
    ("url", "# https://me:old@mirror.example/repo\nx=https://me:t0ken@mirror.example/repo", BASIC),
    ("url", "x = https://t0ken@mirror.example/repo", f"Basic {encoded('t0ken:')}"),
    ("url", "x = https://me:t0ken@other.example/repo", None),
    ("url", "x = https://me:t0ken@mirror.example/other", None),
    ("netrc", "machine mirror.example\n  login me\n  password t0ken", BASIC),
    ("netrc", "default login me password t0ken", None),
    ("netrc", "not a netrc", None),
    ("npmrc", "//mirror.example/repo/:_authToken=t0ken", BEARER),
    ("npmrc", '//mirror.example/:_authToken = "${SECRET}"', BEARER),
    (
        "npmrc",
        "//mirror.example/repo/:_authToken=t0ken ; new\n//mirror.example/:_authToken=b",
        BEARER,
    ),
    ("npmrc", f"//mirror.example/repo/:_auth={encoded('me:t0ken')}", BASIC),
    (
        "npmrc",
        f"//mirror.example/:username=me\n//mirror.example/:_password={encoded('t0ken')}",
        BASIC,
    ),
    ("npmrc", f"registry={URL}\n_auth={encoded('me:t0ken')}", BASIC),
    ("npmrc", "registry=https://other.example\n_authToken=t0ken", None),
    ("npmrc", "//mirror.example/other/:_authToken=t0ken\n;//mirror.example/:_authToken=b", None),
    ("npmrc", "//mirror.example/:_authToken=${UNSET}", None),
    ("yarnrc", f"npmRegistryServer: {URL}\nnpmAuthToken: ${{UNSET:-t0ken}}", BEARER),
    ("yarnrc", "npmScopes: {corp: {npmAuthIdent: 'me:t0ken'}}", BASIC),
    ("yarnrc", "npmRegistries: {//mirror.example/repo: {npmAuthToken: t0ken}}", BEARER),
    ("yarnrc", "npmRegistryServer: https://other.example\nnpmAuthToken: t0ken", None),
    ("yarnrc", "[unclosed", None),
    ("cargo", '[registries.corp]\ntoken = "Bearer t0ken"', BEARER),
    ("cargo", '[registry]\ntoken = "for-publishing"', None),
    ("cargo", '[registries.corp]\ntoken = "a\\r\\nHost: other.example"', None),
    ("maven", SERVER.format("<username>me</username><password>${env.SECRET}</password>"), BASIC),
    ("maven", SERVER.format(f"<configuration>{HEADER}</configuration>"), "t0ken"),
    ("maven", "<settings>", None),
]


@pytest.mark.parametrize(("kind", "text", "value"), FILES)
def test_a_token_is_read_for_its_own_index_only(tmp_path, kind, text, value):
    file = tmp_path / "settings"
    mark = "" if kind == "netrc" else "\ufeff"  # pip cannot read a .netrc with that mark either.
    for saved in (text, mark + text.replace("\n", "\r\n") + "\r\n\r\n"):
        file.write_bytes(saved.encode())
        token = read_token(URL, TokenSource(kind, str(file), "corp"), ENVIRON)
        assert (token and token.value) == value
        assert "t0ken" not in repr(token)


@pytest.mark.parametrize(
    ("kind", "place", "environ", "value"),
    [
        ("url", "$INDEX", {"INDEX": "https://me:t0ken@mirror.example/repo"}, BASIC),
        ("uv", "$UV_C_PASSWORD", {"UV_C_USERNAME": "me", "UV_C_PASSWORD": "t0ken"}, BASIC),
        ("npmrc", "$npm_config_", {"NPM_CONFIG_//mirror.example/:_authToken": "t0ken"}, BEARER),
        ("cargo", "$TOKEN", {"TOKEN": "t0ken"}, "t0ken"),
    ],
)
def test_a_token_in_a_variable(kind, place, environ, value):
    assert read_token(URL, TokenSource(kind, place), environ).value == value
    assert read_token(URL, TokenSource(kind, place), {}) is None
