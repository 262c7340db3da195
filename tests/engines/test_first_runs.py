"""Docker installations that are common, and broken in a way that a first run meets."""

import base64
import io
import json
import os
import uuid

import pytest
from support.rig import IMAGE, engine

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.engines.choice import docker_client

WORKING_HELPER = """echo '{"Username": "me", "Secret": "dummy"}'"""


def configure_docker(rig, monkeypatch, config, **helpers):
    (rig.home / ".docker").mkdir()
    (rig.home / ".docker/config.json").write_text(json.dumps(config))
    for name, script in helpers.items():
        helper = rig.home / f"docker-credential-{name}"
        helper.write_text(f"#!/bin/sh\n{script}\n")
        helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{rig.home}:{os.environ['PATH']}")


def test_a_build_goes_on_when_the_credential_helper_is_gone(rig, monkeypatch):
    configure_docker(rig, monkeypatch, {"credsStore": "uninstalled"})
    # A base of its own, so that the image of the other tests keeps its name.
    base = f"acp-sandbox-test:{uuid.uuid4().hex}"
    engine().api.tag(IMAGE, *base.split(":"))
    rig.configure(agents={"shell": {"build": {"base": base, "network": "none"}}})

    done = rig.cli("build", "shell")

    for tag in (*done.stdout.split(), base):
        engine().api.remove_image(tag)
    assert done.returncode == 0, done.stderr
    assert "uninstalled" not in done.stderr


@pytest.mark.parametrize("broken", ["echo locked; exit 1", "echo not JSON", "echo null"])
def test_a_broken_helper_does_not_cost_the_logins_of_a_working_one(rig, monkeypatch, broken):
    helpers = {"good.test": "working", "bad.test": "broken"}
    config = {"credsStore": "broken", "credHelpers": helpers}
    configure_docker(rig, monkeypatch, config, working=WORKING_HELPER, broken=broken)
    headers = {}

    docker_client(load().container).api._set_auth_headers(headers)

    sent = json.loads(base64.urlsafe_b64decode(headers["X-Registry-Config"]))
    assert {name: login["Password"] for name, login in sent.items() if login} == {
        "good.test": "dummy"
    }


def test_an_engine_that_may_not_exec_is_told_of_the_snap(rig):
    """The snap needs AppArmor. A file capability makes the kernel refuse the same exec alike."""
    give_capability = (
        "import os, struct, sys; os.setxattr(os.path.realpath(sys.executable), "
        "'security.capability', struct.pack('<5I', 0x2000001, 1 << 13, 0, 0, 0))"
    )
    recipe = f"FROM {IMAGE}\nRUN {json.dumps(['python3', '-c', give_capability])}\n"
    tag = f"acp-sandbox-test:{uuid.uuid4().hex}"
    engine().images.build(
        fileobj=io.BytesIO(recipe.encode()), tag=tag, rm=True, network_mode="none"
    )
    try:
        result = rig.run("--agent", "shell", "--image", tag, "true")
    finally:
        engine().api.remove_image(tag, force=True)

    assert (result["status"], result["error"]["code"]) == (3, "exec_refused"), result
    assert "snap" in result["error"]["remedy"]
