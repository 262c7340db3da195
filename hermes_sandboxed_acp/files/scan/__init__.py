"""Looks at the user's folder, and finds what must be hidden from the agent or read-only to it.

policy/files/ judges a name. This package applies those rules to what is really on disk, and gives
a `Tree`. Every mode starts from that tree: a mounted workspace turns it into mounts, a copied one
leaves the hidden paths out, and `acp-sandbox policy` prints it.

The invariant: a rule covers a file under every name that the file has in the workspace, and what
cannot be examined is hidden. The scan follows no symlink, since an agent may be running in the
folder, or may have prepared it in an earlier run.

The attacks that it stops are those on names: reading `.env` through a hard link, deleting the
symlink that made a file count as secret, burying a secret too deep to be found, or editing the
script that a git hook links to.

Start with scanner.py, which calls the others:

    tree.py             the result of a scan
    lister.py           the listing, which a later scan repeats only where it may have changed
    secrets.py          which paths are hidden (G1)
    committed_files.py  which of those are shown after all, being committed fixtures
    protection.py       which paths are read-only because the host runs them (G4)
    symlinks.py         where a symlink leads
    hard_links.py       the other names of a file
    hidden_targets.py   the files that stay hidden after their symlink is gone
"""
