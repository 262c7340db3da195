"""A branch with two commits: what every agent must be able to make, from every front."""

from support.trees import commit_all, git


def start_repository(rig):
    """The identity is in the user's global config alone, as on most machines."""
    (rig.home / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.test\n")
    commit_all(rig.workspace)


def two_commits(first):
    """A command that commits the file `first` on a new branch, and then all the others."""
    return (
        f"git switch -qc work && git add {first} && git commit -qm One"
        " && git add -A && git commit -qm Two"
    )


def assert_two_commits(rig):
    def says(*args):
        return git(rig.workspace, *args).decode().splitlines()

    assert says("branch", "--show-current") == ["work"]
    assert says("log", "--format=%s by %an", "main..work") == ["Two by Ada", "One by Ada"]
    assert says("status", "--porcelain") == []
    assert says("fsck", "--strict", "--no-dangling") == []
