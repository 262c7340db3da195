"""The plugin as Hermes' own loader, scanner and auxiliary client see it."""

import importlib.util
import json
import shutil
from pathlib import Path

import pytest
from support.hermes import KEYS, REPORT, play, report_in

from hermes_sandboxed_acp.config.loader import load, profile_names

PLUGIN = Path(__file__).parents[2] / "hermes-plugin"

_spec = importlib.util.spec_from_file_location("takeover", PLUGIN / "takeover.py")
takeover = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(takeover)


def test_the_plugins_own_tables_match_the_profiles(rig):
    assert list(takeover.SHIPPED) == profile_names()
    profiles = {name: load(agent=name) for name in profile_names()}
    assert {
        name: (p.profile.vendor_block, p.hermes.aliases)
        for name, p in profiles.items()
        if p.hermes.aliases
    } == takeover.VENDORS


@pytest.mark.parametrize(
    ("config", "taken"),
    [
        ({}, False),
        ({"junie_acp": {"permission": "allow"}, "cursor_acp": {"sandbox": "docker"}}, False),
        ({"junie_acp": {"sandbox": False}}, False),
        ({"junie_acp": {"sandbox": "Off"}, "acp_sandbox": {"sandbox": "docker"}}, False),
        ({"junie_acp": {"sandbox": "Docker"}}, True),
        ({"junie_acp": {"sandbox": True}}, True),
        ({"junie_acp": {"sandbox": "dokcer"}}, True),
        ({"junie_acp": {"Sandbox": "docker"}}, True),
        ({"junie_acp": "sandbox:docker"}, True),
        ({"junie_acp": None, "sandbox": "docker"}, True),
        ({"junie-acp": {"sandbox": "docker"}}, True),
        ({"junie_acp.sandbox": "docker"}, True),
        ({"acp_sandbox": {"agents": {"junie": {"sandbox": "podman"}}}}, True),
    ],
)
def test_a_mistyped_line_still_takes_the_names(config, taken):
    assert ("junie-acp" in takeover.aliases("junie", config)) == taken


def test_names_resolve_to_us_whatever_the_order_and_loading_imports_nothing_of_the_package(hermes):
    hermes.add_vendor_plugin(folder="zz-loaded-last")
    hermes.add_vendor_plugin("typesafe-jev", (), folder="a-loaded-first")
    source = """
import json, sys, providers
names = ["junie-acp", "junie", "jetbrains-junie-acp", "junie-acp-agent"]
names += ["cursor", "mine-acp-sandboxed"]
found = [getattr(providers.get_provider_profile(name), "name", None) for name in names]
jev = type(providers.get_provider_profile("typesafe-jev")).__name__
imported = [name for name in sys.modules if name.startswith(("hermes_sandboxed", "docker"))]
print(json.dumps([found, jev, imported]))
"""
    hermes.configure(
        junie_acp={"sandbox": "docker"}, acp_sandbox={"agents": {"mine": {"image": "mine"}}}
    )
    assert hermes.python(source) == [
        ["junie-acp-sandboxed"] * 4 + [None, "mine-acp-sandboxed"],
        "Vendor",
        [],
    ]

    (hermes.home / "config.yaml").write_text("junie_acp:\n  sandbox: docker\n broken: [\n")
    assert hermes.python(source)[0][:2] == ["junie-acp-sandboxed"] * 2


def test_hermes_side_requests_and_model_list(hermes, rig):
    source = """
import asyncio, json, os, providers
from agent.auxiliary_client import async_call_llm, aux_progress_hook, call_llm
from hermes_cli.models import provider_model_ids
from tools.approval_smart import _smart_approve

hello = [{"role": "user", "content": "Hi"}]
names = ["junie-acp-sandboxed", "cursor-acp-sandboxed", "typesafe-jev"]
junie, cursor, jev = map(providers.get_provider_profile, names)
facts = {"approval": _smart_approve("rm -rf /tmp/x", "delete"), "unused": cursor.fetch_models()}
facts["started"] = os.path.exists(os.environ["ACP_SANDBOX_HOME"] + "/audit")
facts["models"] = provider_model_ids("junie-acp-sandboxed")
title = call_llm(task="title_generation", messages=hello, timeout=200)
facts["title"] = title.choices[0].message.content
awaited = asyncio.run(async_call_llm(task="compression", messages=hello))
facts["awaited"] = awaited.choices[0].message.content
with aux_progress_hook(lambda: None):  # makes Hermes stream
    facts["streamed"] = call_llm(task="compression", messages=hello).choices[0].message.content
os.environ["DOCKER_HOST"] = "unix:///no.sock"
facts["cached"], facts["no engine"] = junie.fetch_models(), cursor.discover_models()
try:
    jev.create_client().chat.completions.create(model="jev-latest", messages=hello)
except Exception as error:
    facts["jev"] = error.code
print(json.dumps(facts))
"""
    facts = hermes.python(source)
    assert (rig.state / "audit").exists()  # so its absence earlier means that no agent had started
    assert set(facts.pop("models")) == {"junie", "small", "large"}
    assert facts == {
        "approval": "escalate",
        "unused": None,
        "started": False,
        "title": "Hello.",
        "awaited": "Hello.",
        "streamed": "Hello.",
        "cached": ["small", "large"],
        "no engine": [],
        "jev": "not_an_approval",
    }


def test_the_model_names_that_we_list_and_teach_stay_with_the_sandbox(hermes):
    source = f"""
import json, hermes_cli.models, hermes_constants, providers
from agent.reasoning_timeouts import get_reasoning_stale_timeout_floor as timer_for
from hermes_cli.model_switch import switch_model
from hermes_sandboxed_acp.hermes import host, model_cache

def provider_after(typed, agent):
    name = agent + "-acp-sandboxed"
    switched = switch_model(typed, name, "large", "acp://" + name, name)
    return switched.success and switched.target_provider

host.home()
facts = {{}}
for agent in {takeover.SHIPPED}:
    model_cache.store(agent, ["default", "large"])
    listed = hermes_cli.models.provider_model_ids(agent + "-acp-sandboxed")
    facts[agent] = [listed, [provider_after(name, agent) for name in listed], timer_for(agent)]
control = provider_after("default", "junie")
with (hermes_constants.get_hermes_home() / "config.yaml").open("a") as config:
    config.write("moa: {{presets: {{default: {{enabled: false}}}}}}")
print(json.dumps([facts, control, provider_after("default", "junie")]))
"""
    facts, control, without_moa = hermes.python(source)
    assert facts == {
        agent: [[agent, "large"], [f"{agent}-acp-sandboxed"] * 2, None]
        for agent in takeover.SHIPPED
    }
    assert (control, without_moa) == ("moa", "junie-acp-sandboxed")


def test_nothing_starts_early_for_another_provider_or_when_it_is_turned_off(hermes):
    source = """
import json, sys, types, hermes_constants, providers
from hermes_cli.plugins import get_plugin_manager

kind = type(providers.get_provider_profile("junie-acp-sandboxed"))
warming = sys.modules[kind.__module__].warming

def start(provider):
    get_plugin_manager()._cli_ref = types.SimpleNamespace(
        _app=True, requested_provider=provider, model="junie", session_id="1",
        enabled_toolsets=[], disabled_toolsets=[],
    )
    warming._warm_up(kind)

start("openrouter")
facts = ["hermes_sandboxed_acp" in sys.modules]
from hermes_sandboxed_acp.hermes.pool import POOL
POOL.warm_up = lambda key, request: facts.append(request.policy.settings.profile.agent)
start("junie-acp-sandboxed")
with (hermes_constants.get_hermes_home() / "config.yaml").open("a") as config:
    config.write("junie_acp: {warm_start: false}")
start("junie-acp-sandboxed")
print(json.dumps(facts))
"""
    assert hermes.python(source) == [False, "junie"]


def test_a_gateway_that_serves_several_profiles_uses_each_ones_own_config_and_key(hermes, rig):
    other = rig.folder / "other-profile"
    shutil.copytree(hermes.home, other)
    (other / ".env").write_text("JUNIE_API_KEY=perm-the-other-profiles-key\n")
    with (other / "config.yaml").open("a") as config:
        config.write("junie_acp: {sandbox: docker, args: --other}\n")
    source = f"""
import json, pathlib, providers, hermes_constants
from agent import secret_scope

home = pathlib.Path({str(other)!r})
secret_scope.set_multiplex_active(True)
hermes_constants.set_hermes_home_override(home)
secret_scope.set_secret_scope(secret_scope.build_profile_secret_scope(home), profile_home=str(home))
client = providers.get_provider_profile("junie-acp").create_client()
prompt = {play([["shell", "env"], REPORT])!r}
reply = client.chat.completions.create(messages=[dict(role="user", content=prompt)])
print(json.dumps(reply.choices[0].message.content))
"""
    facts = report_in(hermes.python(source, env=KEYS))
    assert facts["argv"][1:] == ["--other"]
    assert "JUNIE_API_KEY=perm-the-other-profiles-key" in facts["output"]
    assert KEYS["JUNIE_API_KEY"] not in facts["output"]


def test_installing_passes_hermes_scanner_adds_the_skill_and_is_undone(hermes):
    source = f"""
import json, pathlib
from tools.plugin_guard import scan_plugin
from tools.skills_tool import skills_list
scan = scan_plugin(pathlib.Path({str(PLUGIN)!r}))
print(json.dumps([scan.verdict, [finding.severity for finding in scan.findings], skills_list()]))
"""
    assert hermes.install().returncode == 0  # over the fixture's
    verdict, severities, skills = hermes.python(source)
    assert verdict == "safe" and not {"high", "critical"} & set(severities)
    assert "sandboxed-agent" in skills

    assert hermes.install("--remove").returncode == 0
    assert not [*hermes.home.glob("plugins/*sandboxed*"), *hermes.home.rglob("sandboxed-agent")]


def test_on_native_windows_the_plugin_says_to_use_wsl(hermes):
    source = """
import json, sys, providers
client = providers.get_provider_profile("junie-acp-sandboxed").create_client()
sys.platform = "win32"
try:
    client.chat.completions.create(messages=[])
except Exception as error:
    print(json.dumps(str(error)))
"""
    assert "Use WSL" in hermes.python(source)


def test_without_hermes_the_command_says_where_to_install(rig):
    done = rig.cli("install-hermes")
    assert done.returncode == 2 and f"pip install {PLUGIN.parent}" in done.stderr


def test_a_plugin_installed_from_git_names_that_source_when_the_package_is_missing(hermes):
    assert hermes.install("--remove").returncode == 0
    # What `hermes plugins install` leaves. In this build the command itself needs the internet.
    shutil.copytree(PLUGIN, hermes.home / "plugins/sandboxed-acp")
    record = {
        "pinned": False,
        "revision": "960c4ea6",
        "source": "https://git.example/sandbox.git#hermes-plugin",
    }
    (hermes.home / "plugins/.install-metadata.json").write_text(
        json.dumps({"sandboxed-acp": record})
    )

    source = """
import json, sys, providers
sys.modules["hermes_sandboxed_acp"] = None
try:
    providers.get_provider_profile("junie-acp-sandboxed").create_client().chat.completions.create(messages=[])
except Exception as error:
    print(json.dumps(str(error)))
"""
    assert hermes.python(source).endswith(
        "-m pip install git+https://git.example/sandbox.git@960c4ea6"
    )
