"""`network.publish` under Hermes, where one config serves several sandboxes."""

from support.hermes import play
from support.published import ECHO_SERVERS, exchange, host_ports

START = "sleep 600 | python3 servers.py >/tmp/up 2>&1 & until test -s /tmp/up; do sleep .1; done"


def test_a_conversation_gets_its_url_and_a_side_request_takes_no_port(provider, rig):
    rig.write({"servers.py": ECHO_SERVERS})
    provider.configure(network={"publish": ["0:7001"]})

    provider.ask(play([["shell", "true"]]), conversation=None)
    reply = provider.chat([], play([["shell", f"({START}) >/dev/null 2>&1"]])).content

    assert exchange(host_ports(reply)[7001], b"hello") == b"127.0.0.1\nhelloend"
    logs = [log.read_text() for log in rig.state.glob("audit/*.jsonl")]
    assert sorted('"event": "publish"' in log for log in logs) == [False, True]
