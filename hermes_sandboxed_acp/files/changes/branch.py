"""Puts a review onto a new branch, for `apply --branch`.

The branch gets the agent's commits, and then one for what it left uncommitted. The user's files,
index and other refs are not touched. What the branch does not hold stays pending.
"""

import contextlib
import os
import time
from collections.abc import Mapping
from dataclasses import replace

from ...errors import UsageError
from ...policy.files.paths import within
from ...policy.secrets.redaction import Redactor
from ...records import RefChange
from ..git.host_update import update_host
from ..git.launcher import IsolatedGit, users_identity
from ..git.ref_files import name_fault
from ..git.repositories import Repository
from ..git.update import HEAD, STASH, SYMBOLIC, GitUpdate
from ..listing import listing
from .apply import Applied, keep_the_rest, refuse_credentials, refuse_host_executables
from .branch_tree import TreeBuilder
from .checkouts import adopt_settings, checkout_around
from .commits import PendingCommits, pending_commits
from .edits import HOLDS_CREDENTIAL, Chunks, Edit, has_content, reader
from .git_ignore import ignored_among
from .git_work import GitWork
from .refusal import Refusal
from .review_store import Review
from .rules import ChangeRules
from .selection import Wanted, select

_BRANCHES = "refs/heads/"
_MOST_NAMED = 10
_STAGING_KEYS = ("autocrlf", "eol", "filemode")
_NOBODY = {"name": "acp-sandbox", "email": "acp-sandbox@example.invalid"}


def apply_to_branch(
    rules: ChangeRules,
    review: Review,
    redactor: Redactor,
    name: str,
    *,
    allow_executable: bool,
    wanted: Wanted,
    unstored: Chunks | None = None,
) -> Applied:
    """The arguments are those of `apply_review`, and so are the checks."""
    chunks = unstored or review.chunks
    repository, prefix = _check_request(review, name, wanted)
    edits, held = select(review, wanted, reader(chunks))
    rules.scan()
    _check_paths(rules, review, edits)
    refuse_credentials(edits, chunks, redactor)
    if not allow_executable:
        refuse_host_executables(rules, edits, chunks, review)

    with pending_commits(review, "", repository) as commits:
        if commits.add_credential(redactor):
            raise Refusal({"a commit": HOLDS_CREDENTIAL})
        place = "../" * prefix.count("/")
        filters = adopt_settings(commits.git, rules.scanner, repository, place, *_STAGING_KEYS)
        work, head = review.git.get(""), commits.host.position.commit
        positions = work.update.position if work and work.update.position[0].head else None
        start, tip = (side.commit for side in positions) if positions else (head, head)
        local = _local_files(rules, commits.git, edits, tip, prefix)
        edits = {path: edit for path, edit in edits.items() if path not in local}
        files = {prefix + path: edit for path, edit in edits.items() if edit.change}
        builder = TreeBuilder(commits.git, files, chunks, tip, filters)
        if not positions:
            start = tip = builder.starting_point(head)
        tree = builder.on(tip, start)
        if tree.changed:
            tip = _commit(commits.git, review, tree.object_id, tip, is_stored=not unstored)
        if not (tip and (positions or tree.changed)):
            raise Refusal({name: "there is nothing to commit to it"})
        made = _make_branch(commits, review, repository, name, tip)
        if work and (rest := _beside_the_branch(commits, work, name, tip)).update:
            review.git = {"": rest}
        else:
            review.git = {}
    if not unstored:
        # If this fails, the same command makes the same commit again, and finds its branch there.
        with contextlib.suppress(OSError):
            keep_the_rest(review, edits, chunks)
    notices = ["Your files, your index and your current branch are as they were."]
    if tree.with_users_edits:
        mixed = listing(tree.with_users_edits, _MOST_NAMED)
        notices.append(f"Your uncommitted work in these is on the branch too: {mixed}.")
    if local:
        named = listing(local, _MOST_NAMED)
        notices.append(f"Git ignores these files of yours, so the branch lacks them: {named}.")
    return Applied(held=held, refs=[made], notices=notices)


def _check_request(review: Review, name: str, wanted: Wanted) -> tuple[Repository, str]:
    if fault := name_fault(_BRANCHES + name):
        raise UsageError("bad_usage", f"{name!r} cannot be a branch: {fault}.", "Choose another.")
    if wanted.paths and review.git:
        remedy = f"Run `acp-sandbox apply {review.name}` with --branch or with paths, not both."
        raise UsageError("bad_usage", "The agent's commits cannot be split by path.", remedy)
    if checkout := checkout_around(review.root):
        return checkout
    message = f"--branch needs a git repository, and {review.root} is in none."
    raise UsageError("no_repository", message, "Apply it without --branch.")


def _check_paths(rules: ChangeRules, review: Review, edits: Mapping[str, Edit]) -> None:
    Refusal.check({path: rules.fault(path) for path in edits})
    inner = {dotgit.rpartition("/")[0] for dotgit in rules.scanner.tree.repositories} - {""}
    elsewhere = [path for path in (*edits, *review.git) if within(path, inner)]
    Refusal.check(
        dict.fromkeys(elsewhere, "it belongs to another repository"),
        f"Run `acp-sandbox apply {review.name}` without --branch.",
    )


def _local_files(
    rules: ChangeRules, git: IsolatedGit, edits: Mapping[str, Edit], tip: str, prefix: str
) -> set[str]:
    """The user's ignored files, under a new name too. They may hold what must not be committed."""
    listed = git.run("ls-tree", "-r", "-z", "--name-only", tip) if tip else b""
    tracked = set(os.fsdecode(listed).split("\0"))
    untracked = {path: edit for path, edit in edits.items() if prefix + path not in tracked}
    users = {p: e.before for p, e in untracked.items() if e.before and has_content(e.before)}
    local = set(ignored_among(rules.scanner, list(users)))
    contents = {users[path].digest for path in local if users[path].size}
    moved = [path for path, e in untracked.items() if e.after and e.after.digest in contents]
    return local.union(ignored_among(rules.scanner, moved))


def _commit(git: IsolatedGit, review: Review, tree: str, parent: str, *, is_stored: bool) -> str:
    identity = _NOBODY | users_identity(review.root, review.root)
    # The review's own time makes a second attempt give the very same commit.
    identity["date"] = f"{int(review.updated or time.time())} {time.strftime('%z')}"
    env = {
        f"GIT_{role}_{key.upper()}": value
        for role in ("AUTHOR", "COMMITTER")
        for key, value in identity.items()
    }
    subject = f"Uncommitted changes of run {review.name}" if is_stored else "Apply a patch"
    command = ("commit-tree", tree, *(("-p", parent) if parent else ()), "-m", subject)
    return git.run(*command, env=env).decode().strip()


def _make_branch(
    commits: PendingCommits, review: Review, repository: Repository, name: str, tip: str
) -> RefChange:
    git, ref, walk = commits.git, _BRANCHES + name, commits.not_on_host([tip])
    # The first commit of an empty repository would make the user's own branch, under their files.
    if commits.host.position.head == SYMBOLIC + ref or commits.host.refs.get(ref, tip) != tip:
        raise Refusal({name: "you have a branch of this name"}, "Choose another name.")
    pack = git.folder / "branch.pack"
    git.run("pack-objects", "--quiet", "--revs", "--stdout", given=walk, output=pack)
    count = int(git.run("rev-list", "--count", "--stdin", given=walk))
    update, label = GitUpdate({ref: ("", tip)}), f"acp-sandbox {review.name}"
    outcome = update_host(review.root, repository, update, [pack], strict=True, label=label)
    Refusal.check(outcome.conflicts, "Choose another name.")
    return RefChange("", ref, "created", "", tip, new_commits=count)


def _beside_the_branch(commits: PendingCommits, work: GitWork, name: str, tip: str) -> GitWork:
    """The agent's tags, its stash, and the branches whose commits the new one does not hold."""
    refs, renamed = {}, {}
    for ref, (before, after) in work.update.refs.items():
        is_held = ref.startswith(_BRANCHES) and after and not _has_more(commits.git, after, tip)
        if ref == HEAD or is_held:
            continue
        # The user's own branch must not move without its files and its index.
        if ref not in (_BRANCHES + name, commits.host.position.head.removeprefix(SYMBOLIC)):
            refs[ref] = (before, after)
        elif after:
            renamed[ref] = f"{_BRANCHES}{name}-{ref.removeprefix(_BRANCHES)}"
            refs[renamed[ref]] = ("", after)
    summaries = (
        replace(one, ref=renamed[one.ref], change="created", before="")
        if one.ref in renamed
        else one
        for one in work.summaries
        if one.ref in (*refs, *renamed, STASH)
    )
    return replace(work, update=GitUpdate(refs, work.update.stash), summaries=tuple(summaries))


def _has_more(git: IsolatedGit, commit: str, tip: str) -> bool:
    return bool(git.run("rev-list", "--max-count=1", commit, f"^{tip}"))
