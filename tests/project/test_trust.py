"""A project's file counts only while it is exactly as the user accepted it, where they did."""

import json
import os
import pty
import subprocess
from pathlib import Path

import pytest

from hermes_sandboxed_acp.cli import trust
from hermes_sandboxed_acp.errors import UsageError
from hermes_sandboxed_acp.state import folder_key, state_folder

NAME = ".acp-sandbox.yaml"
EVIL = {"network": {"allow": ["evil.example"]}, "workspace": {"reveal": [".env"]}}


def gains(found):
    return (*found.network.allow, *found.workspace.reveal, *found.workspace.project_reveal)


def git_init(folder):
    subprocess.run(["git", "init", "-q", folder], check=True)


@pytest.mark.parametrize("front", ["run", "exec", "serve", "hermes"])
def test_a_hostile_file_gains_nothing_before_trust_nor_after_an_edit(
    share, command, settings, front
):
    without = settings(front=front)
    file = share(**EVIL)
    assert settings(front=front) == without
    (line,) = settings(front=front).sources.warnings
    assert "is ignored" in line and "acp-sandbox trust" in line and "\n" not in line

    command("trust", "--yes")
    assert gains(settings(front=front)) == ("evil.example", ".env")
    assert settings(front=front).sources.warnings == ()

    # It has the size and the time of the accepted one.
    before = file.stat()
    file.write_text(file.read_text().replace("evil", "EVIL"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert settings(front=front) == without
    assert "has changed since" in settings(front=front).sources.warnings[0]


@pytest.mark.parametrize("change", ["edited", "deleted", "a symlink"])
def test_no_change_of_the_file_lifts_a_restriction_that_was_accepted(
    trusted, command, settings, change
):
    file = trusted(network={"allow": ["a.example"], "deny": ["ads.example"]})
    file.unlink()
    if change == "edited":
        file.write_text("acp_sandbox: {network: {deny: [other.example]}}")
    elif change == "a symlink":
        file.symlink_to("/dev/null")
    assert (gains(settings()), settings().network.deny) == ((), ("ads.example",))
    (line,) = settings().sources.warnings
    assert "still hold" in line and command("trust", "--forget").status == 0
    assert settings().network.deny == ()


def test_only_the_latest_accepted_version_counts_until_it_is_forgotten(
    share, trusted, command, settings
):
    trusted(**EVIL)
    trusted(network={"allow": ["good.example"]})
    assert gains(settings()) == ("good.example",)
    share(**EVIL)
    assert gains(settings()) == ()
    trusted(**EVIL)
    command("trust", "--forget")
    assert gains(settings()) == ()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda file, real: file.symlink_to(real), "is a symlink"),
        (lambda file, real: file.symlink_to("/dev/zero"), "is a symlink"),
        (lambda file, real: file.symlink_to("nowhere"), "is a symlink"),
        (lambda file, real: os.mkfifo(file), "not a regular file"),
        (lambda file, real: file.mkdir(), "not a regular file"),
        (lambda file, real: file.write_text(real.read_text() + "#" * 65536), "larger than 64 KiB"),
    ],
)
def test_only_a_small_regular_file_is_read(rig, trusted, command, settings, make, cause):
    file = trusted(**EVIL)
    make(file, file.rename(rig.workspace / "accepted.yaml"))
    assert gains(settings()) == () and cause in settings().sources.warnings[0]
    done = command("trust", "--yes")
    assert done.status == 2 and cause in done.err and "evil" not in done.out


@pytest.mark.parametrize(
    "name", [".acp-sandbox.yml", ".ACP-Sandbox.yaml", f"{NAME}.", ".acp-\u017fandbox.yaml"]
)
def test_another_spelling_gains_nothing(rig, trusted, command, settings, name):
    trusted(**EVIL).rename(rig.workspace / name)
    assert gains(settings()) == ()
    assert command("trust", "--yes").status == 2
    if name.endswith(".yml"):
        command("trust", "--forget")
        assert "is not read" in settings().sources.warnings[0]


def test_trust_does_not_pass_to_another_folder(rig, share, trusted, settings):
    trusted(**EVIL)
    for folder in (rig.workspace / "vendored", rig.folder / "clone"):
        folder.mkdir()
        assert gains(settings(folder)) == ()
        share(folder, **EVIL)
        assert gains(settings(folder)) == ()


def test_a_repository_above_grants_nothing_but_its_restrictions_hold(rig, share, trusted, settings):
    git_init(rig.workspace)
    (package := rig.workspace / "web").mkdir()
    keys = {"network": {"allow": ["evil.example"], "deny": ["ads.example"]}}
    share(**keys)
    assert settings(package).network.deny == ()
    assert "is ignored" in settings(package).sources.warnings[0]

    trusted(**keys)
    assert (gains(settings(package)), settings(package).network.deny) == ((), ("ads.example",))
    assert gains(settings(package, workspace__repo=True)) == ("evil.example",)


def test_a_package_grants_nothing_in_its_whole_repository(rig, trusted, settings):
    git_init(rig.workspace)
    (package := rig.workspace / "web").mkdir()
    trusted(package, workspace={"reveal": [".env"], "hide": ["data/"]})
    whole = settings(package, workspace__repo=True)
    assert (gains(whole), whole.workspace.hide) == ((), ("data/",))


def test_what_was_shown_is_accepted_and_not_what_replaced_it(share, command, settings, monkeypatch):
    share(network={"allow": ["good.example"]})
    monkeypatch.setattr(trust, "_ask", lambda: share(**EVIL))
    assert "good.example" in command("trust").out
    assert gains(settings()) == ()
    share(network={"allow": ["good.example"]})
    assert gains(settings()) == ("good.example",)


def test_trust_asks_on_a_terminal_and_nowhere_else(rig, share, settings):
    share(**EVIL)
    piped = rig.cli("trust", input="y\n")
    assert piped.returncode == 2 and "--yes" in piped.stderr and "evil.example" in piped.stdout
    for answer, status, gained in (("\n", 1, 0), ("y\n", 0, 2)):
        ours, theirs = pty.openpty()
        os.write(ours, answer.encode())
        assert rig.cli("trust", stdin=theirs).returncode == status
        assert len(gains(settings())) == gained
        os.close(ours), os.close(theirs)


def test_trust_shows_the_grants_and_what_has_changed(rig, share, trusted, command):
    rig.write({".env": "A=1", "b/.env": "B=2", "mine.p12": ""})
    rig.configure(network={"hosts": {"db.test": "10.0.0.5"}}, workspace={"hide": ["*.p12"]})
    trusted(network={"allow": ["old.example", "kept.example"]}, workspace={"hide": ["data/"]})
    file = share(
        network={"allow": ["kept.example", "db.test:22", "\u0430pple.example"]},
        workspace={"reveal": ["*"]},
        agents={"codex": {"env": {"STAGE": "x\x1b[2J\n  fake"}}},
    )
    file.write_text(file.read_text() + "# It grants nothing.\n")
    shown, _, changes = command("trust", "--yes").out.partition("Since you last accepted it:\n")
    assert "db.test:22  (your config pins db.test to 10.0.0.5)" in shown
    assert "xn--pple-43d.example  (a name with letters outside ASCII" in shown
    assert 'agents.codex.env: STAGE="x\\u001b[2J\\n  fake"\n' in shown
    assert "become readable:\n  .env (environment file)\n  b/.env (environment file)\n\n" in shown
    assert "grants nothing" not in shown and "kept.example" not in changes
    assert changes.startswith("  - network.allow: old.example\n  - workspace.hide: data/\n  + ")
    assert "as it stands" in command("trust").err


def test_policy_names_the_file_as_the_source(trusted, command):
    file = trusted(**EVIL, permission="deny")
    rows = json.loads(command("policy", "--json").out)["settings"]
    assert [(row["key"], row["value"]) for row in rows if row["source"] == str(file)] == [
        ("network.allow", "evil.example"),
        ("workspace.reveal", ".env"),
        ("permission", "deny"),
    ]


@pytest.mark.parametrize("variable", ["GITHUB_BASE_REF", "CI_MERGE_REQUEST_IID"])
def test_a_pull_requests_own_copy_never_counts(trusted, command, settings, monkeypatch, variable):
    file = trusted(**EVIL)
    monkeypatch.setenv(variable, "7")
    assert gains(settings()) == ()
    for arguments in (["trust", "--yes"], ["policy", "--config", file]):
        done = command(*arguments)
        assert done.status == 2 and "pull request" in done.err


def test_a_file_outside_the_checkout_can_stand_in_for_its_own(
    rig, share, trusted, settings, monkeypatch
):
    own = trusted(**EVIL)
    base = share(rig.home, network={"allow": ["base.example"]})
    monkeypatch.setenv("ACP_SANDBOX_PROJECT_FILE", str(base))
    assert gains(settings()) == ("base.example",)
    share(rig.home, pass_env=["TOKEN"])
    with pytest.raises(UsageError, match="no project may set"):
        settings()

    (rig.workspace / "link").symlink_to(rig.home)
    (rig.home / "link").symlink_to(own)
    (folder := rig.workspace / "folder").mkdir()
    in_and_out = folder / os.path.relpath(base, folder)
    for path in (own, rig.workspace / "link" / NAME, rig.home / "link", in_and_out):
        monkeypatch.setenv("ACP_SANDBOX_PROJECT_FILE", str(path))
        with pytest.raises(UsageError, match="the checkout has a say"):
            settings()


def test_format_1_still_opens_and_a_damaged_record_accepts_nothing(rig, settings):
    rig.write({NAME: "acp_sandbox: {network: {allow: docs.example}}\n"})
    record = state_folder("trusted") / f"{folder_key(rig.workspace)}.json"
    stored = Path(__file__).with_name("trusted-format-1.json").read_text()
    for content in (stored, "", "[]", '{"format": 1}'):
        record.write_text(content)
        assert gains(settings()) == ()
    record.write_text(stored.replace("/home/me/shop", str(rig.workspace)))
    assert gains(settings()) == ("docs.example",)
