"""A program: `kill_every_step.py FOLDER ARGS` tests `acp-sandbox apply ARGS`.

For each N, that is killed before its Nth change to any file, and is then run again.
"""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

from support.trees import tree_of

from hermes_sandboxed_acp.cli import apply
from hermes_sandboxed_acp.cli.options import ConfigSource

CHANGES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.symlink", "os.chmod", "os.chown"}


def attempt(step):
    """Whether it was killed."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL), status
        return status != 0
    steps = itertools.count()

    def count(event, args):
        changes = event in CHANGES or (event == "open" and args[2] & os.O_CREAT)
        if changes and not in_scratch[0] and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    in_scratch = [False]

    def watch_scratch(event, args):  # Git's scratch repository is no one's work.
        if event == "tempfile.mkdtemp":
            in_scratch[0] = True
        elif event == "os.rmdir" and "acp-sandbox-patch-" in str(args[0]):
            in_scratch[0] = False

    sys.addaudithook(count)
    sys.addaudithook(watch_scratch)
    try:
        apply.command.main(sys.argv[2:], standalone_mode=False)
    except BaseException as error:
        print(error, flush=True)
        os._exit(1)
    os._exit(0)


def main():
    folder = Path(sys.argv[1])
    workspace, state = folder / "project", folder / "state"
    saved = {
        path: shutil.copytree(path, f"{path}-saved", symlinks=True) for path in (workspace, state)
    }
    before = tree_of(workspace)
    config = ConfigSource(None, False)
    apply.known_credentials(config.load(), config)  # This reads the profiles once for all children.
    attempt(None)
    after, partial = tree_of(workspace), 0
    for step in itertools.count():
        for path, copy in saved.items():
            shutil.rmtree(path)
            shutil.copytree(copy, path, symlinks=True)
        if not attempt(step):
            break
        found = {
            path: entry
            for path, entry in tree_of(workspace).items()
            if ".acp-sandbox-draft-" not in path
        }
        assert all(entry in (before.get(path), after.get(path)) for path, entry in found.items()), (
            step
        )
        assert all(
            path in found
            for path in before
            if path in after and "folder" not in (before[path], after[path])
        )
        partial += found not in (before, after)
        if found != after or list(state.glob("reviews/*/*/review.json")):
            attempt(None)
        assert tree_of(workspace) == after, step
    print(step, partial)


if __name__ == "__main__":
    main()
