"""A committed fixture or harmless `.env` is shown, and no git work of an agent's reveals more."""

import pytest

from hermes_sandboxed_acp.config.workspace import WorkspaceSettings
from hermes_sandboxed_acp.files.scan.scanner import WorkspaceScanner
from hermes_sandboxed_acp.policy.files.committed import is_fixture, is_public

KEY = "tests/fixtures/server.key"
PLAIN = "# The port\nPORT=3000\nAPP_NAME=shop\n"


def pem(word):
    return f"-----BEGIN PRIVATE KEY-----\n{word}\n-----END PRIVATE KEY-----\n"


def hidden(folder, **settings):
    return set(WorkspaceScanner(WorkspaceSettings(**settings), folder).scan().hidden)


@pytest.mark.parametrize(
    "path",
    [
        *("test/k.pem", "src/test/resources/k.jks", "pkg/testdata/k", "a/__fixtures__/.env"),
        *("Shop.Tests/k.pfx", "spec/k", "app/src/androidTest/k", "tests/config/k", "e2e/.env"),
    ],
)
def test_fixtures(path):
    assert is_fixture(path)


@pytest.mark.parametrize(
    "path",
    [
        *("k.pem", "latest/k.pem", "contest/.env", "test.env", "deploy/test/.env"),
        *("k8s/overlays/test/a.env", "config/test/k.jks", "tests/terraform.tfstate"),
    ],
)
def test_not_fixtures(path):
    assert not is_fixture(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("line", "is_harmless"),
    [
        ("export NODE_ENV='production' # see the docs", True),
        ("API_URL=https://api.shop.example/v2", True),
        ("AUTH_URL=http://localhost:9000", True),
        ("API_KEY=", True),
        ('APP_SECRET="changeme"', True),
        ("TOKEN=${CI_TOKEN}", True),
        ("DB=postgres://app:${PASSWORD}@db/shop", True),
        ("REGION=us-east-1", True),
        ("DB_PASSWORD=hunter", False),
        ("DB_PASSWORD=#hunter", False),
        ('export API_KEY = "word"', False),
        ("# OLD_TOKEN=word", False),
        ("# was 9f2c41d7be03", False),
        ("DB=postgres://app:word@db/shop", False),
        ("DB=Server=db;Password=word", False),
        ("DSN=https://word@errors.example/1", False),
        ("VENDOR=9f2c41d7be03", False),
        ("a line of a long value", False),
    ],
)
def test_what_looks_secret_in_an_environment_file(line, is_harmless, encoding):
    assert is_public(".env", f"PORT=1\r\n{line}\r\n".encode(encoding)) == is_harmless


def test_the_file_and_its_history_are_shown_together(host, start):
    issued = "T=ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8\n"
    host.commit({".env": "TOKEN=old\n", KEY: pem("old")})
    shown = {".env": PLAIN, KEY: pem("new"), "tests/a.env": "TOKEN=abc\n", "tests/k.jks": "k\n"}
    secret = {"prod.env": "TOKEN=real\n", "server.key": pem("real"), "tests/.env": issued}
    host.commit(shown | secret)
    host.write({"tests/new.key": pem("untracked"), ".env.local": "PORT=1\n"})
    run = start()

    assert set(run.scanner.tree.hidden) == {*secret, "tests/new.key", ".env.local"}
    assert not any(map(run.scanner.hidden_rule, shown))
    for path, text in (shown | secret).items():
        assert run.agent.git("show", f"HEAD:{path}") == (text[:-1] if path in shown else "")
    assert run.agent.git("show", "HEAD~:.env", f"HEAD~:{KEY}") == ""
    assert run.agent.status() == []
    # A part of the repository gives the same answer, and the user's own rule has no exception.
    assert hidden(host.folder / "tests") == {".env", "new.key"}
    assert {KEY, ".env"} < hidden(host.folder, hide=("*.key", "/.env"))


@pytest.mark.parametrize(
    ("path", "text", "is_hidden"),
    [
        (".env", PLAIN.replace("\n", "\r\n"), False),
        (".env", PLAIN.replace("3000", "3001") + "DEBUG=true\n", False),
        (".env", PLAIN + "API_KEY=word\n", True),
        (".env", PLAIN + "DB=word\n", True),
        (KEY, pem("test").replace("\n", "\r\n"), False),
        (KEY, pem("real"), True),
    ],
)
def test_a_changed_file_is_hidden_unless_the_change_is_plain(host, path, text, is_hidden):
    host.commit({".env": PLAIN, KEY: pem("test")})
    scanner = WorkspaceScanner(WorkspaceSettings(), host.folder)
    assert scanner.scan().hidden == {}
    (host.folder / path).write_bytes(text.encode())
    host.git("add", path)
    assert set(scanner.rescan({".git"}).hidden) == ({path} if is_hidden else set())


def test_the_agent_changes_fixtures_and_switches_between_them(host, start):
    host.commit({".env": PLAIN, KEY: pem("main"), "tests/gone.jks": "k"})
    host.git("switch", "-qc", "other")
    host.commit({KEY: pem("other")})
    host.git("switch", "-q", "main")
    run = start()
    run.agent.git("switch", "-q", "other")
    run.agent.commit({".env": PLAIN + "THEME=dark\n", "tests/gone.jks": None}, "Agent")
    run.end_turn()
    assert host.subjects()[0] == "Agent" and host.status() == []
    assert (host.folder / KEY).read_text() == pem("other") and hidden(host.folder) == set()


@pytest.mark.parametrize(
    ("users", "agents"),
    [
        ("git add -A", "git commit -qm Agent"),
        ("git add -A; git stash -q; git stash apply -q", "git reset -q stash"),
        ("git add -A; git stash -q; git stash apply -q", "git update-ref --no-deref HEAD stash"),
    ],
)
def test_an_agent_cannot_reveal_a_secret_by_committing_it(host, start, users, agents):
    host.commit({KEY: pem("test")})
    secrets = {KEY: pem("real"), ".env": "DB=word\n"}
    host.write(secrets)
    host.sh(users)
    run = start()
    run.agent.sh(agents)
    run.end_turn()
    assert host.git("show", f"HEAD:{KEY}") == pem("real")[:-1]

    run.new_container()
    assert set(run.scanner.tree.hidden) == set(secrets)
    assert run.agent.git("show", f"HEAD:{KEY}", "HEAD:.env") == ""


def test_the_users_own_commit_shows_a_fixture_from_the_next_container_on(host, start):
    host.write({KEY: pem("test")})
    run = start()
    run.agent.commit({"notes": "unrelated"})
    run.end_turn()
    host.write({"more": "text"})
    host.sh("git add -A; git commit -qm Mine")
    assert set(run.scanner.rescan({".git"}).hidden) == {KEY}
    run.new_container()
    assert run.scanner.tree.hidden == {}


def test_a_planted_repository_that_borrows_a_staged_blob_reveals_nothing(host):
    host.write({f"app/{KEY}": pem("real")})
    host.git("add", "-A")
    blob = host.git("rev-parse", f":app/{KEY}")
    host.sh(f"""
        cd app; git init -q; echo {host.folder}/.git/objects > .git/objects/info/alternates
        git update-index --add --cacheinfo 100644,{blob},{KEY}; git commit -qm Planted
    """)
    assert hidden(host.folder) == {f"app/{KEY}"}
    assert hidden(host.folder, reveal=("app/.git/objects",)) == set()


def test_a_link_to_a_shown_file_hides_it_only_with_another_secret(host):
    host.commit({".env.development": PLAIN, KEY: pem("test")})
    host.sh(f"ln -s .env.development .env; ln {KEY} id_rsa")
    assert hidden(host.folder) == {"id_rsa", KEY}
