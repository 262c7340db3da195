"""Pure decisions about files: which are secret, and which the host may run. Nothing here does I/O.

The invariant: a decision about a name holds for every spelling that a file system may take for
that name. All rules compare the output of `names.fold`.

The attacks that it stops: reading a credential that lies in the project (G1), and planting a file
that an editor, a shell, git or CI then runs on the host, such as `.vscode/tasks.json` (G4).

Read in this order:

    names.py            whether two names are one file
    paths.py            the names that are hidden or read-only, and the user's patterns
    secret_content.py   whether a file with an ambiguous name holds a secret
    committed.py        the committed fixtures and environment files that are shown all the same
    host_executable.py  the changes that are flagged
    git_config.py       the part of git's config that the agent may see
    reply_paths.py      the paths in a reply that Hermes' gateway would send to a chat

files/scan/ applies these rules to a real folder, and files/changes/classify.py to a change.
"""
