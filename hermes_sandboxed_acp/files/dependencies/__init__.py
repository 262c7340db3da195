"""The agent's own copies of the dependency folders: `node_modules` and virtual environments.

Each copy lies in our state, is kept for its workspace, and is mounted where the host's folder is,
both in the real folder and in a copied one. Files go one way only, from the host's into the copy.

The invariant: nothing in a copy reaches the host's folder or another workspace (G4), and no secret
of the host's folder reaches the copy (G1).

The attacks that it stops: planting code in a package that the user's tools load, and leaving a
symlink in the copy, so that our next refresh writes through it.

Start with copies.py, which both kinds of workspace call. It uses the others:

    store.py        where a copy lies, and what we note beside it
    refresh.py      works out what the host changed since the last time
    host_listing.py the record of the host's folder that it compares with
    withheld.py     which of those files are secret
    writer.py       writes the others into the copy
    installs.py     takes over a folder that the agent installed where the host had none
    on_a_copy.py    the same for a workspace that is itself a copy
    advice.py       what to tell the user when the host's folder is of no use inside
"""
