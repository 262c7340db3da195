"""`allow --packages`: lets a workspace read the package indexes that the user's own tools use.

Invariant: only the user's own settings and the index's own answers decide what is granted. No
program or setting of the workspace has a say, and no token is stored or enters the container.

It stops an agent that plants an `.npmrc` or a `.venv/bin/pip` to be given a host of its choice
or a run on the host (G2, G4), and one that publishes the workspace to an allowed index (G2, G3).

Start with `granting.py`. It asks a tool through `host_tools.py` and the tool's own file, and then
the index through `file_hosts.py`. The result is a `PackageGrant`, which `layer.py` turns into
ordinary config at each start. The broker's half is `network/index_grants.py`.
"""
