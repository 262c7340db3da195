"""For random edits, `apply` and the patch both give the tree that making them directly gives."""

import random
import shlex
import shutil
import subprocess

import pytest
from support.trees import commit_all, git, tree_of

NAMES = ("a", "b", "c d", "é", "-x", 'q"\\', "new\nline", "raw\udcff")
CONTENTS = (
    "",
    "one\\n",
    "no end",
    "crlf\\r\\n",
    "\\000\\377binary",
    "long enough to be seen as renamed\\n" * 9,
)


def random_script(rng, steps):
    """A step that fails, such as a write into a file, fails alike on both sides."""

    def path():
        return shlex.quote(
            "./" + "/".join(rng.choices(NAMES[: rng.choice((2, 3, 8))], k=rng.choice((1, 1, 2, 3))))
        )

    def step():
        here, there, content = path(), path(), shlex.quote(rng.choice(CONTENTS))
        room = f'mkdir -p "$(dirname {here})"'
        return rng.choice(
            (
                f"{room}; printf {content} > {here}",
                f"{room}; printf {content} >> {here}",
                f"rm -rf {here}; {room}; printf {content} > {here}",
                f"rm -rf {here}; mkdir -p {here}",
                f"rm -rf {here}",
                f"{room}; mv -T {there} {here}",
                f"rm -rf {here}; ln -s {shlex.quote(rng.choice(NAMES))} {here}",
                f"test -f {here} && chmod {rng.choice(('755', '644', '600', '700'))} {here}",
            )
        )

    return "umask 022\n" + "".join(f"({step()}) 2>/dev/null || true\n" for _ in range(steps))


@pytest.mark.parametrize("seed", range(2))
def test_random_edits(rig, talk, seed):
    rng, direct = random.Random(seed), rig.folder / "direct"
    subprocess.run(["sh", "-c", random_script(rng, 60)], cwd=rig.workspace, check=True)
    shutil.copytree(rig.workspace, direct, symlinks=True)
    agent = talk()
    for round_ in range(2):
        by_git, by_us = (
            shutil.copytree(direct, rig.folder / f"{n}{round_}", symlinks=True)
            for n in ("git", "us")
        )
        before = tree_of(rig.workspace)
        for _ in range(2):
            agent.turn(script := random_script(rng, 25))
            subprocess.run(["sh", "-c", script], cwd=direct, check=True)
        assert tree_of(rig.workspace) == before != tree_of(direct)

        patch = rig.cli("diff", text=False).stdout
        applied = rig.cli("apply")
        assert applied.returncode == 0, applied.stderr
        assert tree_of(rig.workspace) == tree_of(direct)

        as_patches_see = {"modes": 0o100, "folders": False}
        for folder in (by_git, by_us):  # a patch cannot speak of empty folders
            subprocess.run(
                ["find", folder, "-mindepth", "1", "-type", "d", "-empty", "-delete"], check=True
            )
        applied = rig.cli("apply", "--patch", "-", cwd=by_us, input=patch, text=False)
        assert applied.returncode == 0, applied.stderr
        assert tree_of(by_us, **as_patches_see) == tree_of(direct, **as_patches_see)
        commit_all(by_git)  # in a work tree, git stumbles over a symlink loop that becomes a folder
        git(by_git, "apply", "--cached", "--whitespace=nowarn", input=patch)
        git(by_git, "checkout-index", "--all", f"--prefix={by_git}-out/")
        assert tree_of(f"{by_git}-out", **as_patches_see) == tree_of(direct, **as_patches_see)
