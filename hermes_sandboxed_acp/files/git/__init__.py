"""What the host knows and does about the git repositories in a workspace.

A repository is a program as much as it is data: its config and hooks name commands that git runs.
Its config can hold tokens too. So the package keeps two invariants:

- The container never gets the real git directory, only a private one with an allowlisted config,
  no hooks, and a history without the hidden files (G1, G3).
- The host's git never acts on a repository whose config the agent could have written (G4).

They stop an agent that sets `core.fsmonitor` and waits for us to run `git status`, and one that
writes a `.git` file which points at another of the user's repositories to have it shared.

Start at `private.py`, which takes a run's private directories from start to end. `history.py` and
`settings.py` decide what goes in, `intake.py` checks what comes out, and `host_update.py` alone
writes the real directory. `repositories.py` finds repositories without running git, and
`launcher.py` is the only place where git is started.
"""
