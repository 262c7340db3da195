"""What several groups of rows set up."""

import contextlib
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from support.rig import Rig

SRT = os.environ.get("ACP_SANDBOX_TEST_SRT", "srt")


@contextlib.contextmanager
def fresh_rig() -> Iterator[Rig]:
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder))
        try:
            with mock.patch.dict(os.environ, rig.env, clear=True):
                yield rig
        finally:
            rig.stop()


def under_srt(rig: Rig, *argv: str, allow: tuple[str, ...] = ()) -> str:
    settings = rig.folder / "srt.json"
    network = {"allowedDomains": allow, "deniedDomains": []}
    settings.write_text(
        json.dumps(
            {
                "network": network,
                "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []},
            }
        )
    )
    command = [SRT, "--settings", settings, "--", *argv]
    options = {"cwd": rig.workspace, "env": rig.env, "stdin": subprocess.DEVNULL}
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout
