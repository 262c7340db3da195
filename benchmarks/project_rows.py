"""What a project's file and remembered hosts add to a start."""

from collections.abc import Iterator

from common import fresh_rig
from harness import Row, at_most, medians
from support.rig import IMAGE


def rows() -> Iterator[Row]:
    with fresh_rig() as rig:
        (plain := rig.folder / "plain").mkdir()
        rig.write({".acp-sandbox.yaml": "acp_sandbox: {network: {allow: [docs.example]}}\n"})
        rig.cli("trust", "--yes").check_returncode()
        rig.cli("allow", "api.example").check_returncode()

        def start(folder):
            rig.cli("exec", "--image", IMAGE, "--", "true", cwd=folder).check_returncode()

        both = medians(lambda: start(rig.workspace), lambda: start(plain), rounds=15)
        yield at_most("`exec -- true` with a project file, against one without", *both, 1.15)
