"""A workspace that is copied into the container, and whose changes are copied back.

Review mode always works on a copy. Direct mode does where mounts cannot be had or cannot hold: on a
remote engine, in Kubernetes, and on a share that ignores case or sits behind a VM.

The package keeps three invariants:

- The copy has no hidden file, and is otherwise whole or says what it lacks (G1).
- All that comes back is untrusted and bounded, and is stored before it is applied (G5).
- When anything new fails to come back, the review records that, so that no deletion or overwrite
  takes the user's last copy of a file (G6).

They stop a container that lies about its files or floods the host with them. They also stop a
limit, a signal or a full disk from turning the agent's rename into the user's loss.

    the user's folder --sending.py, snapshot.py--> the container's copy
          ^                                                |
    ../changes/apply.py <--pending.py-- the review <--receiving.py, collector.py

Start at `workspace.py`, which does these steps in order. `git_copy.py` and `mirror.py` carry git
both ways, `keeping.py` lets a start send only what changed, and `transfer.py` is the wire format.
"""
