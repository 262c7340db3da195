"""The transcript at the top of the README is what the commands print."""

import re
import shlex
import subprocess
from pathlib import Path

from support.model import ScriptedModel, script, shell, write
from support.rig import COMMAND

README = (Path(__file__).parents[2] / "README.md").read_text()


def without_what_varies(text):
    text = re.sub(r"\d{8}-\d{6}-[0-9a-f]{6}", "RUN", text)
    return re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d", "TIME", text).split()


def test_the_transcript_is_real(rig):
    rig.write({"price.py": "PRICE = 10\n", ".netrc": "DB_PASSWORD=hunter2hunter2\n"})
    plan = script(
        write(rig.workspace / "price.py", "PRICE = 12\n"),
        write(rig.workspace / ".netrc", "PRICE=12\n"),
        shell("curl -s https://evil.example"),
        say="The price is now 12.",
    )

    class Model(ScriptedModel):
        def _next(self, history, result_marker):
            return super()._next([plan, *history], result_marker)

    transcript = re.search(r"```console\n(.*?)```", README, re.DOTALL)[1]
    printed = ""
    with Model(rig.folder) as model:
        rig.configure(network=model.network)
        for line in re.findall(r"(?m)^\$ acp-sandbox (.*)", transcript):
            done = subprocess.run(
                [COMMAND, *shlex.split(line)],
                cwd=rig.workspace,
                env=rig.env | model.env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            printed += f"$ acp-sandbox {line}\n{done.stdout}"
    printed = printed.replace(str(rig.workspace), "/home/me/shop")
    assert without_what_varies(printed) == without_what_varies(transcript), printed
    assert "hunter2" not in str(model.results)
    assert (rig.workspace / "price.py").read_text() == "PRICE = 10\n"
