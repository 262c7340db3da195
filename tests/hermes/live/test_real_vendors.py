"""The real Junie and Cursor, for someone with an account. The command is in docs/hermes.md."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = str(Path(sys.executable).with_name("acp-sandbox"))
CHOSEN = [agent for agent in ("junie", "cursor") if os.environ.get(f"{agent.upper()}_LIVE") == "1"]
assert CHOSEN, "Set JUNIE_LIVE=1 or CURSOR_LIVE=1."


def printed(*args):
    return json.loads(subprocess.run([COMMAND, *args], stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("agent", CHOSEN)
def test_the_agent_lists_its_models_and_edits_a_file(agent, tmp_path):
    assert printed("models", "--agent", agent, "--json")["models"]
    task = "Create the file hello.txt, holding the one word: sandboxed"
    result = printed("run", "--agent", agent, "--workspace", str(tmp_path), "--json", task)
    assert result["stop_reason"] == "end_turn"
    assert (tmp_path / "hello.txt").read_text().strip() == "sandboxed"
