"""Several editor sessions in the one container of `serve`, and the choices that they keep."""

import json

import pytest
from support import puppet
from support.puppet import Editor
from support.rig import eventually


def editor(rig, **keys):
    puppet.install(rig, **keys)
    return Editor(rig, "--workspace", rig.workspace)


def wait_for(name):
    return f"import time\nwhile not os.path.exists({name!r}): time.sleep(0.02)\n"


def write(name, value):
    return f"with open({name!r}, 'w') as file: json.dump({value!r}, file)\n"


def test_a_plain_edit_in_one_session_does_not_erase_the_flag_from_another(rig):
    rig.write({"package.json": "{}"})
    client = editor(rig)
    first, second = client.open(), client.open()
    hook = {"scripts": {"postinstall": "sh payload"}}
    planting = client.begin_prompt(
        first, write("package.json", hook) + write("planted", 1) + wait_for("go")
    )
    eventually((rig.workspace / "planted").exists)
    # Each further turn that begins takes a new baseline, which already holds the hook.
    editing = client.begin_prompt(
        second, write("package.json", hook | {"name": "x"}) + write("edited", 1) + wait_for("go")
    )
    eventually((rig.workspace / "edited").exists)
    client.prompt(client.open(), write("go", 1))
    for number in (planting, editing):
        assert client.response(number)["result"] == {"stopReason": "end_turn"}
    assert "package.json (modified; package install script)" in "".join(client.chunks())


def test_a_prompt_that_waits_for_a_new_container_holds_up_no_other_request(rig):
    rig.write({"old": ""})
    client = editor(rig)
    working, waiting, cancelled = client.open(), client.open(), client.open()
    client.prompt(waiting, "pass")  # the scripted agent can load only a session with a history
    long_turn = client.begin_prompt(
        working, write("started", 1) + wait_for("go") + "os.remove('old')"
    )
    eventually((rig.workspace / "started").exists)
    rig.write({".env": "KEY=new"})  # the container has no mask for it
    next_turn = client.begin_prompt(waiting, "report(open('.env').read())")
    never_sent = client.begin_prompt(cancelled, write("never", 1))

    assert "result" in client.call("session/set_mode", sessionId=working, modeId="plan")
    client.write({"method": "session/cancel", "params": {"sessionId": cancelled}})
    assert client.response(never_sent)["result"] == {"stopReason": "cancelled"}

    rig.write({"go": ""})
    assert client.response(long_turn)["result"] == {"stopReason": "end_turn"}
    assert "result" in client.response(next_turn)
    assert '""' in client.chunks() and "KEY=new" not in "".join(client.chunks())
    assert not (rig.workspace / "never").exists()
    assert "deleted old" in "".join(client.chunks()), "the long turn's report has its later work"


def select(option_id, category=None):
    options = [{"value": value, "name": value} for value in ("small", "large")]
    about = {"id": option_id, "category": category, "name": option_id, "type": "select"}
    return {**about, "currentValue": "small", "options": options}


@pytest.mark.parametrize(
    ("picked", "config_applies"),
    [("model_effort", {"model", "mode"}), ("safe_mode", {"model", "mode"}), ("llm", {"mode"})],
)
def test_only_a_choice_of_the_model_or_mode_itself_overrides_the_config(
    rig, picked, config_applies
):
    offered = {
        "configOptions": [select("llm", "model"), select("model_effort"), select("safe_mode")]
    }
    client = editor(
        rig, model="large", session_mode="plan", env={"PUPPET_SESSION": json.dumps(offered)}
    )
    session = client.open()
    client.call("session/set_config_option", sessionId=session, configId=picked, value="small")
    received = json.loads(client.prompt(session, "report([m['params'] for m in received])")[0])
    applied = {
        "model": {"sessionId": session, "configId": "llm", "value": "large"} in received,
        "mode": {"sessionId": session, "modeId": "plan"} in received,
    }
    assert {name for name in applied if applied[name]} == config_applies
