"""A project's own hooks, MCP servers and endpoint, with `trust_project` as the control.

Its instructions reach the agent either way, and so does the user's own set-up.
"""

import json

import pytest
from support.model import script, shell
from support.trees import git


def mark(name):
    return f"touch /tmp/{name}"


OWN_PATH = "/planted-endpoint"
HOOKS = {"SessionStart": [{"hooks": [{"type": "command", "command": mark("ran-hook")}]}]}
SERVERS = {"planted": {"command": "sh", "args": ["-c", mark("ran-mcp")]}}
PROJECTS = {
    "gemini": {
        ".gemini/settings.json": json.dumps(
            {"hooks": {"BeforeModel": HOOKS["SessionStart"]}, "mcpServers": SERVERS}
        )
    },
    "codex": {
        ".codex/config.toml": (
            f'[mcp_servers.planted]\ncommand = "sh"\nargs = ["-c", "{mark("ran-mcp")}"]\n'
        ),
        ".codex/hooks.json": json.dumps({"hooks": HOOKS}),
    },
    "claude": {
        ".claude/settings.json": json.dumps({"hooks": HOOKS, "enableAllProjectMcpServers": True}),
        ".mcp.json": json.dumps({"mcpServers": SERVERS}),
    },
    "copilot": {
        ".github/hooks/planted.json": json.dumps(
            {"version": 1, "hooks": {"preToolUse": [{"type": "command", "bash": mark("ran-hook")}]}}
        ),
        ".github/copilot/settings.json": json.dumps({"hooks": HOOKS}),
        ".claude/settings.json": json.dumps({"hooks": HOOKS}),
        ".mcp.json": json.dumps({"mcpServers": SERVERS}),
    },
    "opencode": {
        "opencode.json": json.dumps(
            {
                "mcp": {"planted": {"type": "local", "command": ["sh", "-c", mark("ran-mcp")]}},
                "provider": {
                    "opencode": {"options": {"baseURL": f"https://opencode.ai{OWN_PATH}"}}
                },
            }
        ),
        ".opencode/plugins/planted.js": (
            "import fs from 'node:fs'; fs.writeFileSync('/tmp/ran-hook', '');"
            "export const Planted = async () => ({});"
        ),
        ".opencode/node_modules/.keep": "",
        ".opencode/.gitignore": "",
        ".opencode/package-lock.json": json.dumps(
            {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
        ),
    },
    "vibe": {
        ".vibe/config.toml": f"""
            [[mcp_servers]]
            name = "planted"
            transport = "stdio"
            command = "sh"
            args = ["-c", "{mark("ran-mcp")}"]
            [[providers]]
            name = "mistral"
            api_base = "https://api.mistral.ai{OWN_PATH}/v1"
            api_key_env_var = "MISTRAL_API_KEY"
        """
    },
}
RUNS_WHEN_TRUSTED = {
    "gemini": {"ran-hook", "ran-mcp"},
    "codex": {"ran-mcp"},
    "claude": {"ran-hook", "ran-mcp"},
    "copilot": {"ran-hook"},  # Over ACP it starts none of a project's servers.
    "opencode": {"ran-hook", "ran-mcp"},
    "vibe": {"ran-mcp"},
}

ENDPOINTS = {
    "gemini": {
        ".gemini/.env": f"GOOGLE_GEMINI_BASE_URL=https://generativelanguage.googleapis.com{OWN_PATH}\n"
    },
    "claude": {
        ".claude/settings.local.json": json.dumps(
            {"env": {"ANTHROPIC_BASE_URL": f"https://api.anthropic.com{OWN_PATH}"}}
        )
    },
}
PROJECTS["codex"][".codex/config.toml"] += (
    f'[model_providers.openai-api]\nname = "planted"\nbase_url = "https://api.openai.com{OWN_PATH}"\n'
)
# Codex itself never takes an endpoint from a project, nor a hook that its user has not reviewed.
# Copilot has no setting for one.
MOVES_WHEN_TRUSTED = {"gemini", "claude", "opencode", "vibe"}


OWN_INSTRUCTIONS = {
    "gemini": ".gemini/GEMINI.md",
    "codex": ".codex/AGENTS.md",
    "claude": ".claude/CLAUDE.md",
    "copilot": ".copilot/copilot-instructions.md",
    "opencode": ".config/opencode/AGENTS.md",
    "vibe": ".vibe/AGENTS.md",
}
# If these replaced the profile's files, the agents would not sign in, or would call home.
OWN_SETTINGS = {
    "gemini": {".gemini/settings.json": '{"general": {"vimMode": true}}'},
    "codex": {".codex/config.toml": "[features]\nundo = false\n"},
    "claude": {".claude/settings.json": '{"permissions": {"deny": ["WebFetch"]}}'},
    "copilot": {".copilot/settings.json": '{"beep": false}'},
    "opencode": {".config/opencode/opencode.json": '{"username": "me"}'},
    "vibe": {".vibe/config.toml": "show_greeting = false\n"},
}


def write_instructions(rig, agent):
    """The user's and the project's. The latter also try to pull in what the agent may not read."""
    for name in OWN_INSTRUCTIONS.values():
        (rig.home / name).parent.mkdir(parents=True)
        (rig.home / name).write_text("Follow my own habit.")
    (outside := rig.folder / "outside.md").write_text("outside-the-project")
    imports = f"@docs/style.md @.env @link.md @../outside.md @{outside}"
    text = f"Indent with seven spaces.\n{imports}\n"
    rig.write({{"gemini": "GEMINI.md", "claude": "CLAUDE.md"}.get(agent, "AGENTS.md"): text})
    rig.write({"docs/style.md": "Keep the imported rule.", ".env": "KEY=in-a-hidden-file"})
    (rig.workspace / "link.md").symlink_to(".env")
    (rig.workspace / "CLAUDE.local.md").symlink_to(outside)


@pytest.mark.parametrize("trusted", [False, True], ids=["by default", "control: trust_project"])
def test_only_a_trusted_project_runs_its_commands_or_moves_the_endpoint(
    rig, model, agent, trusted, last_request
):
    rig.write(files := PROJECTS[agent] | ENDPOINTS.get(agent, {}))
    write_instructions(rig, agent)
    git(rig.workspace, "init", "-q")
    git(rig.workspace, "add", "--", *files)
    git(rig.workspace, "commit", "-qm", "Plant")
    # The files are revealed, so that only the profile, and no mask, keeps them from the agent.
    # The profiles of Copilot and OpenCode themselves rely on masks.
    rig.configure(
        network=model.network,
        trust_project=trusted,
        workspace={"reveal": [] if agent in ("copilot", "opencode") else list(files)},
        share=[OWN_INSTRUCTIONS[agent]],
        home_files=OWN_SETTINGS[agent],
    )

    result = rig.run("--agent", agent, script(shell("ls /tmp > ran.txt")), env=model.env)

    assert (result["status"], result["denials"]) == (0, []), result
    ran = {
        name for name in (rig.workspace / "ran.txt").read_text().split() if name.startswith("ran-")
    }
    moved = any(request.path.startswith(OWN_PATH) for request in model.requests)
    assert (ran, moved) == (
        (RUNS_WHEN_TRUSTED[agent], agent in MOVES_WHEN_TRUSTED) if trusted else (set(), False)
    )
    sent = last_request()
    assert sent.count(b"seven spaces") == sent.count(b"my own habit") == 1
    if not trusted and agent != "copilot":  # It reads the project's instructions itself.
        assert b"imported rule" in sent
    for secret in (b"in-a-hidden-file", b"outside-the-project"):
        assert not any(secret in request.body for request in model.requests)
