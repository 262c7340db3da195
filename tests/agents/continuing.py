"""Slow checks of `run --continue` with the real CLIs: `scripts/test tests/agents/continuing.py`."""

import json
import signal
import time

from support.model import script, shell
from support.rig import eventually


def test_a_long_chain_with_an_interrupted_turn_forgets_nothing(rig, model, agent, last_request):
    rig.env |= model.env
    assert rig.run("--agent", agent, script(say="Reply 0."))["status"] == 0
    interrupted = rig.start("run", "--continue", script(shell("touch begun; tail -f /dev/null")))
    eventually((rig.workspace / "begun").exists, 120)
    interrupted.send_signal(signal.SIGINT)
    assert interrupted.wait(120) == 1

    for number in (1, 2, 3):
        # Gemini names a session's files by the minute, and tidies them when it starts.
        time.sleep(61 - time.time() % 60)
        result = rig.run("--continue", script(say=f"Reply {number}."))

        assert (result["status"], result["text"]) == (0, f"Reply {number}."), result
        assert "new session" not in result["stderr"], result["stderr"]
        sent = json.dumps(json.loads(last_request()))
        assert all(f"Reply {earlier}." in sent for earlier in range(number))
        assert script(shell("touch begun; tail -f /dev/null")) in sent
