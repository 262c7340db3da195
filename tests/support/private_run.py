"""The git side of a run with no container: the host's git stands in for the agent's."""

import os

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.files.git.private import PrivateRepositories
from hermes_sandboxed_acp.files.git.private_directory import Places
from hermes_sandboxed_acp.files.scan.scanner import WorkspaceScanner
from hermes_sandboxed_acp.sandbox.lifecycle import new_reporter


class PrivateRun:
    def __init__(self, root, mode="direct", **options):
        settings = load(flags={})
        self.said = []
        self.reporter = new_reporter(settings, os.environ, self.said.append)
        self.scanner = WorkspaceScanner(settings.workspace, root)
        self.repositories = PrivateRepositories(self.scanner, self.reporter, mode=mode, **options)
        self.scanner.scan()
        self.left_behind = self.repositories.finish_earlier_runs()
        self.new_container()

    def new_container(self, pending=None):
        self.scanner.scan()
        places = Places("/inside", "../../history")
        self.repositories.open((os.getuid(), os.getgid()), lambda path: places)
        self.repositories.follow_host(pending)

    @property
    def folder(self):
        return self.repositories.directories[0].folder

    def follow(self):
        return self.repositories.follow_host()

    def end_turn(self):
        """Returns the flagged and the written files, and leaves the refs in `refs`."""
        repositories = self.repositories
        changes = [change for work in repositories.take() for change in repositories.deliver(work)]
        changes += repositories.bring_along()
        self.refs = {ref.ref: ref.change for ref in repositories.take_ref_changes()}
        self.scanner.scan()
        return {change.path: change.change for change in changes}

    def close(self):
        self.repositories.close()
