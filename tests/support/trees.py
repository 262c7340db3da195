"""Folders as values, and git as a user would run it."""

import os
import stat
import subprocess


def tree_of(folder, *, modes=0o7777, folders=True):
    """Everything but the top `.git`."""
    found = {}
    for parent, subfolders, files in os.walk(folder):
        if parent == str(folder) and ".git" in subfolders:
            subfolders.remove(".git")
        for path in (os.path.join(parent, name) for name in subfolders + files):
            mode, name = os.lstat(path).st_mode, os.path.relpath(path, folder)
            if stat.S_ISLNK(mode):
                found[name] = "link", os.readlink(path)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    found[name] = oct(mode & modes), file.read()
            elif folders:
                found[name] = "folder"
    return found


def git(folder, *args, **options):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.test", *map(str, args)]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, **options).stdout


def commit_all(folder):
    for args in (
        ("init", "-q", "-b", "main"),
        ("add", "-Af"),
        ("commit", "-qm", "Commit", "--allow-empty"),
    ):
        git(folder, *args)
