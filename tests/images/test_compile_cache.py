"""The image of an npm agent carries its compiled code. Node and the Gemini CLI are real."""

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
