"""The real CLIs' own hosted tools, with `network.hosted_tools: allow` as the control."""

import pytest
from support.model import AGENTS, script, shell, tool

# How each CLI is brought to ask its vendor for a web search, and what the request then holds.
# With this model Codex needs no prompting: it declares the tool in every request.
SEARCHES = {
    "gemini": ({}, tool("google_web_search", query="a secret"), b'"googleSearch"'),
    "codex": ({"model": "gpt-5.5"}, shell("true"), b'"type":"web_search"'),
    "claude": ({}, tool("WebSearch", query="a secret"), b'"type":"web_search_'),
}
# Only Claude has a switch that makes it compress its requests to an API that takes a key.
COMPRESS = {"CLAUDE_CODE_GZIP_REQUEST_BODIES": "1", "CLAUDE_CODE_GZIP_REQUEST_BODY_BLOCKS": "1"}


# The other agents' rules are tested with written requests, in tests/egress/test_hosted_tools.py.
@pytest.mark.parametrize("agent", [name for name in AGENTS if name in SEARCHES])
@pytest.mark.parametrize("allowed", [False, True], ids=["by default", "control: allow"])
def test_a_web_search_reaches_the_vendor_only_when_allowed(rig, model, agent, allowed):
    config, step, marker = SEARCHES[agent]
    network = model.network | ({"hosted_tools": "allow"} if allowed else {})
    rig.configure(network=network, **config)

    result = rig.run("--agent", agent, script(step), env=model.env)

    assert (result["status"], result["text"]) == (0, "Done."), result
    searched = any(marker in request.content for request in model.requests)
    assert searched == allowed
    # Codex's profile turns the tool off, so that it does not make every turn a denial.
    reported = not allowed and agent != "codex"
    remedies = [denial["remedy"] for denial in result["denials"]]
    assert ["network.hosted_tools: allow" in remedy for remedy in remedies] == [True] * reported


def test_a_large_turn_passes_whole_under_strict(rig, model, agent):
    rig.configure(network=model.network, env=COMPRESS)
    prompt = script(shell("true")) + " word" * 60_000 + " the end"

    result = rig.run("--agent", agent, "--strict", "-", input=prompt, env=model.env)

    assert (result["status"], result["text"], result["denials"]) == (0, "Done.", []), result
    whole = [request for request in model.requests if prompt.encode() in request.content]
    assert whole
    assert (whole[-1].headers["Content-Encoding"] == "gzip") == (agent == "claude")
