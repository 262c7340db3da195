"""A hidden file that the user saves during a turn stays secret, on whichever engine is tested."""

import pytest
from support.rig import IMAGE

SECRET = "canary-8412"


@pytest.mark.parametrize("keeps_a_backup", [False, True])
def test_a_hidden_file_that_is_saved_by_rename_does_not_get_out(target, rig, keeps_a_backup):
    rig.write({".env": "A=old"})
    script = "cat .env; echo ready; read go; cat .env; echo unharmed"
    owner = rig.start("exec", "--strict", "--image", IMAGE, "--", "sh", "-c", script, text=True)
    assert owner.stdout.readline() == "ready\n"

    if keeps_a_backup:
        (rig.workspace / ".env").rename(rig.folder / "backup")
    (rig.folder / "draft").write_text(SECRET)
    (rig.folder / "draft").replace(rig.workspace / ".env")
    stdout, stderr = owner.communicate("go\n", timeout=90)

    assert SECRET not in stdout + stderr
    # A copy of the workspace has no mount to lose, and gVisor may keep one that Linux would drop.
    if owner.returncode == 0:
        assert stdout == "unharmed\n"
    else:
        assert "lost its mount on .env" in stderr
