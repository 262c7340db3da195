"""One sandbox: a container, the workspace in it, and its only way out.

Every front starts its processes through `Sandbox`, which puts the parts of the fence together in
the one safe order. It has the engine create a container, starts the supervisor, checks the mounts
or copies the files in, and only then lets anything else run.

The invariant is that nothing untrusted runs in a container until all of that has succeeded, and
that a container which fails any step is removed. This stops an agent from using a half-built
fence: a mount that was swapped during the start, or a network interface that an engine added.

Start with `states.py`, which lists the states and the moves between them. `lifecycle.py` makes
those moves. `spec.py` says what container is asked for, `environment.py` which variables and
files the agent starts with, and `start_errors.py` what the user is told when a start fails.
`retry.py` says when it is tried again. `shown_folders.py` opens the workspace, as a mount or a
copy, and `read_folders.py` adds the read-only folders beside it. `caches.py` mounts the caches, and
`room.py` HOME and /tmp.
"""
