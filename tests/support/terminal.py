"""A real terminal, tmux, with the user's own bash in it."""

import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from .rig import COMMAND

PROMPT = "host>"
# The clipboard is on, so that a sequence which gets through has its effect.
_SETTINGS = "set -g set-clipboard on\nset -g status off\nset -g escape-time 0\n"
_MODES = (
    *("alternate_on", "cursor_flag", "insert_flag", "keypad_flag", "keypad_cursor_flag"),
    *("mouse_any_flag", "mouse_sgr_flag", "wrap_flag", "scroll_region_upper"),
)


class Terminal:
    def __init__(self, rig, columns=100, rows=40):
        self._rig, self._size = rig, ("-x", str(columns), "-y", str(rows))

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="tmux-"))  # A socket's path must be short.
        (self._folder / "settings").write_text(_SETTINGS)
        path = f"{Path(COMMAND).parent}:{self._rig.env['PATH']}"
        shell = ("env", f"PS1={PROMPT} ", f"PATH={path}", "bash", "--norc")
        self.tmux("new-session", "-d", *self._size, "-c", str(self._rig.workspace), *shell)
        self.expect(PROMPT)
        return self

    def __exit__(self, *_):
        self.tmux("kill-server")
        shutil.rmtree(self._folder)

    def tmux(self, *args):
        command = ["tmux", "-u", "-S", self._folder / "socket", "-f", self._folder / "settings"]
        env = self._rig.env | {"LANG": "C.UTF-8"}
        return subprocess.check_output([*command, *args], env=env, text=True)

    def press(self, *keys):
        """Keys by tmux's names, such as `C-c`."""
        self.tmux("send-keys", *keys)

    def type(self, text):
        self.tmux("send-keys", "-l", "--", text)

    def enter(self, line):
        self.type(line)
        self.press("Enter")

    def screen(self, *options):
        return self.tmux("capture-pane", "-p", "-J", *options)

    def value(self, name):
        return self.tmux("display-message", "-p", f"#{{{name}}}").strip()

    def modes(self):
        formats = " ".join(f"{name}=#{{{name}}}" for name in _MODES)
        return self.tmux("display-message", "-p", formats).split()

    def expect(self, pattern, seconds=120):
        """Wait until the screen matches. `^` and `$` are those of a line, less its last blanks."""
        deadline = time.monotonic() + seconds
        while True:
            screen = re.sub(r"(?m) +$", "", self.screen()).rstrip()
            if found := re.search(pattern, screen, re.MULTILINE):
                return found
            assert time.monotonic() < deadline, f"{pattern!r} is not on the screen:\n{screen}"
            time.sleep(0.05)

    def expect_prompt(self):
        """The user's shell is back, and nothing has been typed into it."""
        self.expect(rf"^{PROMPT}\Z")

    def job(self):
        """The process that the user's shell is running."""
        shell = self.value("pane_pid")
        return int(Path(f"/proc/{shell}/task/{shell}/children").read_text())


def copy_vim(folder, program="vim.tiny"):
    """The host's vim with its libraries, so that it runs in any image. Returns its command."""
    program = shutil.which(program)
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True))
    folder.mkdir()
    for path in (program, *libraries):
        shutil.copy(path, folder)
    loader = next(folder.glob("ld-*"))
    return f"{loader} --library-path {folder} {folder / Path(program).name} -N -u NONE -n"
