"""How a change that an agent made on a copy is judged, stored and written to the user's folder.

A change is an `Edit`: what a path held before, and what it holds after. The edits of one
conversation and its git work are a `Review`, which waits on disk until it is applied or discarded.
A patch from another machine is turned into a review too, so everything passes the same checks.

The package keeps two invariants:

- Nothing is written outside the workspace, through a symlink, into `.git` or over a hidden file,
  and what the host may run by itself is flagged first (G4).
- No deletion or overwrite takes the user's last copy of a file while a part of the agent's work
  is missing, and an `apply` that is killed leaves every file whole (G6).

They stop an agent that plants a git hook or plants a link to `~/.ssh` and then writes through it.
They also stop an accident: a rename whose new name is refused would otherwise be a deletion.

Read `edits.py` for the types, then `apply.py`, which is the only way into the user's folder.
`last_copy.py` decides what is held back, and `classify.py` what is flagged. `apply_git.py` and
`branch.py` bring commits, and only through files/git/host_update.py.
"""
