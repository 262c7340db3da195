"""The entries of `network.publish`, and the ports that are refused."""

import json

import pytest

from hermes_sandboxed_acp import cli
from hermes_sandboxed_acp.channel.host import MCP_PORT, PROXY_PORT
from hermes_sandboxed_acp.config import loader
from hermes_sandboxed_acp.errors import UsageError
from hermes_sandboxed_acp.network.publishing import check_published
from hermes_sandboxed_acp.turns.run_policy import run_policy, side_request_policy


def network(**keys):
    return loader.load(flags={f"network.{key}": value for key, value in keys.items()}).network


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (5173, "5173"),
        (" 5173:5173 ", "5173"),
        ("8080:5173", "8080:5173"),
        ("0:80", "0:80"),
        ("localhost:5173", "5173"),
        ("127.0.0.1:8080:80/TCP", "8080:80"),
    ],
)
def test_an_entry_has_one_spelling(rig, typed, meant):
    assert network(publish=[typed]).publish == (meant,)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("0.0.0.0:8080:80", "127.0.0.1 only"),
        ("[::]:8080:80", "127.0.0.1 only"),
        ("0.0.0.0:8080", "HOST_PORT:PORT"),
        ("0", "from 1 to 65535"),
        ("65536:80", "from 1 to 65535"),
        ("53/udp", "one TCP port"),
        ("3000-3010", "one TCP port"),
        ("3000, 3001", "one TCP port"),
        ("\N{ARABIC-INDIC DIGIT FIVE}", "one TCP port"),
        ({8080: 80}, "no space after the colon"),
    ],
)
def test_a_bad_entry_is_named(rig, typed, cause):
    with pytest.raises(UsageError, match=f"network.publish: .*{cause}"):
        network(publish=[typed])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"publish": [f"8080:{PROXY_PORT}"]}, "its own way out"),
        ({"publish": [f"0:{MCP_PORT}"]}, "its own way out"),
        ({"publish": ["0:5432"], "allow": ["localhost:5432"]}, "leads to this machine"),
        ({"publish": ["0:443"], "allow": ["127.0.0.1"]}, "leads to this machine"),
        ({"publish": ["5432:80"], "allow": ["localhost:5432"]}, "the place of localhost:5432"),
        (
            {"publish": ["8000"], "allow": ["*.test:8000"], "hosts": {"model.test": "localhost"}},
            "the place of model.test:8000",
        ),
        ({"publish": ["8080:80", "8080:81"]}, "both need port 8080"),
        ({"publish": list(range(3000, 3033))}, "at most 32"),
    ],
)
def test_a_way_in_never_meets_a_way_out(rig, keys, cause):
    with pytest.raises(UsageError, match=cause):
        check_published(network(**keys))


def test_ports_that_only_look_alike_are_published(rig):
    entries = ["8000", "0:80", "0:81", f"{PROXY_PORT}:82"]
    allow = ["localhost:5432", "api.example:8000", "model.test:8000"]
    found = network(publish=entries, allow=allow, hosts={"model.test": "192.0.2.1"})
    check_published(found)
    assert found.publish == tuple(entries)


def test_only_a_sandbox_that_works_on_the_project_publishes(rig):
    rig.configure(network={"publish": [5173]})
    agent, model = (loader.load(agent=name) for name in ("shell", "cursor"))
    for front in ("run", "exec", "serve", "hermes"):
        assert run_policy(agent, front, rig.workspace).settings.network.publish == ("5173",)
    assert not side_request_policy(agent, "hermes").settings.network.publish
    assert not run_policy(model, "hermes", rig.workspace).settings.network.publish


def test_policy_shows_each_port_with_its_source_and_refuses_as_a_run_does(rig, capfd):
    rig.configure(network={"publish": [5173]})
    policy = ["policy", "--agent", "shell", "--workspace", str(rig.workspace)]
    assert cli._status([*policy, "--json", "--publish", "8080:80"]) == 0
    rows = json.loads(capfd.readouterr().out)["settings"]
    sources = {row["value"]: row["source"] for row in rows if row["key"] == "network.publish"}
    assert list(sources) == ["5173", "8080:80"] and "config.yaml" in sources["5173"]

    assert cli._status([*policy, "--allow", "localhost:5173"]) == 2
    assert "leads to this machine" in capfd.readouterr().err
