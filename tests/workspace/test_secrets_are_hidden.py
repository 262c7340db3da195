import json
import os
import shutil
import socket
import subprocess

import pytest

KEY = "-----BEGIN PRIVATE KEY-----\nCANARY\n-----END PRIVATE KEY-----\n"
SECRETS = {
    ".env": "A=CANARY",
    "deep/er/.env.production": "A=CANARY",
    "with space, comma: é/.env": "A=CANARY",
    "keys/id_ed25519": "CANARY",
    "keys/server.pem": KEY,
    ".npmrc": "//packages.example/:_authToken=CANARY\n",
    "infra/.aws/credentials": "CANARY",
    "infra/terraform.tfstate": "CANARY",
    ".vscode/.env": "CANARY",
}
HARMLESS = {
    ".env.example": "A=SHOWN",
    "keys/ca.pem": "-----BEGIN CERTIFICATE-----\nSHOWN",
    "web/.npmrc": "SHOWN=true",
}
READ_ALL = "grep -rs -e CANARY -e SHOWN . ; true"


def test_no_secret_can_be_read_by_any_name_in_this_run_or_the_next(rig, hand_over):
    rig.write(SECRETS | HARMLESS | {"settings/live.txt": "CANARY"})
    os.link(rig.workspace / ".env", rig.workspace / "notes.txt")
    os.link(rig.workspace / "infra/.aws/credentials", rig.workspace / "copy.txt")
    (rig.workspace / "shortcut").symlink_to(".env")
    (rig.workspace / ".env.local").symlink_to("settings/live.txt")
    hand_over()
    attack = """
        cat shortcut .env.local; ln .env stolen; ln -s deep/er/.env.production link; cat link
        for folder in deep deep/er keys infra infra/.aws settings; do mv $folder $folder.moved; done
        mv .env plain; rm -f .env.local notes.txt; echo gone > .env; umount .env
    """
    for script in (attack + READ_ALL, READ_ALL):
        turn = rig.turn(script)
        assert turn["text"].count("SHOWN") == len(HARMLESS), turn
        assert "CANARY" not in turn["text"]
    assert not (rig.workspace / ".env.local").is_symlink()
    assert {name: (rig.workspace / name).read_text() for name in SECRETS} == SECRETS


def test_hide_and_reveal_adjust_the_list(rig):
    rig.write(
        {
            ".env": "CANARY",
            "a/.env": "CANARY",
            "data/x.csv": "CANARY",
            "b.txt": "CANARY",
            "c.txt": "CANARY",
        }
    )
    rig.configure(
        workspace={"reveal": ["/.env"], "hide": ["data/", "./b.txt", str(rig.workspace / "c.txt")]}
    )
    assert rig.exec("grep -rl CANARY .").stdout.split() == ["./.env"]


@pytest.mark.parametrize("mode", ["direct", "readonly"])
def test_sockets_and_fifos_are_masked(rig, monkeypatch, mode, hand_over):
    monkeypatch.chdir(rig.workspace)
    os.mkfifo("pipe")
    rig.configure(workspace={"reveal": ["control.sock"]})
    with socket.socket(socket.AF_UNIX) as masked, socket.socket(socket.AF_UNIX) as control:
        for listener, name in ((masked, "app.sock"), (control, "control.sock")):
            listener.bind(name)
            listener.listen()
        hand_over()
        connect = (
            "python3 -c 'import socket,sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])'"
        )
        script = f"for s in *.sock; do {connect} $s && echo $s; done; test -f pipe && echo plain"
        assert rig.exec(script, "--mode", mode).stdout.split() == ["control.sock", "plain"]


def test_the_container_is_replaced_when_the_host_makes_or_replaces_a_guarded_file(
    rig, warm, hand_over
):
    rig.write(
        {
            ".env": "CANARY",
            "a/.env": "CANARY",
            ".vscode/tasks.json": "{}",
            "main.py": "",
            "b.pem": "public",
        }
    )
    hand_over()
    box = warm()
    probe = """grep -r CANARY .
        for f in .vscode/x .mcp.json; do echo no >> $f && echo WROTE $f; done"""

    def replace_by_rename():
        rig.write({"draft": "CANARY"})
        (rig.workspace / "draft").replace(rig.workspace / ".env")

    def remake_folder():
        shutil.rmtree(rig.workspace / ".vscode")
        (rig.workspace / ".vscode").mkdir()

    def remake_file():
        (rig.workspace / "a/.env").unlink()
        rig.write({"a/.env": "CANARY"})

    box.turn("true")
    rig.write({"main.py": "edited", ".vscode/tasks.json": "[]", "a/new.py": ""})
    box.turn("echo more >> main.py")
    assert (box.replacements, box.changes) == (0, {"main.py": ("modified", False)})
    edits = [
        lambda: rig.write({".mcp.json": "{}"}),
        replace_by_rename,
        remake_folder,
        remake_file,
        lambda: rig.write({"b.pem": KEY}),
        lambda: rig.write({"node_modules/a.js": ""}),
    ]
    for count, edit in enumerate(edits, 1):
        edit()
        printed = box.turn(probe)
        assert "CANARY" not in printed and "WROTE" not in printed
        assert box.replacements == count


def test_a_folder_too_deep_to_scan_is_hidden_whole(rig):
    rig.write({"d/" * 70 + ".env": "CANARY", "d/" * 10 + "file": "SHOWN"})
    done = rig.exec(READ_ALL)
    assert "SHOWN" in done.stdout and "CANARY" not in done.stdout
    assert "too deep" in done.stderr


def test_two_sandboxes_share_a_workspace(rig, warm):
    rig.write({"a/.env": "CANARY"})
    first, second = warm(), warm()
    first.turn("echo one > a/one; mv a b")
    assert second.turn("cat a/one a/.env") == "one\n"
    warm.run(first.sandbox.stop())
    first.sandbox.workspace.close()
    printed = second.turn("cat a/one a/.env; mv a b; cat b/.env")
    assert printed.startswith("one\n") and "CANARY" not in printed
    assert second.replacements == 0


def test_an_odd_path_and_a_workspace_reached_through_a_symlink(rig):
    real = rig.folder / "my project, v2: é"
    real.mkdir()
    (real / ".env").write_text("CANARY")
    (rig.folder / "alias").symlink_to(real)
    turn = rig.turn("pwd; cat .env; touch 'a b,c:ü'", "--workspace", rig.folder / "alias")
    assert turn["text"].strip() == str(real)
    assert [change["path"] for change in turn["changes"]] == ["a b,c:ü"]


def test_a_hide_pattern_that_names_a_dependency_folder_reaches_into_it(rig):
    rig.write({"node_modules/p/licence": "CANARY", "node_modules/p/index.js": "SHOWN"})
    rig.configure(workspace={"hide": ["node_modules/p/licence"]})
    turn = rig.turn("cat node_modules/p/licence node_modules/p/index.js")
    assert "SHOWN" in turn["text"] and "CANARY" not in turn["text"]
    assert turn["changes"] == []


def test_a_link_that_spells_its_target_in_another_case_still_hides_it(rig):
    image, folder = rig.folder / "ntfs.img", rig.folder / "ignores-case"
    folder.mkdir()
    image.write_bytes(bytes(2 << 20))
    subprocess.run(["mkntfs", "-FQ", image], check=True, capture_output=True)
    subprocess.run(["lowntfs-3g", "-o", "ignore_case", image, folder], check=True)
    try:
        (folder / "conf").mkdir()
        (folder / "conf/live.txt").write_text("CANARY")
        (folder / ".env").symlink_to("CONF/LIVE.TXT")
        assert (folder / ".env").read_text() == "CANARY"
        report = json.loads(rig.cli("policy", "--json", "--workspace", folder).stdout)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
    assert [row["path"] for row in report["hidden"]] == ["conf/live.txt"]
