import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.rig import COMMAND, IMAGE, Rig

ORDINARY = 1001


class User:
    """Someone with a project, who runs the real command under their own id."""

    def __init__(self, folder, uid):
        self.rig, self.uid = Rig(folder), uid

    def exec(self, script, *flags):
        return self.cli("exec", "--image", IMAGE, *flags, "--", "sh", "-c", script)

    def cli(self, *args):
        """Whatever the test has written is given to the user first."""
        rig, command = self.rig, [COMMAND, *args]
        if self.uid:
            others = ["find", rig.folder, "!", "-uid", str(self.uid)]
            give = ["-exec", "chown", "-h", f"{self.uid}:{self.uid}", "{}", "+"]
            subprocess.run([*others, *give], check=True)
            socket = rig.env["DOCKER_HOST"].removeprefix("unix://")
            # The user keeps the right to read, since the interpreter may be root's alone.
            command[:0] = [
                *("setpriv", f"--reuid={self.uid}", f"--regid={self.uid}"),
                f"--groups={os.stat(socket).st_gid}",
                *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
            ]
        return subprocess.run(
            command, cwd=rig.workspace, env=rig.env, capture_output=True, text=True, input=""
        )


@pytest.fixture
def user(request):
    """An ordinary user, or root for a test that is parametrized with 0."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield User(Path(folder).resolve(), getattr(request, "param", ORDINARY))
