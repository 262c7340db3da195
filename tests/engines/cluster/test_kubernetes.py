"""What is particular to Kubernetes, on the cluster that `scripts/engines/run kubernetes` starts."""

import json
import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.rig import IMAGE, eventually

from hermes_sandboxed_acp.config.kubernetes import Kubernetes
from hermes_sandboxed_acp.engines.kubernetes import manifest
from hermes_sandboxed_acp.errors import StartError

ADMIN, NODE = os.environ["ACP_SANDBOX_TEST_ADMIN"], os.environ["ACP_SANDBOX_TEST_NODE"]
RESTRICTED = "acp-sandbox-restricted"


def kubectl(*args, namespace="acp-sandbox", body=None, check=True):
    command = ["kubectl", "--kubeconfig", ADMIN, "--namespace", namespace, *args]
    done = subprocess.run(command, input=body and json.dumps(body), capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done.stdout + done.stderr


def pods(namespace="acp-sandbox", *args):
    return json.loads(kubectl("get", "pods", "-o", "json", *args, namespace=namespace))["items"]


def refusal(target, *flags):
    result = target.rig.turn("echo ran", *flags)
    assert (result["status"], result["text"]) == (3, ""), result
    assert result["error"]["remedy"]
    return result["error"]


@pytest.fixture
def node_listener():
    with socket.create_server((NODE, 0)) as listener:
        listener.setblocking(False)
        yield listener


@pytest.fixture
def enforcer():
    """Stands in for a network plugin: it drops what the pods under the policy send."""
    blocked, stop = set(), threading.Event()

    def enforce():
        while not stop.wait(0.3):
            for pod in pods(RESTRICTED, "--selector", "acp-sandbox.network=none"):
                if (address := pod["status"].get("podIP")) and address not in blocked:
                    blocked.add(address)
                    subprocess.run(["ip", "route", "replace", "blackhole", address], check=True)

    thread = threading.Thread(target=enforce)
    thread.start()
    yield
    stop.set()
    thread.join()
    for address in blocked:
        subprocess.run(["ip", "route", "delete", "blackhole", address], check=True)


def test_ten_sandboxes_at_once_finish_their_turns(target, rig):
    def turn(number):
        (folder := rig.folder / f"job{number}").mkdir()
        result = rig.turn(f"echo {number} > answer", "--workspace", folder)
        assert result["status"] == 0, result
        return int((folder / "answer").read_text())

    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(turn, range(10))) == list(range(10))
    assert target.leaves_no_container()


def test_a_control_pod_reaches_the_node_and_ours_does_not(target, rig, node_listener):
    connect = f"import socket; socket.create_connection({node_listener.getsockname()}, 5)"

    assert "unreachable" in rig.exec(f'python3 -c "{connect}"').stderr
    with pytest.raises(BlockingIOError):
        node_listener.accept()

    arguments = [
        "run",
        "control",
        f"--image={IMAGE}",
        "--restart=Never",
        "--rm",
        "--attach",
        "--command",
    ]
    kubectl(*arguments, "--", "python3", "-c", connect, namespace="default")
    node_listener.accept()[0].close()


def test_a_pod_that_is_not_cut_off_is_refused(target, monkeypatch):
    program = manifest.program

    def with_an_idle_init_container(role, **arguments):
        return program(role, **arguments | ({"cut_off": False} if role == "prepare" else {}))

    monkeypatch.setattr(manifest, "program", with_an_idle_init_container)
    with pytest.raises(StartError, match="not cut off: it still has eth0"):
        target.output("echo ran")
    assert target.leaves_no_container()


def test_the_cluster_keeps_neither_the_conversation_nor_a_key(target, rig):
    target.configure(pass_env=["KEY"], kubernetes={"deadline": 1234, "pull_secrets": ["pull"]})
    script = "echo $KEY; echo $KEY >&2; echo $KEY > /proc/1/fd/1; cat"
    owner = rig.start(
        "exec", "--image", IMAGE, "--", "sh", "-c", script, env={"KEY": "confidential"}
    )
    assert owner.stdout.readline() == b"confidential\n"

    (name,) = [row.name for row in target.containers()]
    pod = kubectl("get", "pod", name, "-o", "json")

    assert "confidential" not in pod
    assert kubectl("logs", name, "--all-containers") == ""
    spec = json.loads(pod)["spec"]
    assert (spec["activeDeadlineSeconds"], spec["imagePullSecrets"]) == (1234, [{"name": "pull"}])
    owner.communicate()


def test_the_agent_may_kill_all_it_sees_without_losing_the_pod(target, rig):
    assert rig.exec("kill -9 -1; kill -9 1; echo alive").stdout == "alive\n"


def test_the_next_start_sweeps_a_finished_pod(target, rig):
    owner = rig.start("exec", "--image", IMAGE, "--", "sh", "-c", "echo ready; cat")
    owner.stdout.readline()
    owner.kill()
    eventually(lambda: [row.state for row in target.containers()] == ["succeeded"])

    assert rig.exec("true").returncode == 0
    assert target.leaves_no_container()


def test_a_pod_whose_owner_never_comes_ends_by_itself(target):
    kubectl(
        "create",
        "-f",
        "-",
        body=manifest.sandbox_pod(
            "acp-sandbox-alone", target.spec(), Kubernetes(), 1, cut_off=True
        ),
    )
    eventually(lambda: [row.state for row in target.containers()] == ["failed"])
    kubectl("delete", "pod", "acp-sandbox-alone")


def test_an_unschedulable_pod_is_explained(target):
    target.configure(start_timeout=10, kubernetes={"node_selector": {"absent": "label"}})
    error = refusal(target)
    assert error["code"] == "pod_unschedulable"
    assert "selector" in error["message"]
    assert target.leaves_no_container()


def test_an_image_without_python_is_explained(target):
    assert (
        refusal(target, "--image", "localhost/acp-sandbox-test:pause")["code"] == "python_missing"
    )


def test_an_unknown_runtime_class_is_explained(target):
    target.configure(runtime="absent")
    assert 'RuntimeClass "absent" not found' in refusal(target)["message"]


def test_a_full_quota_is_explained(target):
    kubectl("create", "quota", "full", "--hard=pods=0")
    try:
        eventually(lambda: "used" in kubectl("get", "quota", "full", "-o", "json"))
        assert refusal(target)["code"] == "quota_exceeded"
    finally:
        kubectl("delete", "quota", "full")


def test_missing_rights_are_explained(target):
    target.configure(kubernetes={"namespace": "default"})
    error = refusal(target)
    assert error["code"] == "engine_permission"
    assert "cannot create" in error["message"]


@pytest.mark.parametrize(
    "mutate",
    [
        lambda spec: spec.update(hostPID=True),
        lambda spec: spec["volumes"].append({"name": "node", "hostPath": {"path": "/"}}),
        lambda spec: spec["containers"][0]["securityContext"].update(
            privileged=True, allowPrivilegeEscalation=True
        ),
        lambda spec: spec["containers"][0]["securityContext"]["capabilities"].update(
            add=["NET_ADMIN"]
        ),
        lambda spec: spec["initContainers"][0]["securityContext"]["capabilities"].update(
            add=["SYS_ADMIN"]
        ),
    ],
)
def test_the_shipped_namespace_admits_nothing_stronger_than_a_sandbox(target, mutate):
    body = manifest.sandbox_pod("acp-sandbox-x", target.spec("cat"), Kubernetes(), 1, cut_off=True)
    kubectl("create", "--dry-run=server", "-f", "-", body=body)
    mutate(body["spec"])
    assert "ValidatingAdmissionPolicy" in kubectl(
        "create", "--dry-run=server", "-f", "-", body=body, check=False
    )


def test_a_restricted_namespace_is_refused_with_the_reason(target):
    target.configure(kubernetes={"namespace": RESTRICTED})
    error = refusal(target)
    assert error["code"] == "pod_security"
    assert "accept_weaker_isolation" in error["remedy"]


def weaker(target, canary):
    target.configure(
        kubernetes={"namespace": RESTRICTED, "accept_weaker_isolation": True, "canary": canary}
    )


def test_weaker_isolation_is_refused_where_the_policy_is_not_enforced(target):
    weaker(target, f"{NODE}:6443")
    assert "not cut off" in refusal(target)["message"]
    assert not pods(RESTRICTED)


def test_weaker_isolation_is_refused_without_a_control_that_gets_through(target):
    weaker(target, f"{NODE}:1")
    assert "cannot be shown to work" in refusal(target)["message"]
    assert not pods(RESTRICTED)


def test_weaker_isolation_runs_with_a_warning_where_the_policy_is_enforced(target, rig, enforcer):
    weaker(target, f"{NODE}:6443")
    result = rig.turn("echo ran")
    assert (result["status"], result["text"].strip()) == (0, "ran"), result
    assert "can reach its node" in result["stderr"]
