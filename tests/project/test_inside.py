"""The project's file and remembered hosts, as an agent in a real container meets them."""

import json

import pytest
from support import puppet
from support.puppet import Editor

NAME = ".acp-sandbox.yaml"


@pytest.mark.parametrize("mode", ["direct", "review"])
def test_the_file_holds_inside_and_the_agent_cannot_change_it(rig, trusted, command, mode):
    rig.write({".env": "shown", "mine.env": "MINE", "data/a": "TEAM", "out/mine.env": "MINE"})
    rig.configure(workspace={"hide": "mine.env", "unprotect": "*"})
    keys = {"reveal": "*", "hide": "data/", "private": "out/", "mode": mode}
    file = trusted(workspace=keys, env={"STAGE": "test"})
    before = file.read_text()
    script = f"""cat .env mine.env data/a out/mine.env 2>/dev/null; echo " $STAGE"
    {{ echo '#' >> {NAME} || rm -f {NAME} || mv {NAME} a; }} 2>/dev/null
    mkdir web; touch web/.ACP-sandbox.yaml"""
    result = rig.turn(script)
    assert "shown test" in result["text"] and "MINE" not in result["text"], result
    flagged = {change["path"] for change in result["changes"] if change["host_executable"]}
    assert flagged - {NAME} == {"web/.ACP-sandbox.yaml"}
    if mode == "review":
        assert f"{NAME}: the sandbox's project file" in command("apply").err
    assert file.read_text() == before


def test_serve_takes_the_layers_of_the_editors_folder_and_not_of_its_own(
    rig, share, trusted, command
):
    (elsewhere := rig.folder / "elsewhere").mkdir()
    for folder, name in ((elsewhere, "wrong"), (rig.workspace, "right")):
        trusted(folder, env={name.upper(): "1"}, network={"allow": f"{name}.example"})
        command("allow", f"remembered.{name}.example", cwd=folder)
    puppet.install(rig)
    client = Editor(rig, cwd=elsewhere)
    script = "report([name for name in ('RIGHT', 'WRONG') if name in os.environ])"
    assert json.loads(client.prompt(client.open(), script)[0]) == ["RIGHT"]
    assert client.leave() == 0
    events = [
        json.loads(line)
        for log in rig.state.glob("**/2*.jsonl")
        for line in log.read_text().splitlines()
    ]
    assert [event["allow"] for event in events if event.get("event") == "start"] == [
        [],  # This is the empty sandbox of the handshake.
        ["right.example", "remembered.right.example"],
    ]
