"""Config as people type it is understood, and a mistake never drops a policy silently."""

import pytest

from hermes_sandboxed_acp.config.loader import load, profile_names
from hermes_sandboxed_acp.errors import UsageError

CLEAN = (
    "acp_sandbox:\n  engine: docker\n  limits: {memory: 4g}\n  network:\n    deny: [a.example]\n"
)


@pytest.fixture
def loaded(rig):
    def loaded(content, **options):
        path = rig.folder / "policy.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(file=path, **options)

    return loaded


@pytest.mark.parametrize(
    "typed",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("docker", "Docker"),
        CLEAN.replace("4g", "4GB"),
        CLEAN.replace("4g", "4096 MiB"),
        CLEAN.replace("[a.example]", "a.example"),
        CLEAN.replace("[a.example]", "['https://A.example/']"),
        "---\n" + CLEAN + "  env:\n  workspace:\n",
    ],
)
def test_config_as_people_type_it_means_the_same(loaded, typed):
    settings = loaded(typed)
    assert (settings.container.engine, settings.container.limits.memory, settings.network.deny) == (
        "docker",
        4 << 30,
        ("a.example",),
    )


def test_scalars_stay_as_typed(loaded):
    text = "junie_acp: {sandbox: off, secret_shield: Off, brave_mode: on}\n"
    text += "acp_sandbox: {env: {A: 1.10, B: no, C: 010}}"
    settings = loaded(text, agent="junie")
    assert (settings.hermes.sandbox, settings.hermes.secret_shield, settings.turns.brave) == (
        "off",
        "off",
        True,
    )
    assert {name: settings.environment.env[name] for name in "ABC"} == {
        "A": "1.10",
        "B": "no",
        "C": "010",
    }


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        (CLEAN + "    deny: [b.example]\n", ["line 6", "deny", "twice"]),
        (CLEAN + "acp_sandbox: {}\n", ["acp_sandbox", "twice"]),
        (CLEAN + "---\n" + CLEAN, ["line 6", "document"]),
        (
            CLEAN.replace("acp_sandbox", "acp-sandbox"),
            ["acp-sandbox", "Did you mean `acp_sandbox:`"],
        ),
        (CLEAN + "junie_acp.sandbox: docker\n", ["Did you mean `junie_acp:`"]),
        (CLEAN.replace("network", "netwrok"), ["acp_sandbox.netwrok", "`network`"]),
        (CLEAN + "network: {deny: [b.example]}\n", ["network", "under `acp_sandbox:`"]),
        ("acp_sandbox: {deny: [a.example]}", ["Did you mean", "network.deny"]),
        ("acp_sandbox: {agents: {unused: {imag: x}}}", ["agents.unused.imag", "`image`"]),
        ("junie_acp: {sandbx: docker}", ["junie_acp.sandbx", "`sandbox`"]),
        ("junie_acp: {sandbox: on}", ["junie_acp.sandbox", "docker, podman"]),
        (CLEAN.replace("  ", "\xa0\xa0"), ["no-break spaces"]),
        (CLEAN.replace("engine: ", "engine:\xa0"), ["no-break spaces"]),
        ("junie_acp: {args: --one\xa0--two}", ["junie_acp.args", "no-break spaces"]),
        ("junie_acp: {sandbox: podman, engine: docker}", ["different engines"]),
        (CLEAN + "approvals: {deny: [rm]}", ["approvals", "Indent"]),
        (CLEAN + "agents: {codex: {}}", ["agents", "Indent"]),
        (CLEAN + "model: x\nmode: review", ["mode", "Indent"]),
        ("acp_sandbox: {agents: {gemni: {permission: deny}}}", ["gemni", "`gemini`"]),
        ("acp_sandbox: {<<: {network: {deny: [a.example]}}, network: {}}", ["network", "twice"]),
        ("acp_sandbox: {env: !!set [a]}", ["tags"]),
        ('acp_sandbox: {model: "\\U99999999"}', ["plain YAML"]),
        (f"acp_sandbox: {{limits: {{memory: {'9' * 400}g}}}}", ["limits.memory"]),
        ("model: x", ["none of the blocks"]),
        ("", ["none of the blocks"]),
        ("acp_sandbox: {limits: {memory: 4}}", ["limits.memory", "unit"]),
        ("acp_sandbox: {limits: {pids: 1.5}}", ["limits.pids", "whole"]),
        ("acp_sandbox: {credentials: [{mode: direct}]}", ["credentials", "`env`"]),
        ("acp_sandbox: {home_files: {../x: y}}", ["home_files", "relative"]),
        ("acp_sandbox:\n\tengine: docker", ["line 2", "spaces"]),
        ("acp_sandbox: {network: {allow: [*.a.example]}}", ["line 1", "quotes"]),
        ("# caf\xe9\nacp_sandbox: {}".encode("latin-1"), ["UTF-8"]),
        pytest.param("#" * (2 << 20), ["1 MiB"], id="huge"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(loaded, typed, said):
    with pytest.raises(UsageError) as caught:
        loaded(typed)
    assert all(words in str(caught.value) for words in ["policy.yaml", *said]), caught.value


def test_a_foreign_key_in_a_vendors_block_is_only_a_warning(loaded):
    (warning,) = loaded("junie_acp: {colour_theme: dark}", agent="junie").sources.warnings
    assert "colour_theme" in warning


def test_later_layers_win_and_policy_lists_add_up(loaded):
    text = """
acp_sandbox:
  permission: allow
  env: {A: common, B: common}
  network: {allow: [common.example], ca_bundle: ca.pem}
  credentials: [{env: JUNIE_API_KEY, mode: broker}]
  agents:
    junie: {permission: ask, env: {B: agent}, network: {allow: [agent.example]}, args: [--agent]}
junie_acp: {sandbox: podman, permission: smart, command: vendor, args: --one 'two words'}
"""
    options = {
        "flags": {"network.allow": ["flag.example"]},
        "environ": {"HERMES_JUNIE_ACP_COMMAND": "variable"},
    }
    settings = loaded(text, agent="junie", **options)
    assert (settings.permissions.permission, settings.container.engine) == ("smart", "podman")
    assert (settings.profile.command, settings.profile.args) == (
        ("variable",),
        ("--one", "two words"),
    )
    assert (settings.environment.env["A"], settings.environment.env["B"]) == ("common", "agent")
    assert settings.network.allow[-3:] == ("common.example", "agent.example", "flag.example")
    assert settings.network.ca_bundle == settings.sources.config_file.replace(
        "policy.yaml", "ca.pem"
    )
    assert [
        (c.mode, c.flag) for c in settings.environment.credentials if c.env == "JUNIE_API_KEY"
    ] == [("broker", None)]
    assert [source for source, _ in settings.sources.origins["network.allow"]][::3] == [
        "profile junie",
        "the command line",
    ]


def test_config_never_comes_from_the_workspace(rig, monkeypatch):
    rig.write(dict.fromkeys(("config.yaml", "acp-sandbox/config.yaml", ".acp-sandbox.yaml"), CLEAN))
    monkeypatch.chdir(rig.workspace)
    assert load().network.deny == ()
    rig.configure(network={"deny": ["a.example"]})
    assert load().network.deny == ("a.example",)


def test_in_our_own_file_any_key_of_ours_at_the_top_level_has_lost_its_indent(rig):
    rig.configure()
    rig.config_file.write_text("engine: kubernetes")
    with pytest.raises(UsageError, match="Indent it"):
        load()


@pytest.mark.parametrize("block", ["{sandbox: podman}", "{agents: {junie: {sandbox: podman}}}"])
def test_sandbox_names_the_engine_in_any_block(loaded, block):
    assert loaded(f"acp_sandbox: {block}", agent="junie").container.engine == "podman"


def test_every_shipped_profile_loads(rig):
    assert profile_names() == [
        *("claude", "codex", "copilot", "cursor", "gemini", "junie", "opencode", "shell", "vibe")
    ]
    assert all(load(agent=name).profile.command for name in profile_names())
