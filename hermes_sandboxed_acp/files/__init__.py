"""The workspace: how the user's folder gets into the container, and how changes get back out.

The invariant: the agent sees no hidden file (G1), and no change that the host may run reaches the
user's folder without a flag (G4). Everything in the folder is hostile, because an agent may have
prepared it in an earlier run or may be changing it now. So the host follows no symlink in it, and
runs nothing that it names.

The attacks that it stops are those of a prompt injection with a shell: read `.env`, plant a git
hook or an editor task, or swap a folder for a symlink while the host is working in it.

Start with workspace.py, the interface that the sandbox uses. opening.py chooses one of its three
implementations:

    mount/      the real folder, with mounts over what is hidden and read-only
    copy/       a copy, for review mode and for an engine that cannot mount the folder
    empty.py    no project at all

They share the rest:

    folders.py      which folders the agent is shown; location.py, which ones may be
    scan/           what in the folder is hidden and read-only
    changes/        judging, merging, storing and applying changes
    dependencies/   the agent's own copies of node_modules and virtual environments
    git/            the agent's private repositories, and the one launcher of the host's git
    undo/           recording a direct turn, and taking it back
    walk.py         listing a tree, and nofollow.py opening a file, without following a symlink
    folder_watch.py which folders may have changed; path_table.py, a small map of many paths
    substitutes.py  hidden files that show another file's content
    stray_masks.py  files into which the agent has copied a mask
    refusals.py     the refusals of ACP file requests that need no scan
    private_store.py  what is kept for a workspace; private_tidying.py, its cap
    staging.py      a folder of our own for what we mount
    listing.py      file names in a message

settings_check.py refuses a setting that cannot take effect in this folder.
"""
