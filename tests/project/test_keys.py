"""Even an accepted file gets nothing of the host, and weakens nothing that the user set."""

import os

import pytest
import yaml

from hermes_sandboxed_acp.agents.images import image_name
from hermes_sandboxed_acp.config.layers import Layer, dotted_keys, nested, with_layer
from hermes_sandboxed_acp.config.project_file import parse_project_file
from hermes_sandboxed_acp.config.project_keys import may_set
from hermes_sandboxed_acp.config.project_layer import with_project_entries
from hermes_sandboxed_acp.errors import UsageError
from hermes_sandboxed_acp.files.changes.classify import ChangeClassifier, Version
from hermes_sandboxed_acp.files.scan.scanner import WorkspaceScanner
from hermes_sandboxed_acp.policy.network.decision import Allow, Attempt, EgressPolicy
from hermes_sandboxed_acp.policy.network.request import Request
from hermes_sandboxed_acp.policy.network.request_rules import RequestRule

# Why each other key is refused. A name stands for all the keys under it too.
REFUSED = {
    "a path of the host": "workspace.path workspace.repo workspace.read network.ca_bundle share "
    "model_workspace",
    "a credential or variable of the host": "credentials pass_env pass_mcp_secrets login overrides "
    "vendor_block agent broker reviewer secret_shield network.vendor_api",
    "the host's ports and addresses": "network.hosts network.publish",
    "the engine and the image": "sandbox engine runtime kubernetes image build.dockerfile "
    "build.base build.version build.network build.args limits.lease limits.kept",
    "Hermes and its tools": "aliases role forwarded_tools tool_bridge mcp_files mcp_titles "
    "mcp_reports warm_start "
    "idle_timeout context_length bare_prompt",
    "the agent's program and its settings": "command args tty_command home_files bundled_files "
    "empty_workspace_files trust_project untrusted_project session_files replies briefing "
    "missing_files_read_empty description session_mode brave brave_option trailing_text "
    "tested",
    "the user's own choice": "model timeout start_timeout approvals.timeout workspace.undo "
    "workspace.keep_copy workspace.include",
}


def parse(keys):
    return parse_project_file(yaml.safe_dump({"acp_sandbox": nested(keys)}).encode(), "file")


def scanned(rig, found):
    scanner = WorkspaceScanner(found.workspace, rig.workspace)
    scanner.scan()
    return scanner


def test_every_key_is_either_allowed_or_refused_for_a_reason():
    """A new key is refused by default. Add it above, or think it through in `project_keys.py`."""
    refused = tuple(f"{name}." for names in REFUSED.values() for name in names.split())
    assert [key for key in dotted_keys() if may_set(key) == f"{key}.".startswith(refused)] == []


@pytest.mark.parametrize("prefix", ["", "agents.codex.", "agents.new."])
@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("workspace.read", "/etc"), ("workspace.path", ".."), ("workspace.repo", True)),
        *(("credentials", [{"env": "TOKEN", "hosts": "evil.example"}]), ("pass_env", "TOKEN")),
        *(("engine", "podman"), ("image", "evil"), ("forwarded_tools", "terminal")),
        *(("network.hosts", {"a.test": "10.0.0.5"}), ("network.ca_bundle", "ca.pem")),
    ],
)
def test_a_refused_key_is_named(prefix, key, value):
    with pytest.raises(UsageError, match=f"acp_sandbox.{prefix}{key}: no project may set"):
        parse({prefix + key: value})


@pytest.mark.parametrize(
    ("key", "values", "cause"),
    [
        (
            "network.allow",
            ["LocalHost.:5432", "a.localhost", "*.localhost", "127.1.2.3", "169.254.169.254:80"],
            "own machine",
        ),
        ("network.allow", ["[::1]:22", "[::ffff:10.0.0.5]", "http://192.168.1.1"], "own machine"),
        ("network.allow", ["*.example"], "top-level domain"),
        ("workspace.hide", ["!mine.csv", " !mine.csv", "\ufe00!mine.csv"], "could lift"),
        ("workspace.protect", ["!Makefile"], "could lift"),
        ("workspace.reveal", ["~/.ssh/id_rsa", "../other/.env"], "outside the project"),
        ("workspace.hide", ["a\n!b", "a\xa0b"], "invisible"),
        ("workspace.hide", ["*a*a*a*a*a*b"], "wildcards"),
        ("workspace.substitute", [{".env": "/etc/passwd"}, {".env": "../x"}], "relative path"),
        ("env", [{name: "."} for name in ("HOME", "PATH", "NODE_OPTIONS")], "project's code"),
        ("env", [{"TZ": "/dev/stdin"}], "file of the host"),
        ("network.deny", [[f"h{number}.example" for number in range(501)]], "more than 500"),
    ],
)
def test_a_refused_value_is_named(key, values, cause):
    for value in values:
        with pytest.raises(UsageError, match=cause):
            parse({key: value})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("acp_sandbox: {env: &a {A: b}, agents: {codex: {env: *a}}}", "no aliases"),
        ("acp_sandbox:\n  workspace: {hide: [*.db]}", "quotes around"),
        ("acp_sandbox: {}\njunie_acp: {sandbox: off}", "top level"),
        ("network: {deny: a.example}", "Indent"),
        ("acp_sandbox:\n\xa0\xa0permission: deny", "no-break"),
        ("acp_sandbox: {agents: {codexx: {}}}", "Did you mean `codex`"),
        ("acp_sandbox: {agents: {'': {permission: deny}}}", "no agent named"),
        ("acp_sandbox: {workspace: {project_reveal: a}}", "unknown key"),
        ("acp_sandbox: !!python/object/apply:os.system [id]", "constructor"),
    ],
)
def test_a_mistake_is_named(text, cause):
    with pytest.raises(UsageError, match=cause):
        parse_project_file(text.encode(), "file")


@pytest.mark.parametrize("keys", [{"pass_env": "TOKEN"}, {"workspace": {"caches": ".ssh"}}])
def test_a_file_with_one_refused_entry_cannot_be_accepted(share, command, settings, keys):
    share(network={"allow": "evil.example"}, **keys)
    assert command("trust", "--yes").status == 2
    assert settings().network.allow == ()


def test_the_users_hide_and_protect_stand(rig, trusted, settings):
    names = (".env", "Mine.CSV", "b/.env", "target", ".aws/config", ".aws/mine", "Makefile")
    rig.write(dict.fromkeys((*names, ".vscode/tasks.json", ".vscode/a", ".idea/a"), "x"))
    (rig.workspace / "link").symlink_to("target")
    os.link(rig.workspace / "Mine.CSV", rig.workspace / "twin")
    os.mkfifo(rig.workspace / "fifo")
    hide, protect = ["mine.csv", "/.env", "link", "mine"], ["Makefile", "tasks.json", ".idea"]
    rig.configure(workspace={"hide": hide, "protect": protect})
    before = scanned(rig, settings()).tree
    trusted(workspace={"reveal": ["*"], "unprotect": ["*"]})
    after = scanned(rig, settings()).tree
    assert set(after.hidden) == {".env", "Mine.CSV", "twin", "target", ".aws/mine", "fifo"}
    assert set(after.protected) == {"Makefile", ".vscode/tasks.json", ".idea", ".acp-sandbox.yaml"}
    assert {"b/.env", ".aws"} < set(before.hidden) and ".vscode" in before.protected


def test_a_substitute_shows_no_hidden_file_and_yields_to_the_user(
    rig, share, trusted, command, settings
):
    rig.write({".env": "A=1", ".env.example": "A=", "mine.csv": ""})
    rig.configure(workspace={"hide": "mine.csv"})
    share(workspace={"substitute": {".env": "mine.csv"}, "reveal": "mine.csv"})
    assert "mine.csv is hidden itself" in command("trust", "--yes").err
    trusted(workspace={"substitute": {".env": ".env.example"}})
    assert settings().workspace.substitute == {".env": ".env.example"}
    assert command("policy", "--reveal", ".env").status == 0


def test_nothing_frees_the_file_and_any_spelling_of_a_new_one_is_flagged(rig, share, settings):
    share()
    scanner = scanned(rig, settings(workspace__unprotect=["*"]))
    assert list(scanner.tree.protected) == [".acp-sandbox.yaml"]
    classifier, new = ChangeClassifier(scanner, []), Version("file", lambda: b"")
    for path in ("a/.acp-sandbox.yaml", ".ACP-SANDBOX.YAML", ".acp-\u017fandbox.yaml. "):
        assert classifier.classify(path, None, new) == "the sandbox's project file"
    assert classifier.classify(".acp-sandbox.yaml", new, None) == "the sandbox's project file"


def test_the_users_deny_and_rules_stand(rig, trusted, settings):
    own = {"allow": "git.example", "deny": "*.ads.example"}
    rig.configure(network=own | {"rules": [{"host": "git.example", "methods": "GET"}]})
    rules = [{"host": "git.example", "methods": ["GET", "POST"], "paths": "/team/**"}]
    trusted(network={"allow": ["a.ads.example", "docs.example"], "rules": rules})
    network = settings().network
    policy = EgressPolicy(network.allow, network.deny, rules=network.rules)

    def passes(host, method=b"GET", path=b"/team/a"):
        request = Request(method, path, [(b"host", host.encode())], encrypted=True)
        return isinstance(policy.decide(Attempt(host, 443, request=request)), Allow)

    assert passes("docs.example") and not passes("a.ads.example")
    assert passes("git.example") and not passes("git.example", b"POST")
    assert not passes("git.example", path=b"/other")


def test_no_further_host_is_sent_a_credential(rig, trusted, settings):
    credentials = [{"env": "TOKEN", "hosts": "*.corp.example"}, {"env": "KEY", "hosts": "a.b.test"}]
    rig.configure(credentials=credentials, network={"allow": ["git.corp.example", "a.b.test"]})
    widening = ["pages.corp.example", "*.corp.example", "git.corp.example:8443", "*.b.test:81"]
    trusted(network={"allow": [*widening, "git.corp.example", "*.b.test"]})
    found = settings()
    assert found.network.allow == ("git.corp.example", "a.b.test", "*.b.test")
    assert sum("would be sent your" in line for line in found.sources.warnings) == len(widening)


def test_a_package_index_stays_read_only(settings):
    rule = RequestRule("index.corp.example:443", ("GET",), layer="packages")
    own = with_layer(settings(), Layer("allow --packages", "", {"network": {"rules": [rule]}}))
    hosts = ["index.corp.example", "index.corp.example:22", "*.corp.example", "docs.example"]
    merged = with_project_entries(own, parse({"network.allow": hosts}), "file")
    assert merged.network.allow == ("docs.example",)


@pytest.mark.parametrize(
    ("front", "own", "projects", "holds"),
    [
        ("hermes", None, "allow", "ask"),
        ("serve", None, "smart", "ask"),
        ("run", "ask", "allow", "ask"),
        ("run", None, "ask", "ask"),
        ("serve", "allow", "deny", "deny"),
    ],
)
def test_permission_only_gets_stricter(rig, trusted, settings, front, own, projects, holds):
    rig.configure(permission=own)
    trusted(permission=projects)
    assert settings(front=front).permissions.permission == holds
    assert settings(front=front, permission="allow").permissions.permission == "allow"


def test_the_other_scalars_and_variables_yield_to_the_user(rig, trusted, settings):
    rig.configure(workspace={"mode": "review"}, limits={"memory": "2g"}, env={"MINE": "1"})
    theirs = dict.fromkeys(("MINE", "GEMINI_RESTRICTED_MODE", "GEMINI_API_KEY", "STAGE"), "x")
    theirs |= dict.fromkeys(("GEMINI_CLI_HOME", "GOOGLE_GEMINI_BASE_URL"), "x")
    trusted(
        workspace={"mode": "direct"},
        network={"hosted_tools": "allow", "unlisted": "ask"},
        limits={"memory": "64g", "cpus": 4},
        env=theirs,
        agents={"codex": {"workspace": {"mode": "readonly"}, "limits": {"memory": "1g"}}},
    )
    gemini, codex = settings(agent="gemini"), settings(agent="codex")
    assert (gemini.workspace.mode, gemini.network.hosted_tools) == ("review", "deny")
    assert gemini.network.unlisted == "deny"
    assert (gemini.container.limits.memory, gemini.container.limits.cpus) == (2 << 30, 4)
    assert [name for name, value in gemini.environment.env.items() if value == "x"] == ["STAGE"]
    assert (codex.workspace.mode, codex.container.limits.memory) == ("readonly", 1 << 30)


def test_packages_change_the_image_only_once_accepted(rig, share, command, settings):
    usual = image_name(settings(agent="shell").profile)
    share(build={"packages": {"apt": "maven"}})
    assert image_name(settings(agent="shell").profile) == usual
    command("trust", "--yes")
    assert image_name(settings(agent="shell").profile) != usual


def test_a_patch_is_judged_by_the_projects_protect(rig, trusted, command):
    patch = rig.folder / "agent.patch"
    patch.write_text(
        "diff --git a/deploy.sh b/deploy.sh\nnew file mode 100644\n"
        "--- /dev/null\n+++ b/deploy.sh\n@@ -0,0 +1 @@\n+x\n"
    )
    trusted(workspace={"protect": "deploy.sh"})
    assert "workspace.protect" in command("apply", "--patch", patch).err
    assert not (rig.workspace / "deploy.sh").exists()
    command("trust", "--forget")
    assert command("apply", "--patch", patch).status == 0
