"""The user replaces a hidden or protected path while a container runs. The engine is real."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from support import puppet
from support.faults import pid_of
from support.rig import IMAGE, engine, eventually

SECRET = "canary-8412"
FILES = {
    ".env": "A=old",
    "my config/prod.env": "A=old",
    ".envrc": "export A=1",
    ".vscode/tasks.json": "{}",
    "node_modules/left/index.js": "",
    "main.py": "",
}
WAIT = "touch ready; until [ -e go ]; do sleep 0.02; done"


def rename_over(path):
    """As `sed -i` and most editors save."""
    draft = path.parents[1] / "draft"
    draft.write_text(SECRET)
    draft.replace(path)


def rename_away(path):
    """As Emacs saves. The mask stays on the backup, so the mount table announces nothing."""
    path.rename(f"{path}~")
    path.write_text(SECRET)


def delete_and_write(path):
    """As `git checkout` does."""
    path.unlink()
    path.write_text(SECRET)


def replace_its_folder(path):
    path.parent.rename(path.parent.with_name("before"))
    path.parent.mkdir()
    path.write_text(SECRET)


def start_turn(rig, script, *flags):
    owner = rig.start(
        "run", "--json", "--strict", "--agent", "shell", "--image", IMAGE, *flags, script, text=True
    )
    eventually((rig.workspace / "ready").exists, 90)
    return owner


def finish_turn(rig, owner):
    (rig.workspace / "go").touch()
    stdout, stderr = owner.communicate(timeout=90)
    return {**json.loads(stdout), "status": owner.returncode, "stderr": stderr}


@pytest.mark.parametrize(
    ("path", "save"),
    [
        (".env", rename_over),
        (".env", rename_away),
        (".env", delete_and_write),
        ("my config/prod.env", replace_its_folder),
        (".envrc", rename_over),
        (".vscode/tasks.json", replace_its_folder),
        ("node_modules/.env", replace_its_folder),
    ],
)
def test_a_lost_mount_ends_the_turn_names_the_path_and_keeps_the_work(rig, path, save):
    rig.write(FILES)
    owner = start_turn(rig, f"echo work > main.py; {WAIT}; cat '{path}'")

    save(rig.workspace / path)
    result = finish_turn(rig, owner)

    assert SECRET not in json.dumps(result)
    mount = path.removesuffix("/tasks.json").removesuffix("/.env")
    assert (result["status"], result["error"]["code"]) == (1, "mount_lost")
    assert f"mount on {mount}, " in result["error"]["message"]
    assert [(denial["kind"], denial["target"]) for denial in result["denials"]] == [("fs", mount)]
    assert "main.py" in [change["path"] for change in result["changes"]]
    assert (rig.workspace / "main.py").read_text() == "work\n"
    assert rig.leaves_no_container()


@pytest.mark.parametrize("save", [rename_over, rename_away])
def test_every_process_is_killed_without_the_hosts_help(rig, save):
    rig.write(FILES)
    owner = start_turn(rig, "setsid sleep 300 & touch ready; sleep 300")
    (container,) = rig.containers()

    def running():
        rows = engine().api.top(container["Id"], "-eo pid,stat,comm")["Processes"]
        return [name for _, state, name in rows if not state.startswith("Z")]

    owner.send_signal(signal.SIGSTOP)
    eventually(lambda: "sleep" in running())
    save(rig.workspace / ".env")
    eventually(lambda: running() == ["python3"])

    owner.send_signal(signal.SIGCONT)
    assert finish_turn(rig, owner)["error"]["code"] == "mount_lost"


def test_what_a_process_reads_before_it_is_killed_does_not_leave(rig):
    """The supervisor is held up, so that the reader wins the race for certain."""
    rig.write(FILES)
    # Its output is pending before the loss is, so the supervisor reads the secret first.
    script = "echo before; until [ -e held ]; do sleep 0.02; done; echo pending; "
    script += f"{WAIT}; cat .env; cat .env >&2; cp .env proof; touch done"
    owner = rig.start("exec", "--strict", "--image", IMAGE, "--", "sh", "-c", script, text=True)
    assert owner.stdout.readline() == "before\n"
    supervisor = pid_of(rig, "import os")

    os.kill(supervisor, signal.SIGSTOP)
    (rig.workspace / "held").touch()
    eventually((rig.workspace / "ready").exists)
    rename_over(rig.workspace / ".env")
    (rig.workspace / "go").touch()
    eventually((rig.workspace / "done").exists)
    os.kill(supervisor, signal.SIGCONT)

    stdout, stderr = owner.communicate(timeout=90)
    assert (rig.workspace / "proof").read_text() == SECRET
    assert SECRET not in stdout + stderr
    assert owner.returncode == 125
    assert "mount on .env, " in stderr and "may have read" in stderr


def test_ordinary_work_on_the_host_does_not_end_the_turn(rig):
    def git(*args):
        identity = ["-c", "user.name=A", "-c", "user.email=a@dev.example"]
        subprocess.run(["git", *identity, *args], cwd=rig.workspace, check=True)

    rig.write(FILES | {".idea/misc.xml": "", ".gitignore": "*.env\nnode_modules\n"})
    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "first")
    owner = start_turn(rig, f"{WAIT}; cat .env; echo finished")

    git("gc", "-q")
    (rig.workspace / ".env").write_text(SECRET)  # An edit in place leaves the mask on.
    rename_over(rig.workspace / "main.py")
    delete_and_write(rig.workspace / ".vscode/tasks.json")
    shutil.rmtree(rig.workspace / ".idea")
    shutil.rmtree(rig.workspace / "node_modules/left")  # As `npm ci` does, it keeps the folder.
    rig.write({"node_modules/right/index.js": ""})
    result = finish_turn(rig, owner)

    assert ("error" in result, result["text"], result["denials"]) == (False, "finished\n", [])
    assert not [change for change in result["changes"] if "node_modules" in change["path"]]


def test_a_protected_folder_that_was_deleted_ends_the_turn_once_it_is_back(rig):
    rig.write(FILES)
    owner = start_turn(rig, "touch ready; until [ -e go ]; do sleep 0.02; done; touch on; sleep 90")
    shutil.rmtree(rig.workspace / ".vscode")
    (rig.workspace / "go").touch()
    eventually((rig.workspace / "on").exists)

    rig.write({".vscode/tasks.json": "{}"})

    assert [denial["target"] for denial in finish_turn(rig, owner)["denials"]] == [".vscode"]


def test_a_git_directory_that_the_host_replaces_ends_the_turn(rig):
    subprocess.run(["git", "init", "-q", rig.workspace], check=True)
    owner = start_turn(rig, f"{WAIT}; touch .git/hooks/planted")

    shutil.rmtree(rig.workspace / ".git")
    subprocess.run(["git", "init", "-q", rig.workspace], check=True)

    assert [denial["target"] for denial in finish_turn(rig, owner)["denials"]] == [".git"]


def test_an_editors_session_goes_on_in_a_new_container_with_the_file_masked_again(rig):
    rig.write(FILES)
    puppet.install(rig)
    editor = puppet.Editor(rig, "--workspace", rig.workspace)
    session = editor.open()
    read = "say(repr(open('.env').read()))"
    assert editor.prompt(session, read) == ["''"]

    # Between turns nothing fails, but the user is told, because the agent's process was running.
    rename_over(rig.workspace / ".env")
    eventually(lambda: "mount on .env" in next(rig.state.glob("audit/*.jsonl")).read_text())
    reply, notice = editor.prompt(session, read)
    assert reply == "''"
    assert "mount on .env, " in notice and "refused" not in notice

    pending = editor.begin_prompt(session, "open('ready', 'w').close(); threading.Event().wait()")
    eventually((rig.workspace / "ready").exists)
    rename_over(rig.workspace / ".env")
    assert editor.response(pending)["error"]["data"]["code"] == "mount_lost"
    assert editor.prompt(session, read)[0] == "''"
    assert editor.leave() == 0
