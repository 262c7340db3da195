"""`run --continue` with the real CLIs. The model is scripted, and shows what it was sent."""

import json

from support.model import script, shell
from support.trees import commit_all, git


def test_the_agent_remembers_and_one_review_grows(rig, model, agent, last_request):
    rig.write({"notes": "0\n"})
    commit_all(rig.workspace)
    commit = "git -c user.name=A -c user.email=a@a.test commit -qam"
    prompt = script(shell(f"echo 1 >> notes; {commit} one; touch kept"), say="First reply.")
    first = rig.run("--agent", agent, "--mode", "review", prompt, env=model.env)
    assert first["status"] == 0, first

    # Neither the agent nor the mode is named again.
    steps = script(shell(f"test -e kept && echo 2 >> notes; {commit} two"), say="Second reply.")
    second = rig.run("--continue", steps, env=model.env)

    assert second["status"] == 0, second
    assert b"First reply." in last_request() and prompt.encode() in last_request()
    assert second["text"] == "Second reply." and len(second["tool_calls"]) == 1
    assert "new session" not in second["stderr"]
    log = rig.cli("log", "--json", second["run_id"]).stdout
    assert "touch kept" not in log + json.dumps(second) and "echo 2" in log

    assert (rig.workspace / "notes").read_text() == "0\n"
    assert len(list(rig.state.glob("reviews/*/*/review.json"))) == 1
    assert rig.cli("apply", first["run_id"]).returncode == 0
    assert (rig.workspace / "notes").read_text() == "0\n1\n2\n"
    assert git(rig.workspace, "log", "--format=%s", "-2").split() == [b"two", b"one"]
