"""`--repo` and `--read` as the agent finds them in a real container."""

import asyncio
import json

import pytest
from support import puppet
from support.monorepo import SECRET, git, repository
from support.puppet import Editor, play, reported
from support.rig import IMAGE, eventually

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.files.mount import workspace as mounted
from hermes_sandboxed_acp.files.opening import MountsCannotHold
from hermes_sandboxed_acp.sandbox.lifecycle import Sandbox, new_reporter

HELPERS = """
import subprocess
def sh(line): return subprocess.run(f"({line}) 2>&1", shell=True, text=True, stdout=-1).stdout
def read(path):
    answer = request("fs/read_text_file", path=path)
    return answer["result"]["content"] if "result" in answer else answer["error"]["message"]
"""


def test_a_commit_from_a_package_reaches_the_repository_and_is_undone_from_there(rig, shop):
    script = "pwd; cat .env ../../.env; echo new > ../ui/index.js; git commit -qam Second"
    done = rig.exec(script, "--repo", cwd=shop.web)
    assert (done.returncode, done.stdout) == (0, f"{shop.web}\n"), done.stderr
    assert (git(shop.root, "log", "-1", "--format=%s"), git(shop.root, "status", "-s")) == (
        "Second",
        "",
    )

    undone = rig.cli("undo", cwd=shop.web)
    assert undone.returncode == 0, undone.stderr
    assert (shop.ui / "index.js").read_text() == "ui\n"


def test_a_review_of_the_repository_is_applied_from_the_package(rig, shop):
    script = "echo one > index.js; echo two > ../ui/index.js"
    assert rig.exec(script, "--repo", "--mode", "review", cwd=shop.web).returncode == 0
    assert "+++ b/packages/ui/index.js" in rig.cli("diff", cwd=shop.web).stdout
    applied = rig.cli("apply", cwd=shop.web)
    assert applied.returncode == 0, applied.stderr
    assert [(each / "index.js").read_text() for each in (shop.web, shop.ui)] == ["one\n", "two\n"]


def test_a_package_alone_gets_the_hint_and_its_new_git_does_not_count(rig, shop):
    script = (
        f"""{HELPERS}\nsh("git init -q"); report([blocks[1]["text"], read("{shop.ui}/index.js")])"""
    )
    result = play(rig, script, cwd=shop.web)
    briefing, answer = reported(result)
    assert "Git does not work here" in briefing and "outside the workspace" in answer
    assert result["stderr"].count("Git will not work inside") == 1
    assert "--read" in result["denials"][0]["remedy"]
    later = rig.cli("policy", "--json", "--repo", cwd=shop.web)
    assert json.loads(later.stdout)["workspace"] == str(shop.root)


@pytest.mark.parametrize("mode", ["direct", "review"])
def test_read_folders_are_read_without_their_secrets_and_never_changed(rig, shop, mode):
    library = repository(rig.folder / "library", {"lib.py": "lib\n", ".env": SECRET})
    git(library, "remote", "add", "origin", f"https://ada:{SECRET}@git.example/lib")
    (library / ".venv/bin").mkdir(parents=True)
    (library / ".venv/pyvenv.cfg").touch()
    puppet.install(rig, workspace={"unprotect": [".git"], "read": [str(library)]})
    script = f"""{HELPERS}
seen = sh("cat ../ui/index.js ../ui/.env; cd {library}; cat lib.py .env .git/config; git log -p")
sh("echo x > ../ui/index.js; cd {library}; touch .venv/planted; git branch new; echo x > lib.py")
written = request("fs/write_text_file", path="{library}/new.py", content="")
report([seen, read("{shop.ui}/.env"), written["error"]["message"], blocks[1]["text"],
        "result" in request("fs/read_text_file", path="{library}/lib.py")])
"""
    result = play(rig, script, "--read", "../ui", "--mode", mode, cwd=shop.web)

    seen, hidden, written, briefing, may_read = reported(result)
    assert seen.startswith("ui\n") and "+lib" in seen and SECRET not in seen and may_read
    assert "hidden" in hidden and "read-only: workspace.read" in written
    assert str(library) in briefing and str(shop.ui) in briefing
    assert result["changes"] == [] and git(shop.root, "status", "-s") == ""
    assert git(library, "status", "-s") == "?? .venv/" and git(library, "branch") == "* main"
    assert not list(rig.state.glob("private/**/planted"))
    log = rig.cli("log", "--json", result["run_id"]).stdout.splitlines()
    (start,) = (record for record in map(json.loads, log) if record["event"] == "start")
    assert start["read"] == [str(library), str(shop.ui)]


@pytest.mark.parametrize("package", ["web", "ui"])
def test_a_lost_mask_in_either_folder_ends_the_turn(rig, shop, package):
    script = "touch ready; until [ -e go ]; do sleep 0.02; done; cat .env ../ui/.env"
    flags = ("--json", "--agent", "shell", "--image", IMAGE, "--read", "../ui")
    owner = rig.start("run", *flags, script, text=True, cwd=shop.web)
    eventually(lambda: (shop.web / "ready").exists() or owner.poll() is not None, 90)
    (rig.folder / "draft").write_text(SECRET)
    (rig.folder / "draft").replace(shop.root / "packages" / package / ".env")
    (shop.web / "go").touch()
    stdout, _ = owner.communicate(timeout=90)
    assert json.loads(stdout)["error"]["code"] == "mount_lost" and SECRET not in stdout


def test_an_editor_gets_the_repository_its_sessions_folders_and_allowed_directories(rig, shop):
    allowed = repository(rig.folder / "src/library", {"lib.py": "lib"})
    (rig.folder / "src/unasked").mkdir()
    (rig.folder / "elsewhere").mkdir()
    root = shop.root.rename(rig.folder / "src/shop")
    web, ui = root / "packages/web", root / "packages/ui"
    rig.workspace.mkdir()
    rules = {"repo": True, "read": [str(rig.folder / "src")], "hide": ["packages/ui/notes.txt"]}
    puppet.install(rig, workspace=rules, permission="smart")
    editor = Editor(rig)
    additional = [str(allowed), str(ui), str(rig.folder / "elsewhere")]
    first = editor.open(cwd=str(web), additionalDirectories=additional)
    second = editor.open(cwd=str(ui))
    look = f"""{HELPERS}
terminal = request("terminal/create", command="pwd")["result"]["terminalId"]
request("terminal/wait_for_exit", terminalId=terminal)
kinds = ("allow_once", "reject_once")
options = [{{"optionId": kind, "name": kind, "kind": kind}} for kind in kinds]
call = {{"toolCallId": "1", "kind": "read", "rawInput": {{"path": "notes.txt"}}}}
answer = request("session/request_permission", toolCall=call, options=options)
report([request("terminal/output", terminalId=terminal)["result"]["output"].strip(),
        answer["result"]["outcome"]["optionId"],
        sh("ls {rig.folder}/src; cat {allowed}/lib.py {allowed}/.env 2>/dev/null").split()])
"""
    shown = ["library", "shop", "lib"]
    answer, notice = editor.prompt(first, look)
    assert json.loads(answer) == [str(web), "allow_once", shown]
    assert "elsewhere was not passed on" in notice and "workspace.read" in notice
    passed = "report(received[1]['params']['additionalDirectories'])"
    assert json.loads(editor.prompt(second, passed)[0]) == additional[:2]

    (allowed / ".env").write_text(SECRET)
    assert json.loads(editor.prompt(second, look)[0]) == [str(ui), "reject_once", shown]

    web.rename(root / "gone")
    failed = editor.response(editor.begin_prompt(second, "pass"))
    assert f"cannot start in {web}" in failed["error"]["message"]


def test_a_session_from_before_the_repository_was_brought_in_still_loads(rig, shop):
    puppet.install(rig)
    before = Editor(rig)
    session = before.open(cwd=str(shop.web))
    before.prompt(session, "'remember me'")
    assert before.leave() == 0

    after = Editor(rig, "--repo")
    after.initialize()
    assert "result" in after.call(
        "session/load", sessionId=session, cwd=str(shop.web), mcpServers=[]
    )
    assert "remember me" in after.chunks()[0] and after.leave() == 0


def test_a_read_folder_whose_mounts_do_not_hold_is_copied_alone(rig, shop, monkeypatch):
    async def verify(plan, channel):
        if plan.root == shop.ui:
            raise MountsCannotHold("a share")

    async def look():
        flags = {"image": IMAGE, "workspace.read": [str(shop.ui)]}
        settings = load(flags=flags)
        async with Sandbox(settings, shop.web, new_reporter(settings, {}, told.append)) as sandbox:
            process = await sandbox.spawn(["ls", "-A", "../ui"])
            return await process.stdio.read(), sandbox.copied

    told = []
    monkeypatch.setattr(mounted, "verify", verify)
    assert asyncio.run(look()) == (b"index.js\n", False)
    assert f"The agent reads a copy of {shop.ui}: a share." in told
