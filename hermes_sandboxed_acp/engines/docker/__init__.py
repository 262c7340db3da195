"""Docker and Podman, which speak the same HTTP API.

`engine.py` takes a container from creation to removal. Read `request.py` next: it holds the whole
of the hardening, and the check that the daemon kept it. `sharing.py` upholds this package's own
invariant, that a path is mounted only if it names the user's folder for the daemon too. Otherwise
an agent on a remote daemon would be handed whatever lies at that path on the other machine.

The rest is plumbing. `discovery.py` finds the daemon, `connection.py` connects to it, and
`calls.py` makes the requests, for a command in the process of `helper.py`. `attach.py` and `ssh.py`
carry the container's stdio, and `errors.py` turns failures into causes and remedies.
"""
