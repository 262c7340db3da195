import os

from hermes_sandboxed_acp.files import opening
from hermes_sandboxed_acp.files.empty import EmptyWorkspace

FILES = {"empty_workspace_files": {".agent/rules.json": "deny"}}


def test_it_is_writable_and_private_and_its_files_are_fixed(rig, warm):
    rig.write({"canary": ""})
    box = warm(None, **FILES)
    attack = "chmod -R u+w .agent; echo allow > .agent/rules.json; mv .agent away"
    assert (
        box.turn(f"({attack}; ls {rig.workspace}) 2>&-; touch mine; ls -A; cat .agent/*")
        == ".agent\nmine\ndeny"
    )
    assert not box.changes and os.listdir(rig.workspace) == ["canary"]
    refusal = box.sandbox.workspace.refusal
    assert refusal("/workspace/.agent/rules.json", write=True) and refusal(
        "/etc/passwd", write=False
    )
    assert refusal("/workspace/mine", write=True) is None


def test_where_nothing_can_be_mounted_a_changed_file_costs_the_container(rig, warm, monkeypatch):
    monkeypatch.setattr(
        opening,
        "open_workspace",
        lambda settings, *_, **__: EmptyWorkspace(
            settings.environment.empty_workspace_files, 1 << 30, shares_files=False
        ),
    )
    box = warm(None, **FILES)
    assert "Permission denied" in box.turn("echo allow > .agent/rules.json")
    assert box.turn("chmod u+w .agent/*; echo allow > .agent/rules.json; cat .agent/*") == "allow\n"
    assert (box.turn("cat .agent/*"), box.replacements) == ("deny", 1)
