"""Reaches a daemon over SSH as the `docker` command does, with the user's `ssh` and its config."""

import socket
import subprocess
import threading


def dial(destination: str) -> socket.socket:
    """One connection to the remote daemon. The `ssh` behind it ends when it is closed."""
    ours, theirs = socket.socketpair()
    with theirs:
        command = [
            "ssh",
            "-T",
            "-o",
            "BatchMode=yes",
            "--",
            destination,
            "docker system dial-stdio",
        ]
        # It gets a session of its own, so that Ctrl-C reaches only us and we can end in order.
        process = subprocess.Popen(
            command, stdin=theirs.fileno(), stdout=theirs.fileno(), start_new_session=True
        )
    # This thread only reaps the process.
    threading.Thread(target=process.wait, daemon=True).start()
    return ours
