"""The user's own folder in the container, for modes `direct` and `readonly`.

The folder is bind-mounted at its own path. An empty file or folder, called a mask, is mounted over
each hidden path, and each protected path is mounted again read-only. Each `.git` is covered
by a private directory from `files/git/`, and each dependency folder by a copy from
`files/dependencies/`.

The invariant: no turn starts unless the mounts cover all that the latest scan asks for, and every
change that the agent makes appears in a report: this run's, or the next run's if this is killed.

The attacks that it stops: reading a secret (G1), editing a file that the host runs, renaming a
parent folder to get out from under a mount, and planting a new hook or a setuid program
unannounced (G4).

Start with steps.py, which has the order of the work, and workspace.py, which runs it from the event
loop. They call the others in this order:

    recovery.py         reports what a killed run left
    plan.py             turns a scan into mounts
    verification.py     checks that the engine mounted what was scanned
    lost_mounts.py      stops the agent when the host takes a mount away
    polling.py          lets the private git directories follow the host during a turn
    notices.py          tells the user what the scan found
    briefing.py         tells the agent what it cannot do
    tracker.py          turns two scans into the change report
    ledger.py           holds that report until a turn's end takes it
    checkpoint.py       keeps the tracker's baseline on disk, for recovery.py
"""
