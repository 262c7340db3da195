#!/usr/bin/env -S python3 -I -S
"""Runs in the container in Claude's place, and starts it without the project's own settings.

Those can define hooks, MCP servers and another endpoint. The ACP adapter always asks for them, and
has no switch against it.
"""

from __future__ import annotations

import glob
import json
import os
import sys


def main() -> None:
    # If npm installed the builds for both C libraries, the shorter name is the one without `-musl`.
    builds = glob.glob("/opt/agent/node_modules/@anthropic-ai/claude-agent-sdk-linux-*/claude")
    claude = min(builds, key=len)
    if os.isatty(0):
        # Under `exec --tty` there is no adapter, and Claude shows its own interface.
        skip_first_questions()
        os.environ["CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL"] = "1"
        # The profile sets this variable unless `trust_project` is set.
        distrust = ["--setting-sources=user"] if "CLAUDE_CODE_EXECUTABLE" in os.environ else []
        os.execv(claude, [claude, *distrust, *sys.argv[1:]])
    os.execv(claude, [claude, *(without_project(argument) for argument in sys.argv[1:])])


def skip_first_questions() -> None:
    """HOME is new each time, and Claude's welcome needs a host that no work needs."""
    answers = {
        "hasCompletedOnboarding": True,
        "hasSeenAutoDefaultNudge": True,
        "customApiKeyResponses": {"approved": [os.environ.get("ANTHROPIC_API_KEY", "")[-20:]]},
        "projects": {os.getcwd(): {"hasTrustDialogAccepted": True}},
    }
    path = os.path.expanduser("~/.claude.json")
    if not os.path.exists(path):
        with open(path, "w") as file:
            json.dump(answers, file)


def without_project(argument: str) -> str:
    return "--setting-sources=user" if argument.startswith("--setting-sources=") else argument


if __name__ == "__main__":
    main()
