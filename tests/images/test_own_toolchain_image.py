"""A user builds on their own image, installs with `exec`, and lets the agent work offline."""

import io
import secrets
import zipfile

import pytest
from support.model import ScriptedModel, script, shell, write
from support.tls import Server

from hermes_sandboxed_acp.agents.images import image_name
from hermes_sandboxed_acp.config.loader import load

WHEEL = "greeting-1.0-py3-none-any.whl"
TEST = """import unittest, app
class Test(unittest.TestCase):
    def test_greets(self):
        self.assertEqual(app.greet(), "hello from the index")
"""


def index(exchange):
    if not exchange.path.endswith(WHEEL):
        return exchange.reply(
            f'<a href="/{WHEEL}">{WHEEL}</a>', headers={"Content-Type": "text/html"}
        )
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as writer:
        writer.writestr("greeting.py", 'TEXT = "hello from the index"\n')
        writer.writestr(
            "greeting-1.0.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
        )
        writer.writestr(
            "greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"
        )
        writer.writestr("greeting-1.0.dist-info/RECORD", "")
    exchange.reply(wheel.getvalue())


@pytest.mark.thorough
def test_exec_installs_dependencies_and_a_later_run_passes_the_tests_without_the_index(rig, images):
    toolchain = images.make(
        "COPY check node pnpm uv /opt/toolchain/\n"
        "ENV PATH=/opt/toolchain:$PATH\n"
        'USER 1000\nENTRYPOINT ["false"]',
        dict.fromkeys(
            ("check", "node", "pnpm", "uv"), b"#!/bin/sh\nexec .venv/bin/python -m unittest\n"
        ),
    )
    rig.write({"requirements.txt": "greeting==1.0\n", "test_app.py": TEST, "app.py": ""})
    with ScriptedModel(rig.folder) as model, Server(index) as packages:
        model.network["hosts"]["index.test"] = packages.address
        # The model's CA is left out for now, so the build finds npm's download in the cache.
        rig.configure(build=(build := {"base": f"overridden-by-the-flag:{secrets.token_hex(4)}"}))
        built = images.build("gemini", "--base", toolchain)
        assert built.returncode == 0, built.stderr
        assert "now use this image" in built.stderr
        images.remove_after(
            image_name(load(agent="shell", flags={"build.base": toolchain}).profile)
        )

        rig.configure(build=build, network=model.network)
        host = f"index.test:{packages.port}"
        index_options = f"--index-url http://{host}/simple --trusted-host {host}"
        pip = f".venv/bin/pip install --retries 0 {index_options}"
        install = f"python3 -m venv .venv && {pip} -r requirements.txt"
        done = rig.cli("exec", "--agent", "gemini", "--allow", host, "--", "sh", "-c", install)
        assert done.returncode == 0, done.stdout + done.stderr

        packages.requests.clear()
        prompt = script(
            write(
                rig.workspace / "app.py",
                "import greeting\ndef greet():\n    return greeting.TEXT\n",
            ),
            shell(f"check > tests.log 2>&1; which node pnpm uv >> tests.log; {pip} another"),
        )
        result = rig.run("--agent", "gemini", prompt, env=model.env)

    assert result["status"] == 0, result
    log = (rig.workspace / "tests.log").read_text()
    assert "Ran 1 test" in log
    assert log.endswith("OK\n/opt/toolchain/node\n/opt/toolchain/pnpm\n/opt/toolchain/uv\n")
    assert [denial["target"] for denial in result["denials"]] == [host]
    assert packages.requests == []


def test_a_missing_image_of_a_shipped_profile_is_built_on_first_use(rig, images):
    rig.configure(build={"base": images.make("ENV TOOLCHAIN=mine")})
    images.remove_after(image_name(load(agent="shell").profile))
    first, second = (rig.run("--agent", "shell", "echo $TOOLCHAIN") for _ in range(2))
    assert (first["status"], first["text"].strip()) == (0, "mine"), first
    assert "Building acp-sandbox/shell" in first["stderr"]
    assert "Building" not in second["stderr"]


def test_a_base_without_python_or_apt_fails_with_the_cause(rig, images):
    done = images.build("shell", "--base", images.make("RUN rm /usr/bin/python3 /usr/bin/apt-get"))
    assert done.returncode == 3
    assert "The base image needs python3" in done.stderr.partition("a step failed.")[2]
