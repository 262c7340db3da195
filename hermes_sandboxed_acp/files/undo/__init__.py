"""Takes a direct turn back: what is kept before the agent writes, and how it returns.

The package keeps two invariants:

- What a turn overwrote or deleted can be brought back, or the user was told beforehand that it
  cannot. Taking a turn back loses nothing either, so it can be redone (G6).
- No hidden file and no credential of the run is stored (G1, G3).

It stops a prompt injection, or a plain mistake, that runs `rm -rf src` or deletes a branch.

Start with recorder.py, which a workspace calls, and then restore.py, which `undo` calls.
"""
