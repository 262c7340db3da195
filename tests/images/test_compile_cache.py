"""The image of an npm agent carries its compiled code. Node and the Gemini CLI are real."""

import json
import os
import re

import pytest

NODE, HELPER = "/opt/acp-sandbox/node/bin/node", "/opt/agent/compile-cache.cjs"


@pytest.mark.parametrize("owner", [0, 1234])
def test_node_takes_the_images_cache_whoever_runs_it(rig, owner):
    os.chown(rig.workspace, owner, owner)
    script = "NODE_DEBUG_NATIVE=COMPILE_CACHE gemini --version"

    done = rig.cli("exec", "--agent", "gemini", "--", "sh", "-c", script)

    assert done.returncode == 0, done.stderr
    assert [
        line
        for line in done.stderr.splitlines()
        if "bundle/chunk-" in line and "was accepted" in line
    ]


def test_npm_starts_from_compiled_code_and_fills_no_cache_of_its_own(rig):
    os.chown(rig.workspace, 1234, 1234)
    done = rig.exec("NODE_DEBUG_NATIVE=COMPILE_CACHE npm ls; ls /tmp")
    assert re.search(r"npm/lib/npm\.js.* was accepted", done.stderr)
    assert "node-compile-cache" not in done.stdout


def test_filling_the_cache_runs_none_of_the_agents_code(rig):
    """A build has a network and no fence."""
    rig.write({"main.mjs": "import './part.mjs'", "part.mjs": "console.log('ran')"})
    script = f"""
        cp {HELPER} /tmp
        {NODE} /tmp/compile-cache.cjs main.mjs; ls /tmp/compiled/* | wc -l
        {NODE} --require /tmp/compile-cache.cjs main.mjs
    """

    compiled, *said = rig.cli("exec", "--agent", "gemini", "--", "sh", "-c", script).stdout.split()

    assert int(compiled) >= 2 and said == ["ran"]


AGENT_OF_THE_USER = b"""
const fs = require("node:fs"), cache = process.env.NODE_COMPILE_CACHE ?? "";
const attempt = (step) => { try { step(); return true; } catch { return false; } };
const sawTheWorkspace = fs.existsSync("project-file");
const couldWrite = cache && attempt(() => fs.writeFileSync(`${cache}/${sawTheWorkspace}`, ""));
const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const results = { initialize: { protocolVersion: 1 }, "session/new": { sessionId: "s" } };
require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method } = JSON.parse(line);
  if (method === "session/prompt") {
    const text = JSON.stringify([cache ? fs.readdirSync(cache) : [], couldWrite]);
    const update = { sessionUpdate: "agent_message_chunk", content: { type: "text", text } };
    send({ method: "session/update", params: { sessionId: "s", update } });
  }
  send({ id, result: results[method] ?? { stopReason: "end_turn" } });
});
"""


def test_the_users_image_gets_a_cache_from_a_start_without_the_workspace(rig, images):
    rig.write({"project-file": ""})
    image = images.make("COPY agent.cjs /", {"agent.cjs": AGENT_OF_THE_USER})

    def cache_as_the_agent_finds_it():
        done = rig.cli("run", "--image", image, "go", "--", NODE, "/agent.cjs")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    assert cache_as_the_agent_finds_it() == [[], ""]
    # A run that ends before the cache is made leaves that to the next one.
    later_runs = (cache_as_the_agent_finds_it() for _ in range(10))
    (marker, code), could_write = next(found for found in later_runs if found[0])
    assert marker == "false" and not could_write
    assert list(rig.state.glob(f"compiled/*/{code}/*"))

    # The tag now names another image, which must not get the first one's code.
    images.api.tag(
        images.make("COPY agent.cjs /\nENV B=1", {"agent.cjs": AGENT_OF_THE_USER}), image
    )
    assert cache_as_the_agent_finds_it() == [[], ""]
