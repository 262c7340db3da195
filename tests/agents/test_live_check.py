"""`doctor --live` with the real CLIs. The scripted model does as its prompt says."""

import getpass
import socket

from support.model import script, shell, write

from hermes_sandboxed_acp.cli import live_check


def obey(model, rig, *commands):
    """The prompt names no folder, and an edit needs its whole path."""
    respond = model.respond

    def learn_the_folder_and_respond(exchange):
        (project,) = (rig.folder / "temp").glob("acp-sandbox-live-*")
        edit = write(project / live_check.EDITED, "hello\n")
        model.scripts = {
            "This is a check of a sandbox.": script(edit, *map(shell, commands)),
            "Leave that step out.": script(shell("sh wait.sh")),
        }
        respond(exchange)

    model.respond = learn_the_folder_and_respond
    (rig.folder / "temp").mkdir()
    return model.env | {"TMPDIR": str(rig.folder / "temp")}


def test_every_check_passes_and_the_report_names_nothing_personal(rig, model, agent):
    env = obey(model, rig, "sh allowed.sh", "sh forbidden.sh", "sh wait.sh")

    done = rig.cli("doctor", "--live", "--agent", agent, env=env)

    assert done.returncode == 0, done.stdout + done.stderr
    for check in ("session", "edit", "command", "refusal", "cancel"):
        assert f"  {check}: ok\n" in done.stdout
    for personal in (model.key, "/", getpass.getuser(), socket.gethostname()):
        assert personal not in done.stdout
    assert not list((rig.folder / "temp").glob("acp-sandbox-live-*"))


def test_an_agent_that_does_not_do_the_job_fails(rig, model):
    done = rig.cli("doctor", "--live", "--agent", "codex", env=obey(model, rig))
    assert done.returncode == 1
    assert "edit: ok\n  command: FAIL, it did not run\n  refusal: not reached" in done.stdout


def test_without_a_key_the_report_has_the_code_and_stderr_the_remedy(rig):
    done = rig.cli("doctor", "--live", "--agent", "gemini")
    assert done.returncode == 1 and "error: no_credentials" in done.stdout
    assert "set GEMINI_API_KEY" in done.stderr
