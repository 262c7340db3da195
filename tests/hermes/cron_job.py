"""A real cron job of Hermes is refused a host at once: `scripts/test tests/hermes/cron_job.py`."""

import re

from support import asking
from support.asking import get, pins
from support.hermes import audit_events, play


def test_a_cron_job_waits_for_nobody(hermes, rig):
    with asking.site() as server:
        network = {"unlisted": "ask", "hosts": pins(server, "a")}
        hermes.configure(acp_sandbox={"network": network, "permission": "allow"})
        prompt = play([["shell", get("a")], ["say", "Done."]])
        made = hermes.command("hermes", "cron", "create", "1h", prompt, "--workdir", rig.workspace)
        job = re.search(r"\b[0-9a-f]{12}\b", made.output)
        assert job, made.output
        ran = [hermes.command("hermes", "cron", *words) for words in (("run", job[0]), ("tick",))]
    rules = [event["rule"] for event in audit_events(rig, "answer")]
    assert rules == ["ask: nobody is there to answer"], [done.output for done in ran]
    assert server.connections == 0
