"""Source code, `--reveal`, substitutes, and the settings that cannot take effect."""

import json

import pytest
from support.puppet import install, play, reported
from support.trees import commit_all

from hermes_sandboxed_acp.config.workspace import WorkspaceSettings
from hermes_sandboxed_acp.errors import UsageError
from hermes_sandboxed_acp.files.scan.scanner import WorkspaceScanner
from hermes_sandboxed_acp.files.settings_check import check_settings
from hermes_sandboxed_acp.files.substitutes import substitutes
from hermes_sandboxed_acp.hermes.remedies import with_hermes_commands

CODE = 'class CredentialsStore(val token: String) { val password = "testpass123" }'
PROJECT = {
    ".env": "TOKEN=canary\n",
    ".env.example": "TOKEN=sample\n",
    ".env.test": "TOKEN=shown\n",
    ".aws/config": "region",
    ".vscode/settings.json": "{}",
    "node_modules/pkg/index.js": "",
    "data/keep.csv": "",
    ".git/HEAD": "",
}


def scanned(rig, **settings):
    scanner = WorkspaceScanner(WorkspaceSettings(**settings), rig.workspace)
    scanner.scan()
    return scanner


def test_code_and_translations_are_readable_and_real_credentials_are_not(rig):
    extensions = "kt cs swift php cpp jsx mjs py vue js.map d.mts cpython-311.pyc pyi so class"
    readable = {f"src/credentials.{extension}": CODE for extension in extensions.split()}
    readable |= {
        "src/CredentialsStore.kt": CODE,
        ".env.d.ts": "declare const TOKEN: string",
        "locales/en/auth.json": '{"password": "Password"}',
        "i18n/de/auth.json": '{"password": "Passwort", "token": "Ungültiges Token"}',
        "credentials.en.yml": "password: Password",
    }
    secret = {
        "credentials.json": '{"password": "hunter"}',
        "win/credentials.json": '{"password": "hunter"}'.encode("utf-16"),
        "win/api.key": ("a1" * 20).encode("utf-8-sig"),
        "locales/credentials.json": '{"token": "9f2c41d7be03"}',
        "lang/.npmrc": "_authToken=word",
        "secrets.sh": "export TOKEN=word",
        "Secrets.swift": 'static let apiKey: String = "9f2c41d7be039f2c41d7be03"',
    }
    rig.write(readable | secret)
    assert set(scanned(rig).tree.hidden) == set(secret)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"unprotect": ("node_modules",)}, "own writable copy of node_modules"),
        ({"unprotect": ("node_modules/pkg/",)}, "own writable copy of node_modules"),
        ({"unprotect": ("**/node_modules/**",)}, "own writable copy of node_modules"),
        ({"unprotect": (".vscode/settings.json",)}, "whole folder .vscode is protected"),
        ({"unprotect": (".git/hooks",)}, "private repository"),
        ({"unprotect": (".env",)}, "hidden, not protected"),
        ({"reveal": (".aws/config",)}, "whole folder .aws is hidden"),
        ({"reveal": (".git/config",)}, "private repository"),
        ({"hide": ("data/", "!data/keep.csv")}, "whole folder data is hidden"),
        ({"hide": ("!.env",)}, "does not lift"),
        ({"protect": ("!.vscode/",)}, "whole folder .vscode is protected"),
        ({"substitute": {"data/keep.csv": ".env.example"}}, "is not hidden"),
        ({"substitute": {".aws/config": ".env.example"}}, "whole folder .aws is hidden"),
        ({"substitute": {".aws": ".env.example"}}, "not a regular file"),
        ({"substitute": {".env": ".env.test"}}, "hidden itself"),
        ({"substitute": {".env": "hard"}}, "hidden itself"),
        ({"substitute": {".env": "link"}}, "not a regular file"),
        ({"substitute": {".env": "folder/keep.csv"}}, "not a regular file"),
        ({"substitute": {".env": ".git/HEAD"}}, "not a regular file"),
        ({"substitute": {".env": "absent"}}, "not a regular file"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_an_error(rig, settings, cause):
    rig.write(PROJECT)
    (rig.workspace / "link").symlink_to(".env.example")
    (rig.workspace / "folder").symlink_to("data")
    (rig.workspace / "hard").hardlink_to(rig.workspace / ".env.test")
    scanner = scanned(rig, **settings)
    with pytest.raises(UsageError, match=cause) as raised:
        check_settings(scanner, pytest.fail)
    assert raised.value.remedy and substitutes(scanner) == {}


def test_settings_that_work_or_match_nothing_here_pass(rig):
    rig.write(PROJECT)
    scanner = scanned(
        rig,
        reveal=("config", ".aws/absent", ".ssh/known_hosts", ".git/objects", ".env.test"),
        unprotect=(".vscode/", ".vscode/settings.json", "*.js", ".venv", "a/node_modules", ".git"),
        hide=("data/*", "!data/keep.csv"),
        substitute={"./.env": ".env.example", "a.env": "absent", "b.env": ".env.example"},
    )
    told = []
    check_settings(scanner, told.append)
    assert [said.split(",")[0] for said in told] == ["b.env does not exist"]
    assert substitutes(scanner) == {".env": b"TOKEN=sample\n"}
    # A secret that takes the source's place after the scan is not passed on.
    (rig.workspace / ".env").replace(rig.workspace / ".env.example")
    assert substitutes(scanner) == {}


def test_a_refusal_names_the_flag_and_in_hermes_the_key(rig):
    rig.write(PROJECT)
    remedy = scanned(rig).refusal(f"{rig.workspace}/.aws/config", write=False).remedy
    assert remedy == "Use --reveal /.aws (`workspace.reveal`)."
    assert with_hermes_commands(remedy) == "Use `workspace.reveal: ['/.aws']`."


def test_policy_follows_reveal_and_substitute(rig):
    rig.write(PROJECT)
    rig.configure(workspace={"substitute": {".env": ".env.example"}})
    report = json.loads(rig.cli("policy", "--json", "--reveal=*.test", "--reveal=.aws/").stdout)
    assert report["hidden"] == [{"path": ".env", "rule": "environment file; it shows .env.example"}]
    refused = rig.cli("policy", "--reveal", ".aws/config")
    assert refused.returncode == 2 and "--reveal .aws/" in refused.stderr


SCRIPT = """
import os, subprocess
def read(path):
    answer = request("fs/read_text_file", path=os.path.abspath(path))
    return answer.get("result", {}).get("content")
def sh(script): return subprocess.run(script, shell=True, capture_output=True, text=True).stdout
names = [".env", ".env.test", "prod.env", "tests/k.jks"]
seen = {name: [read(name), sh(f"cat {name}")] for name in names}
refused = "error" in request("fs/write_text_file", path=os.path.abspath(".env"), content="x")
report([seen, refused, sh("touch .env; git add -A; git status --porcelain")])
"""


@pytest.mark.parametrize("mode", ["direct", "readonly", "review"])
def test_every_mode_shows_the_same(rig, mode):
    rig.write({name: text for name, text in PROJECT.items() if name.startswith(".env")})
    rig.write({"prod.env": "TOKEN=canary\n", "tests/k.jks": "fixture"})
    commit_all(rig.workspace)
    install(rig, workspace={"substitute": {".env": ".env.example"}})
    result = play(rig, SCRIPT, "--mode", mode, "--reveal", ".env.test")
    seen, write_was_refused, status = reported(result)
    assert seen == {
        ".env": ["TOKEN=sample\n"] * 2,
        ".env.test": ["TOKEN=shown\n"] * 2,
        "prod.env": [None, ""],
        "tests/k.jks": ["fixture"] * 2,
    }
    assert write_was_refused and status == "" and result["changes"] == []
    assert not any("not copied back" in denial["rule"] for denial in result["denials"])
    assert (rig.workspace / ".env").read_text() == "TOKEN=canary\n"


def test_a_changed_substitute_does_not_come_back_from_a_copy(rig):
    rig.write({".env": "TOKEN=canary\n", ".env.example": "TOKEN=sample\n"})
    rig.configure(workspace={"substitute": {".env": ".env.example"}})
    result = rig.turn("echo A=1 >> .env; cp .env made", "--mode", "review")
    assert [change["path"] for change in result["changes"]] == ["made"]
    assert [denial["rule"] for denial in result["denials"]] == ["not copied back: it is hidden"]
