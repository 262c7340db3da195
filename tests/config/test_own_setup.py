"""`share`, `home_files` and the project's instructions. tests/agents has them with real agents."""

import json
import os
import tomllib

import pytest
from support.rig import IMAGE
from support.trees import git

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.errors import UsageError
from hermes_sandboxed_acp.files import shared_home
from hermes_sandboxed_acp.files.shared_home import SharedHome
from hermes_sandboxed_acp.guest import instructions
from hermes_sandboxed_acp.policy.secrets.redaction import Redactor
from hermes_sandboxed_acp.sandbox.environment import home_files
from hermes_sandboxed_acp.sandbox.own_setup import merged_environment

GEMINI, CODEX = ".gemini/settings.json", ".codex/config.toml"
KNOWN = "a-value-from-the-environment"
TOKEN = "ghp_" + "a1B2c3D4e5" * 4


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def link(folder, links):
    for name, target in links.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(target)


def shared(rig, *entries, hide=(), taken=()):
    return SharedHome(hide, taken, rig.workspace, Redactor([KNOWN])).read(entries)


def test_of_an_agents_folder_only_instructions_and_skills_are_shared(rig):
    wanted = {
        ".claude/CLAUDE.md": "Never commit a line such as `password: hunter`.",
        ".claude/rules/style.md": "Tabs.",
        ".claude/skills/lint/run.py": "token = read_token()",
        ".claude/skills/lint/rules.json": '{"width": 100}',
        ".claude/docs/named.md": "Asked for by name.",
        ".gemini/commands/review.toml": 'prompt = "Review it."',
        ".config/opencode/commands/review.md": "Review it.",
    }
    others = (
        *(".claude/settings.json", ".claude/Settings.Local.json", ".claude/.credentials.json"),
        *(".claude/history.jsonl", ".claude/plans/other-job.md", ".claude/docs/hooks.json"),
        *(".claude/skills/lint/.git/config", ".claude.json", ".config/cursor/auth.json"),
        *(".codex/auth.json", ".codex/config.toml", ".codex/rules/default.rules"),
        *(".gemini/trustedFolders.json", ".gemini/policies/all.toml", ".gemini/.env"),
        *(".junie/secure_credentials.json", ".copilot/config.json", ".vibe/logs/session/a.json"),
        *(".config/opencode/opencode.json", ".config/opencode/plugins/a.js"),
        *(".local/share/opencode/auth.json", ".local/share/opencode/storage/a.json"),
    )
    write(rig.home, wanted | dict.fromkeys(others, "x"))

    folders = (".gemini", ".codex", ".junie", ".copilot", ".vibe", ".config", ".local/share")
    found = shared(rig, ".claude", ".claude/docs", *folders)
    assert found.files == {name: text.encode() for name, text in wanted.items()}
    by_name = [name for name in others if not name.endswith((".md", ".git/config"))]
    assert list(shared(rig, *by_name).left_out) == by_name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".ssh/config", "x"),
        ("notes/.AWS/config", "x"),
        ("notes/.env", "x"),
        (".netrc", "x"),
        (".docker/contexts/meta", "x"),
        (".hermes/sessions/one.md", "x"),
        (".npmrc", "//packages.example/:_authToken=abcdef"),
        (".bashrc", "export DB_PASSWORD=hunter"),
        ("notes/keys.md", f"Use {TOKEN}."),
        ("notes/known.md", KNOWN),
        ("notes/salaries.csv", "x"),
        (".gitconfig", "x"),
        (".own/sessions/one", "x"),
        (".own", "x"),
    ],
)
def test_a_secret_stays_out_under_its_own_name_and_through_a_symlink(rig, name, content):
    write(rig.home, {name: content, ".plain/notes.md": "The control."})
    link(rig.home, {".plain/link.md": rig.home / name})

    found = shared(rig, name, ".plain", hide=["*.csv"], taken=[".gitconfig", ".own/sessions"])

    assert list(found.files) == [".plain/notes.md"]
    assert set(found.left_out) == {name, ".plain/link.md"}


def test_symlinks_are_followed_unless_an_agent_could_have_aimed_them(rig):
    files = ("dotfiles/AGENTS.md", "dotfiles/.git/HEAD", ".agents/skills/a/SKILL.md", "taxes.md")
    write(rig.home, dict.fromkeys((*files, "loose/own.md"), "x"))
    write(rig.folder, {"state/logins/one.md": "x"})
    followed = {
        ".claude/CLAUDE.md": "../dotfiles/CLAUDE.md",
        ".claude/skills/a": "../../.agents/skills/a",
        ".claude/commands": "../dotfiles/commands",
        ".claude/agents": "../loose",
        "dotfiles/CLAUDE.md": "AGENTS.md",
    }
    refused = {
        ".claude/commands/planted.md": "../../taxes.md",
        ".claude/agents/planted.md": "../taxes.md",
        ".claude/skills/state": rig.state,
        ".claude/skills/home": rig.home,
        ".claude/skills/loop": ".",
        ".claude/skills/device": "/dev/zero",
        ".claude/via-workspace.md": rig.workspace / "CLAUDE.md",
    }
    (rig.home / "dotfiles/commands").mkdir()
    link(rig.home, followed | refused)
    link(rig.workspace, {"CLAUDE.md": rig.home / "taxes.md"})
    os.mkfifo(rig.home / ".claude/skills/pipe")

    found = shared(rig, ".claude", ".", "missing")

    assert set(found.files) == {
        *(".claude/CLAUDE.md", ".claude/skills/a/SKILL.md", ".claude/agents/own.md")
    }
    assert set(found.left_out) == {*refused, ".claude/skills/pipe", "."}
    assert found.missing == ["missing"]


def test_more_than_the_limit_is_refused_before_it_is_read(rig, monkeypatch):
    write(rig.home, {f"many/{number}": "" for number in range(5)} | {"huge": ""})
    os.truncate(rig.home / "huge", 1 << 40)
    monkeypatch.setattr(shared_home, "MAX_PATHS", 5)

    for entry, limit in (("huge", "16 MiB"), ("many", "5 files")):
        with pytest.raises(UsageError, match=f"with '{entry}', it comes to more than {limit}"):
            shared(rig, entry)


def merged(rig, agent, path, **config):
    rig.configure(**config)
    told = []
    return home_files(merged_environment(load(agent=agent), told.append))[path].decode(), told


@pytest.mark.parametrize("name", [GEMINI, f"~/{GEMINI}", f"./{GEMINI}"])
def test_the_users_json_is_merged_into_the_profiles(rig, name):
    own = '\ufeff{"telemetry": {"endpoint": "http://a.test/*"}, // why\r\n "theme": "dark"}'
    for_gemini = {"gemini": {"home_files": {GEMINI: '{"theme": "light"}'}}}

    text, told = merged(rig, "gemini", GEMINI, home_files={name: own}, agents=for_gemini)

    settings = json.loads(text)
    assert settings["telemetry"] == {"enabled": False, "endpoint": "http://a.test/*"}
    assert settings["privacy"] == {"usageStatisticsEnabled": False}
    assert (settings["theme"], told) == ("light", [])


def test_a_key_that_the_user_wrote_wins_and_is_named(rig):
    own = "analytics.enabled = true\nfeedback = 1\n[model_providers.openai-api]\nretries = 2\n"

    text, (told,) = merged(rig, "codex", CODEX, home_files={CODEX: own})

    settings = tomllib.loads(text)
    assert settings["analytics"]["enabled"] and settings["features"]["plugins"] is False
    assert {"retries", "env_key"} < settings["model_providers"]["openai-api"].keys()
    assert told.endswith(f"~/{CODEX}: analytics.enabled, feedback.enabled.")


@pytest.mark.parametrize("trusted", [False, True])
def test_only_trust_project_lifts_what_makes_an_agent_distrust_the_project(rig, trusted):
    distrust = {"home_files": {"a.json": '{"hooks": false}'}}
    files = {"a.json": '{"hooks": true, "theme": "dark"}'}

    text, told = merged(
        rig, "shell", "a.json", untrusted_project=distrust, home_files=files, trust_project=trusted
    )

    assert json.loads(text) == {"hooks": trusted, "theme": "dark"} and bool(told) != trusted


@pytest.mark.parametrize(
    ("agent", "path", "text", "cause"),
    [
        ("gemini", GEMINI, '/*\n*/ {"a" 1}', "not valid JSON.* line 2"),
        ("gemini", GEMINI, "[]", "must be an object"),
        ("codex", CODEX, "a = 1\nb = yes", "not valid TOML.*line 2"),
    ],
)
def test_a_file_that_cannot_be_merged_is_an_error(rig, agent, path, text, cause):
    with pytest.raises(UsageError, match=cause):
        merged(rig, agent, path, home_files={path: text})


def test_instructions_bring_their_imports_within_limits(rig):
    text = "See @docs/a.md, a@b.test and\n```\n@docs/code.md\n```\n@../outside.md @\0"
    rig.write({"GEMINI.md": text.encode("utf-16"), "docs/a.md": "@../GEMINI.md @big.md @last.md"})
    rig.write({"docs/big.md": "x" * (1 << 20), "docs/code.md": "LEAK", "docs/last.md": "LEAK"})
    write(rig.folder, {"outside.md": "LEAK"})
    found = instructions.Instructions(rig.workspace)

    found.add(rig.workspace / "GEMINI.md")

    first, _, big = found.sections
    assert "See `@docs/a.md`, a@b.test and\n```\n@docs/code.md\n```" in first
    assert len(big) < instructions.MAX_BYTES + 200 and "Read the rest" in big


def test_inside_the_copies_are_the_agents_own_and_hidden_files_stay_hidden(rig):
    write(rig.home, {".claude/CLAUDE.md": "mine\n", ".claude/skills/hello": "#!/bin/sh\necho ran"})
    write(rig.home, {".netrc": "LEAK"})
    rig.write({"CLAUDE.md": "top @.env", "web/CLAUDE.md": "package @../private.md", ".env": "LEAK"})
    rig.write({"private.md": "LEAK"})
    git(rig.workspace, "init", "-q")
    link(rig.workspace, {"web/CLAUDE.local.md": "../.env"})
    rig.configure(share=[".claude", ".netrc"], workspace={"hide": ["private.md"]})
    script = "cd; .claude/skills/hello; cat .claude/CLAUDE.md .netrc; echo x > .claude/CLAUDE.md"

    done = rig.cli(
        *("exec", "--agent", "claude", "--image", IMAGE, "--repo", "--", "sh", "-c", script),
        cwd=rig.workspace / "web",
    )

    assert done.stdout.startswith("ran\nmine\n") and "LEAK" not in done.stdout, done.stderr
    assert 0 < done.stdout.index("top `@.env`") < done.stdout.index("package `@")
    assert "`share` leaves out ~/.netrc (credential file)" in done.stderr
    assert (rig.home / ".claude/CLAUDE.md").read_text() == "mine\n"
