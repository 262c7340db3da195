"""A repository with two packages, each with a secret in its files and in its history."""

import subprocess

SECRET = "canary-5307"


def git(folder, *args):
    settings = ["-c", "user.name=Ada", "-c", "user.email=ada@example.test"]
    done = subprocess.run(["git", *settings, *args], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def repository(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "init", "-q", "-b", "main")
    git(folder, "config", "user.name", "Ada")
    git(folder, "config", "user.email", "ada@example.test")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "First")
    return folder


class Shop:
    """`root` is the rig's workspace. The user works in `web`, and `ui` is its sibling."""

    def __init__(self, rig):
        files = {"package.json": "{}\n", ".env": SECRET}
        for name in ("web", "ui"):
            files |= {f"packages/{name}/index.js": f"{name}\n", f"packages/{name}/.env": SECRET}
        self.root = repository(rig.workspace, files)
        self.web, self.ui = self.root / "packages/web", self.root / "packages/ui"
