"""A key that the agent prints does not reach Hermes, which would show it and store it."""

import secrets

import pytest
from support.hermes import play


@pytest.mark.parametrize("stream", [False, True])
def test_a_direct_key_is_masked_across_chunks(provider, stream):
    key = provider.environ["AGENT_CREDENTIAL"] = "live" + secrets.token_hex(16)
    provider.configure(credentials=[{"env": "AGENT_CREDENTIAL", "mode": "direct"}])
    steps = [["say", key[:18]], ["say", key[18:]], ["say", " is live"]]
    reply = provider.ask(play(steps), stream=stream)
    if stream:
        text = "".join(chunk.choices[0].delta.content or "" for chunk in reply if chunk.choices)
    else:
        text = reply.choices[0].message.content
    assert text.startswith("[REDACTED] is live")
