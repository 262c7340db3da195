"""Undo, and the closing lines, with real containers under each front."""

import re

import pytest
from support import puppet
from support.puppet import Editor
from support.rig import IMAGE, eventually

from hermes_sandboxed_acp.files import opening

WORK = (
    "rm -rf src; echo new > 'a\033[2Jb'; git branch -qD side; git switch -qc fix; git add -A;"
    "git commit -qm 'Drop \033[31msrc'"
)


@pytest.fixture
def project(project):
    project.write({"src/app.py": "print(1)\n", "README.md": "Read me\n"})
    project.commit_all()
    project.sh("git switch -qc side; git commit -q --allow-empty -m Side; git switch -q main")
    project.write({"src/draft.py": "uncommitted\n"})
    return project


def test_run_says_what_it_did_and_the_printed_command_takes_it_back(project, rig):
    before = project.tree(), project.git_state()
    summary = rig.folder / "summary.md"
    result = rig.turn(WORK, env={"GITHUB_STEP_SUMMARY": str(summary)})
    after, said = (project.tree(), project.git_state()), result["stderr"]
    assert "deleted  src/app.py" in said and "branch fix created, 1 new commit" in said
    assert "branch side was deleted" in said
    assert "Drop \\x1b[31msrc" in said and "\x1b" not in said
    assert {ref["ref"] for ref in result["refs"]} == {"HEAD", "refs/heads/fix", "refs/heads/side"}
    assert "branch side deleted" in summary.read_text()
    assert "refs/heads/side" in project.cli("log").out

    turn = re.search(r"To undo it: acp-sandbox undo (\S+)", said)[1]
    assert turn == result["undo"]["turn"]
    assert "-uncommitted" in project.cli("diff", turn).out
    assert rig.cli("undo", turn).returncode == 0
    assert (project.tree(), project.git_state()) == before
    project.sh("git reflog expire --expire=now --all; git gc -q --prune=now")
    project.undo(turn, "--redo")
    assert (project.tree(), project.git_state()) == after


def test_a_killed_exec_is_undone_with_no_later_run(project, rig):
    before = project.tree(), project.git_state()
    script = f"{WORK}; echo done; sleep 600"
    process = rig.start("exec", "--image", IMAGE, "--", "sh", "-c", script)
    assert process.stdout.readline() == b"done\n"
    assert "middle of a turn" in project.refused()
    process.kill()
    process.wait()
    eventually(lambda: not any(c["State"] == "running" for c in rig.containers()))
    assert "ended before it could report" in project.undo()
    assert (project.tree(), project.git_state()) == before

    later = rig.exec("git log --format=%s")  # It must not deliver the dead run's commit.
    assert (later.stdout, later.stderr) == ("First\n", "")
    assert (project.tree(), project.git_state()) == before


def test_overlapping_turns_of_an_editor_are_undone_together_without_the_users_edits(project, rig):
    puppet.install(rig)
    editor = Editor(rig, "--workspace", rig.workspace)
    first, second = editor.open(), editor.open()
    eventually(lambda: not list(rig.state.glob("running/*.turn")))
    project.write({"README.md": "Typed before the first prompt\n"})
    before = project.tree(), project.git_state()

    waiting = "import time\nos.remove('src/app.py')\nwhile os.path.exists('src'): time.sleep(0.02)"
    slow = editor.begin_prompt(first, waiting)
    eventually(lambda: not (rig.workspace / "src/app.py").exists())
    editor.prompt(second, "os.system('git branch -qD side; rm -r src')")
    if not any(message.get("id") == slow for message in editor.seen):
        editor.response(slow)
    said = "".join(editor.chunks())
    assert "side was deleted" in said and re.search(r"acp-sandbox undo \S+\.\d\n", said)
    project.undo()
    assert (project.tree(), project.git_state()) == before


# The agent answers `session/set_mode` only once the file `go` exists, and says so with `asked`.
SLOW_TO_CONFIGURE = """
def handle(message, usual=handle):
    def later():
        open("asked", "w").close()
        while not os.path.exists("go"):
            cancelled.wait(0.02)
        usual(message)
    is_slow = message.get("method") == "session/set_mode"
    threading.Thread(target=later).start() if is_slow else usual(message)
"""


def test_an_editors_turn_has_the_agents_changes_and_none_of_the_users(project, rig):
    puppet.install(rig, session_mode="plan", env={"PUPPET_START": SLOW_TO_CONFIGURE})
    editor = Editor(rig, "--workspace", rig.workspace)
    first, second, third = editor.open(), editor.open(), editor.open()
    asked, go = rig.workspace / "asked", rig.workspace / "go"
    go.touch()
    editor.prompt(first, "os.remove('asked'); os.remove('go')")

    # One turn ends while another session's first prompt is on its way to the agent.
    ending = editor.begin_prompt(first, "while not os.path.exists('asked'): cancelled.wait(0.02)")
    beginning = editor.begin_prompt(second, "os.system('rm -r src')")
    editor.response(ending)
    go.touch()
    editor.response(beginning)
    project.undo()
    assert (rig.workspace / "src/draft.py").exists()

    # A prompt is cancelled on its way, so no turn is running, and what follows is the user's.
    asked.unlink()
    go.unlink()
    never_sent = editor.begin_prompt(third, "pass")
    eventually(asked.exists)
    editor.write({"method": "session/cancel", "params": {"sessionId": third}})
    go.touch()
    editor.response(never_sent)
    project.write({"README.md": "Mine\n"})
    before = project.tree()
    said = "".join(editor.prompt(third, "os.remove('src/app.py')"))
    assert "Changed 1 file: deleted src/app.py." in said
    project.undo(re.search(r"To undo it: acp-sandbox undo (\S+)", said)[1])
    assert project.tree() == before
    assert editor.prompt(third, "pass") == []
    said = "".join(editor.prompt(third, "os.system('echo K=1 > .env')"))
    assert "Undo does not cover: .env" in said and "To undo it" not in said


def test_a_direct_turn_on_a_copy_is_undone_too(project, monkeypatch):
    monkeypatch.setattr(opening, "copy_reason", lambda *_: "the test says so")
    project.sh("chmod 700 src")
    before = project.tree(), project.git_state()
    ran = project.cli("run", "--agent", "shell", "--image", IMAGE, f"{WORK}; echo K=1 > .env")
    assert "works on a copy" in ran.err and "To undo it" in ran.err, ran.err
    (project.root / ".env").unlink()
    after = project.tree(), project.git_state()
    copies = [content for content in project.stored() if not content.startswith(b"PACK")]
    assert sorted(copies) == [b"new\n", b"uncommitted\n"]
    project.undo()
    assert (project.tree(), project.git_state()) == before
    project.undo("--redo")
    assert (project.tree(), project.git_state()) == after
