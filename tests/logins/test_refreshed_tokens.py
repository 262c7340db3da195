"""Single-use refresh tokens, shared by sandboxes of different processes."""

import json

import pytest
from support.rig import eventually

from hermes_sandboxed_acp.agents.login_store import MAX_LOGIN_BYTES, LoginStore
from hermes_sandboxed_acp.errors import UsageError
from hermes_sandboxed_acp.policy.secrets.login_files import is_refresh

FILE = ".vendor/auth.json"


class Session:
    def __init__(self, rig):
        self.process = rig.start(
            "exec", "--agent", "vendor", "--", "python3", "~/cli.py", "session"
        )

    def token(self, order="show"):
        self.process.stdin.write(f"{order}\n".encode())
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())["refresh_token"]


def test_two_concurrent_sessions_and_a_later_third_all_stay_signed_in(rig, vendor):
    vendor.already_signed_in()
    first, second = Session(rig), Session(rig)
    assert first.token() == second.token() == vendor.refresh_token
    for session in (first, second, first):
        eventually(lambda session=session: session.token() == vendor.refresh_token)
        assert session.token("refresh") == vendor.refresh_token
    first.process.communicate()
    second.process.communicate()  # ends last, and perhaps with an older token
    third = Session(rig)
    third.process.communicate(b"refresh\n")  # and ends at once
    assert vendor.rejected == 0 and len(vendor.server.requests) == 4
    assert vendor.stored() == {FILE: {"refresh_token": vendor.refresh_token}}


def test_the_loser_of_a_simultaneous_refresh_gets_the_winners_token(rig, vendor):
    vendor.already_signed_in()
    loser = Session(rig)
    loser.token()
    vendor.refresh_token = "the-winner-got-this-token"
    assert loser.token("refresh") == ""
    old = LoginStore("vendor").read()[FILE]
    assert LoginStore("vendor").replace_file(
        FILE, old, json.dumps({"refresh_token": vendor.refresh_token}).encode()
    )
    eventually(lambda: loser.token() == vendor.refresh_token)
    assert loser.token("refresh") == vendor.refresh_token


def test_a_refresh_is_saved_before_its_owner_is_killed(rig, vendor):
    vendor.already_signed_in()
    session = Session(rig)
    token = session.token("refresh")
    eventually(lambda: vendor.stored()[FILE]["refresh_token"] == token)
    session.process.kill()
    assert Session(rig).token("refresh") == vendor.refresh_token != token


@pytest.mark.parametrize(
    "damage",
    [
        "rm auth.json",
        "ln -sf /etc/passwd auth.json",
        "rm auth.json; mkfifo auth.json",
        "yes | head -c 9M >auth.json",
    ],
)
def test_an_agent_cannot_damage_the_store_or_add_to_it(rig, vendor, damage):
    vendor.already_signed_in()
    before = vendor.store.read_bytes()
    done = rig.exec(f"cd ~/.vendor && echo {{}} >settings.json && {damage}", "--agent", "vendor")
    assert (done.returncode, vendor.store.read_bytes()) == (0, before), done.stderr


def test_a_login_token_is_kept_out_of_the_audit_log(rig, vendor):
    vendor.already_signed_in()
    done = rig.exec(f"curl -s https://{vendor.refresh_token}.test/", "--agent", "vendor")
    log = "".join(path.read_text() for path in (rig.state / "audit").glob("*.jsonl"))
    assert '"denial"' in log and vendor.refresh_token not in log + done.stderr


def test_a_stale_oversized_or_forgotten_login_is_not_written(rig):
    store = LoginStore("vendor")
    store.save({FILE: b"one"})
    assert store.replace_file(FILE, b"one", b"two")
    assert not store.replace_file(FILE, b"one", b"stale")
    assert not store.replace_file(FILE, b"two", bytes(MAX_LOGIN_BYTES + 1))
    assert store.read() == {FILE: b"two"}
    store.forget()
    assert not store.replace_file(FILE, b"two", b"three") and store.read() == {}


@pytest.mark.parametrize(
    "new", [b"", b'{"oauth": {"refreshTo', b"{}", b'{"oauth": {"refreshToken": "", "id": "me"}}']
)
def test_a_half_written_or_emptied_file_is_no_refresh(new):
    old = b'{"oauth": {"refreshToken": "one", "id": "me"}}'
    assert is_refresh(old, old.replace(b"one", b"two")) and not is_refresh(old, new)


@pytest.mark.parametrize(
    ("content", "cause"), [('{"format": 2}', "another version"), ("[", "damaged")]
)
def test_a_store_that_cannot_be_read_names_the_remedy(vendor, content, cause):
    vendor.already_signed_in()
    vendor.store.write_text(content)
    with pytest.raises(UsageError, match=f"(?s){cause}.*acp-sandbox login vendor"):
        LoginStore("vendor").read()
