"""The plugin as Hermes' own loader, scanner and auxiliary client see it."""

import importlib.util
import shutil
import subprocess
from pathlib import Path

import pytest

from hermes_sandboxed_acp.config.loader import load, profile_names

PLUGIN = Path(__file__).parents[2] / "hermes-plugin"

_spec = importlib.util.spec_from_file_location("takeover", PLUGIN / "takeover.py")
takeover = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(takeover)


def test_the_plugins_own_tables_match_the_profiles(rig):
    assert list(takeover.SHIPPED) == profile_names()
    profiles = {name: load(agent=name) for name in profile_names()}
    assert {name: (p.vendor_block, p.aliases) for name, p in profiles.items() if p.aliases} == takeover.VENDORS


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
names = ["junie-acp", "junie", "jetbrains-junie-acp", "junie-acp-agent", "cursor", "mine-acp-sandboxed"]
found = [getattr(providers.get_provider_profile(name), "name", None) for name in names]
jev = type(providers.get_provider_profile("typesafe-jev")).__name__
print(json.dumps([found, jev, [name for name in sys.modules if name.startswith(("hermes_sandboxed", "docker"))]]))
"""
    hermes.configure(junie_acp={"sandbox": "docker"}, acp_sandbox={"agents": {"mine": {"image": "mine"}}})
    assert hermes.python(source) == [["junie-acp-sandboxed"] * 4 + [None, "mine-acp-sandboxed"], "Vendor", []]

    (hermes.home / "config.yaml").write_text("junie_acp:\n  sandbox: docker\n broken: [\n")
    assert hermes.python(source)[0][:2] == ["junie-acp-sandboxed"] * 2


def test_hermes_side_requests_and_model_list(hermes, rig):
    source = """
import asyncio, json, os, providers
from agent.auxiliary_client import async_call_llm, call_llm
from hermes_cli.models import provider_model_ids
from tools.approval_smart import _smart_approve

hello = [{"role": "user", "content": "Hi"}]
junie, cursor, jev = map(providers.get_provider_profile, ["junie-acp-sandboxed", "cursor-acp-sandboxed", "typesafe-jev"])
facts = {"approval": _smart_approve("rm -rf /tmp/x", "delete"), "unused": cursor.fetch_models()}
facts["started"] = os.path.exists(os.environ["ACP_SANDBOX_HOME"] + "/runs") or "docker" in __import__("sys").modules
facts["models"] = provider_model_ids("junie-acp-sandboxed")
facts["title"] = call_llm(task="title_generation", messages=hello, timeout=200).choices[0].message.content
facts["awaited"] = asyncio.run(async_call_llm(task="compression", messages=hello)).choices[0].message.content
os.environ["DOCKER_HOST"] = "unix:///no.sock"
facts["cached"], facts["no engine"] = junie.fetch_models(), cursor.discover_models()
try:
    jev.create_client().chat.completions.create(model="jev-latest", messages=hello)
except Exception as error:
    facts["jev"] = error.code
print(json.dumps(facts))
"""
    facts = hermes.python(source)
    assert set(facts.pop("models")) == {"default", "small", "large"}
    assert facts == {
        "approval": "escalate",
        "unused": None,
        "started": False,
        "title": "Hello.",
        "awaited": "Hello.",
        "cached": ["small", "large"],
        "no engine": [],
        "jev": "not_an_approval",
    }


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


def test_without_hermes_the_command_says_where_to_install(rig):
    done = rig.cli("install-hermes")
    assert done.returncode == 2 and f"pip install {PLUGIN.parent}" in done.stderr


def test_a_plugin_installed_from_git_names_that_source_when_the_package_is_missing(hermes, rig):
    hermes.install("--remove")
    repository = rig.folder / "repository"
    shutil.copytree(PLUGIN, repository / "hermes-plugin", ignore=shutil.ignore_patterns("__pycache__"))
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@b.test commit -qm a && git rev-parse HEAD"
    revision = subprocess.check_output(commit, shell=True, cwd=repository, text=True).strip()
    done = hermes.command("hermes", "plugins", "install", f"file://{repository}#hermes-plugin", "--no-enable")
    assert done.returncode == 0, done.output

    source = """
import json, sys, providers
sys.modules["hermes_sandboxed_acp"] = None
try:
    providers.get_provider_profile("junie-acp-sandboxed").create_client().chat.completions.create(messages=[])
except Exception as error:
    print(json.dumps(str(error)))
"""
    assert hermes.python(source).endswith(f"-m pip install git+file://{repository}@{revision}")
