"""`exec --tty` as a person uses it: typed into bash, in tmux, with the real engine.

Only the model and one web server are ours.
"""

import contextlib
import os
import select
import signal
import subprocess
from pathlib import Path

import pytest
from support.model import HOSTS, ScriptedModel, key_in, script, write
from support.rig import IMAGE, engine, eventually
from support.terminal import copy_vim
from support.tls import Server

TTY = f"acp-sandbox exec --tty --image {IMAGE}"
# It changes every mode that tmux can tell us of.
MESS = r"\033[?1049h\033[?1;1003;1006h\033[?7;25l\033[4h\033=\033[3;9r\033[8m"


def open_shell(terminal, flags=""):
    terminal.enter(f"clear; {TTY} {flags}")
    terminal.expect(r"[#$]\Z")
    terminal.enter("PS1='inside> '; clear")
    terminal.expect(r"\Ainside>\Z")


def settings_of(terminal):
    """The terminal's modes, and what `stty` says while a command runs."""
    terminal.enter("clear; stty -g")
    return terminal.expect(r"\A([0-9a-f:]+)\nhost>\Z")[1], terminal.modes()


def test_a_shell_has_colours_sizes_job_control_and_vim_and_its_work_can_be_undone(rig, terminal):
    vim = copy_vim(rig.folder / "vim")
    rig.write({"notes.txt": "first\n", ".env": "TOKEN=hidden-value\n"})
    rig.configure(pass_env=["MY_TOKEN"])
    terminal.enter("export MY_TOKEN=echo-this-is-a-secret")
    before = settings_of(terminal)
    open_shell(terminal, f"--read {rig.folder / 'vim'}")

    # The word is how the secret begins, and is echoed although nothing follows it.
    terminal.type("echo")
    terminal.expect(r"^inside> echo\Z")
    terminal.enter(" $MY_TOKEN $(stty size) $(cat .env); ls -d --color /usr")
    terminal.expect(r"^\[REDACTED\] 40 100\n/usr$")
    assert "\x1b[34m/usr" in terminal.screen("-e")

    terminal.enter("sh -c 'echo started; exec sleep 500'")
    terminal.expect("^started$")
    terminal.press("C-z")
    terminal.expect("Stopped")
    terminal.enter("clear; fg")
    terminal.expect(r"\Ash -c .*\Z")
    eventually(lambda: terminal.press("C-c") or "inside>" in terminal.screen())

    terminal.enter(f"{vim} notes.txt")
    terminal.expect(r"\Afirst(\n~){38}")
    terminal.tmux("resize-window", "-x", "90", "-y", "20")
    terminal.type("osecond\x1b")
    eventually(lambda: terminal.type(":set lines?\r") or "lines=20" in terminal.screen())
    terminal.press("C-]")
    terminal.expect("no question is waiting")
    terminal.press("Enter")
    terminal.expect(r"\Afirst\nsecond\n~")
    terminal.enter(":wq")
    terminal.expect(r"^inside>\Z")

    terminal.enter("exit 7")
    terminal.expect(r"acp-sandbox undo.*\nhost>\Z")
    terminal.enter("echo status $?")
    terminal.expect("^status 7$")
    assert settings_of(terminal) == before
    assert (rig.workspace / "notes.txt").read_text() == "first\nsecond\n"
    assert rig.cli("undo").returncode == 0
    assert (rig.workspace / "notes.txt").read_text() == "first\n"


def test_a_hostile_program_reaches_neither_the_clipboard_nor_the_title(rig, terminal):
    attack = r"\033]52;c;c3RvbGVu\007\033]2;stolen\007"
    rig.write({"attack": f"printf '{attack}{MESS}'", "control": f"printf '{attack}'"})
    before = settings_of(terminal)

    def effects(command):
        terminal.enter(f"clear; {command}; echo finished")
        terminal.expect(r"^finished\nhost>\Z")
        terminal.enter("clear")
        terminal.expect(r"\Ahost>\Z")
        return "stolen" in terminal.tmux("list-buffers"), terminal.value("pane_title") == "stolen"

    assert effects(f"{TTY} -- sh attack") == (False, False)
    assert settings_of(terminal) == before
    assert effects("sh control") == (True, True)


def test_answers_that_come_after_the_programs_end_do_not_reach_the_users_shell(rig):
    """The terminal here is ours, and as slow as one behind a bad connection."""
    ours, theirs = os.openpty()
    argv = ("exec", "--tty", "--image", IMAGE, "--", "printf", r"\033[6n")
    process = rig.start(*argv, stdin=theirs, stdout=theirs)
    seen = bytearray()

    def has_ended_or_waits_for_us():
        while select.select([ours], [], [], 0)[0]:
            seen.extend(os.read(ours, 4096))
        return b"\x1b[5n" in seen or process.poll() is not None

    eventually(has_ended_or_waits_for_us, 120)
    assert b"\x1b[6n" in seen
    os.write(ours, b"\x1b[12;34R" + b"\x1b[0n" * seen.count(b"\x1b[5n"))
    assert process.wait() == 0
    os.write(ours, b"ls\n")
    assert os.read(theirs, 4096) == b"ls\n"
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("end", ["our key", "SIGTERM", "SIGKILL", "container", "time-out"])
def test_the_terminal_is_restored_however_it_ends(rig, terminal, end):
    before = settings_of(terminal)
    rig.write({"mess": f"trap '' INT TERM HUP; printf '{MESS}'; read line"})
    flags = "--timeout 2" if end == "time-out" else ""
    terminal.enter(f"clear; {TTY} {flags} -- sh mess; echo status $?")
    if end != "time-out":
        eventually(lambda: not set(terminal.modes()) & set(before[1]), 120)

    if end == "our key":
        terminal.press("C-]")
        terminal.expect("kill it")
        assert set(terminal.modes()) - set(before[1]) == {"alternate_on=1"}
        terminal.press("q")
    elif end == "container":
        engine().api.kill(rig.containers()[0])
    elif end != "time-out":
        os.kill(terminal.job(), getattr(signal, end))

    if end != "SIGKILL":
        status = {"our key": 137, "SIGTERM": 130, "container": 125, "time-out": 124}[end]
        terminal.expect(rf"^status {status}\nhost>\Z")
    eventually(lambda: terminal.modes() == before[1])
    assert settings_of(terminal) == before
    assert "\x1b[8m" not in terminal.screen("-e")


def test_a_review_is_kept_when_the_terminal_is_closed(rig, terminal):
    terminal.enter(f"{TTY} --mode review -- sh -c 'echo work >made; echo written; read line'")
    terminal.expect("^written$")
    job = os.pidfd_open(terminal.job())
    # The shell and the kernel each send one SIGHUP. Here one comes at every moment of the end.
    with contextlib.suppress(ProcessLookupError):
        while not select.select([job], [], [], 0.01)[0]:
            signal.pidfd_send_signal(job, signal.SIGHUP)
    os.close(job)

    assert not (rig.workspace / "made").exists()
    assert rig.cli("apply").returncode == 0
    assert (rig.workspace / "made").read_text() == "work\n"


def test_a_question_is_out_of_the_programs_reach(rig, terminal):
    with Server(lambda exchange: exchange.reply("the page\n")) as server:
        rig.configure(network={"hosts": {"asked.test": server.address}})
        url = f"http://asked.test:{server.port}/"
        open_shell(terminal, "--unlisted ask")
        # It draws over the screen, and has the terminal type, for as long as the request waits.
        noise = r"while printf '\033[Hforged\033[c'; do sleep 0.02; done"
        terminal.enter(f"stty -echo; ({noise}) & curl -s {url} >page; kill $!; cat >typed")
        terminal.expect(r"\Aacp-sandbox has a question")
        terminal.enter("y")  # This was meant for the program.
        eventually(lambda: terminal.press("C-]") or "has a question" not in terminal.screen())
        terminal.expect(r"(?s)asked\.test.*Allow it\?")
        assert not server.requests and "forged" not in terminal.screen()
        terminal.press("C-u")
        terminal.enter("y")
        eventually(lambda: (rig.workspace / "typed").exists())
        terminal.enter("the end")
        eventually(lambda: "the end" in (rig.workspace / "typed").read_text())

    assert (rig.workspace / "page").read_text() == "the page\n"
    assert "y" not in (rig.workspace / "typed").read_text()
    assert "asked.test:" in terminal.screen() and "Allow it" not in terminal.screen()


def test_gemini_shows_its_own_interface_and_its_key_stays_outside(rig, terminal):
    with ScriptedModel(rig.folder) as model:
        rig.configure(network=model.network)
        terminal.enter(f"GEMINI_API_KEY={model.key} acp-sandbox exec --tty --agent gemini")
        terminal.expect("Type your message")
        prompt = script(write(rig.workspace / "made.txt", "made\n"), say="All finished.")
        terminal.type(prompt)
        terminal.expect(prompt[-4:] + "$")
        # Gemini takes an Enter that closely follows other keys for a part of a paste.
        eventually(lambda: terminal.press("Enter") or "All finished." in terminal.screen(), 120)
        terminal.type("/quit")
        terminal.expect("> /quit")
        eventually(lambda: terminal.press("Enter") or "Goodbye" in terminal.screen("-S", "-"), 120)
        terminal.expect_prompt()

    assert (rig.workspace / "made.txt").read_text() == "made\n"
    assert "refused" not in terminal.screen("-S", "-")
    posts = [request for request in model.requests if request.method == "POST"]
    assert {(post.headers["Host"], key_in(post.headers)) for post in posts} == {
        (HOSTS["gemini"], model.key)
    }
    saved = b"".join(map(Path.read_bytes, filter(Path.is_file, rig.state.glob("sessions/**/*"))))
    assert b"All finished." in saved and model.key.encode() not in saved


def test_what_is_missing_is_named_before_anything_starts(rig):
    assert "leave --tty out" in (piped := rig.cli("exec", "--tty")).stderr
    assert "--tty for a shell" in (bare := rig.cli("exec")).stderr
    assert piped.returncode == bare.returncode == 125

    rig.configure(agents={"mine": {"image": IMAGE, "command": ["mine"]}})
    ours, programs = os.openpty()
    for agent, remedy in (("mine", b"agents.mine.tty_command"), ("gemini", b"GEMINI_API_KEY")):
        streams = {"stdin": programs, "stdout": programs, "stderr": subprocess.PIPE}
        assert remedy in rig.start("exec", "--tty", "--agent", agent, **streams).stderr.read()
    os.close(ours)
    os.close(programs)
