"""`policy` describes what each front enforces, and `--hermes` reads Hermes' files."""

import json
import os

import pytest

from hermes_sandboxed_acp.cli.options import ConfigSource
from hermes_sandboxed_acp.errors import UsageError


@pytest.fixture
def hermes_home(rig):
    home = rig.home / ".hermes"
    home.mkdir()
    (home / "config.yaml").write_text("acp_sandbox: {workspace: {hide: [a.csv], mode: review}}")
    return home


def policy(rig, *flags, **options):
    """The JSON report, with the value of each setting added under its key."""
    done = rig.cli("policy", "--json", *flags, **options)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    return {row["key"]: row["value"] for row in report["settings"]} | report


@pytest.mark.parametrize(
    ("flags", "front", "permission", "role"),
    [
        ([], "run", "allow", "agent"),
        (["--front", "serve"], "serve", "ask", "agent"),
        (["--hermes"], "hermes", "deny", "model"),
        (["--hermes", "--front", "run"], "run", "allow", "agent"),
    ],
)
def test_policy_gives_cursor_the_workspace_that_each_front_does(
    rig, flags, front, permission, role
):
    report = policy(rig, "--agent", "cursor", *flags)
    assert report["workspace"] == (str(rig.workspace) if role == "agent" else None)
    assert (report["front"], report["permission"], report["role"]) == (front, permission, role)


def test_policy_says_that_hermes_has_its_own_settings_and_shows_them_when_asked(rig, hermes_home):
    rig.write({"a.csv": ""})
    text = rig.cli("policy").stdout
    assert text.startswith("Front: run") and "a.csv" not in text
    assert "Hermes has settings of its own" in text and "add --hermes" in text

    report = policy(rig, "--hermes")
    assert [row["path"] for row in report["hidden"]] == ["a.csv"]
    assert (report["workspace.mode"], report["notes"]) == ("review", [])

    (hermes_home / "config.yaml").write_text("model: {provider: other}")
    assert policy(rig)["notes"] == []


def test_policy_follows_hermes_from_the_home_folder_to_a_private_one(rig):
    report = policy(rig, "--hermes", "--agent", "junie", cwd=rig.home)
    assert report["workspace"].startswith(str(rig.state / "hermes-workspaces"))
    assert "is your home folder" in report["notes"][0]


@pytest.mark.parametrize(
    "typed",
    [
        "JUNIE_API_KEY=perm-1\n",
        "\ufeffJUNIE_API_KEY=perm-1\r\n",
        '# Junie\n\nexport JUNIE_API_KEY = "perm-1"  # mine',
        "JUNIE_API_KEY=perm-0\nJUNIE_API_KEY='perm-1'\n",
    ],
)
def test_only_the_named_variables_come_from_hermes_env(hermes_home, monkeypatch, typed):
    monkeypatch.setattr(os, "environ", {**os.environ, "JUNIE_API_KEY": "exported"})
    others = "\nCURSOR_API_KEY=other\nHERMES_JUNIE_ACP_ARGS=--mine\n"
    (hermes_home / ".env").write_bytes((typed + others).encode())
    ConfigSource(None, hermes=False).load(agent="junie")
    before = dict(os.environ)
    assert before["JUNIE_API_KEY"] == "exported"

    settings = ConfigSource(None, hermes=True).load(agent="junie")
    assert os.environ == before | {"JUNIE_API_KEY": "perm-1"}
    assert settings.profile.args == ("--mine",)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_an_env_file_in_another_encoding_is_named(hermes_home, encoding):
    (hermes_home / ".env").write_bytes("JUNIE_API_KEY=perm-1\n".encode(encoding))
    with pytest.raises(UsageError, match=r"(?s)\.env.*UTF-8"):
        ConfigSource(None, hermes=True).load(agent="junie")
