"""Questions in real Hermes. The agent is the scripted Junie."""

from pathlib import Path

from support import asking
from support.asking import PORT, get, pins
from support.hermes import REPORT, audit_events, play, report_in


def choose(terminal, shown, key):
    terminal.until(lambda: shown in terminal.text and "deny" in terminal.text.lower())
    terminal.type(key)


def test_hermes_terminal_asks_about_hosts_and_tools_even_under_yolo(hermes, rig):
    script = "; ".join([get("yes"), get("ever", direct=True), get("no"), get("yes")])
    steps = [["ask", "deploy"], ["ask", "deploy"], ["ask", "deploy --all"]]
    # The turn ends while the last question is open, and the next message must get through.
    late = f"({get('late')}) >/dev/null 2>&1 &"
    steps += [["shell", f"({script}) > got"], ["shell", late], ["wait_for_file", "go"]]
    with asking.site() as server:
        network = {"unlisted": "ask", "hosts": pins(server, "yes", "ever", "no", "late")}
        hermes.configure(acp_sandbox={"network": network, "permission": "ask"})
        with hermes.terminal(env={"HERMES_YOLO_MODE": "1"}) as terminal:
            terminal.wait_for("❯")  # noqa: RUF001
            terminal.enter(play([*steps, ["say", "Turn is over."]]))
            choose(terminal, "Session: this exact command", "2")
            choose(terminal, "deploy --all", "3")
            for name, key in (("YES", "2"), ("EVER", "3"), ("NO", "4")):
                choose(terminal, f"{name}.TEST", key)
            choose(terminal, "LATE.TEST", "")
            (rig.workspace / "go").touch()
            terminal.wait_for(f"late.test:{PORT} (ask: the turn ended")
            terminal.enter(play([["shell", "touch next"]]))
            terminal.until((rig.workspace / "next").exists)

    got = (rig.workspace / "got").read_text().split()
    assert got == ["yes=hello", "ever=hello", "no=", "yes=hello"]
    assert [event["rule"] for event in audit_events(rig, "permission")] == [
        "ask: approved for this conversation (this exact command)",
        "ask: approved earlier in this conversation",
        "ask: refused",
    ]
    assert hermes.command("acp-sandbox", "allow").stdout == f"ever.test:{PORT}\n"


def test_oneshot_refuses_a_host_at_once(hermes):
    with asking.site() as server:
        network = {"unlisted": "ask", "hosts": pins(server, "a")}
        hermes.configure(acp_sandbox={"network": network, "permission": "allow"})
        done = hermes.oneshot(play([["shell", get("a")], REPORT]))
    assert report_in(done.output)["output"] == "a=\n" and server.connections == 0
    assert f"a.test:{PORT} (ask: nobody is there to answer)" in done.output


def test_only_a_person_answers_and_a_diff_stays_in_its_frame(hermes):
    seen = hermes.python(Path(__file__).with_name("inside_prompts.py").read_text())
    assert seen["subagent"] == [None, None] and seen["no chat"] is None and seen["cron"] is None
    assert seen["chat"] == [True, "run", "always", False]
    for rows in seen["panels"]:
        assert len(set(map(len, rows))) == 1 and all(row[0] + row[-1] == "││" for row in rows[1:-1])
        lines = [row[2:-2].rstrip() for row in rows[3:10]]
        assert lines[:5] == ["--- a.py", " def f():", "-    return 1", "+   return 2", ""]
        assert lines[5].startswith("+well-known") and lines[6].startswith("↪")
