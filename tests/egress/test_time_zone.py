"""The host's time zone, however the host states it."""

import zoneinfo
from pathlib import Path

import pytest

from hermes_sandboxed_acp.config.schema import EnvironmentSettings
from hermes_sandboxed_acp.sandbox import time_zone
from hermes_sandboxed_acp.sandbox.environment import agent_env, home_files
from hermes_sandboxed_acp.sandbox.time_zone import Zone, find_zone

NAME, RULE = "Pacific/Auckland", "NZST-12NZDT,M9.5.0,M4.1.0/3"
FILE = Path(zoneinfo.TZPATH[0], NAME)


@pytest.fixture
def etc(tmp_path, monkeypatch):
    monkeypatch.setattr(time_zone, "_LOCAL_TIME", tmp_path / "localtime")
    monkeypatch.setattr(time_zone, "_LOCAL_NAME", tmp_path / "timezone")
    return tmp_path


@pytest.mark.parametrize("tz", [NAME, f":{NAME}", str(FILE), f":{FILE}"])
def test_tz_may_be_a_name_or_a_path(etc, tz):
    assert find_zone(tz) == Zone(NAME, FILE.read_bytes())


def test_a_link_gives_the_name_unless_tz_is_set(etc):
    (etc / "localtime").symlink_to(FILE)
    assert find_zone(None).tz == NAME
    assert (find_zone(""), find_zone("EST5")) == (None, Zone("EST5"))


def test_a_copy_is_traced_to_its_name_whatever_a_stale_file_says(etc):
    (etc / "localtime").write_bytes(FILE.read_bytes())
    (etc / "timezone").write_text("Etc/UTC\n")
    assert find_zone(None).tz == NAME


def test_a_copy_from_another_database_keeps_its_stated_name_or_else_its_rule(etc):
    (etc / "localtime").write_bytes(FILE.read_bytes().replace(b"LMT", b"OLD"))
    assert find_zone(None) == Zone(RULE)
    (etc / "timezone").write_text(f"{NAME}\n")
    assert find_zone(None).tz == NAME


def test_tz_brings_no_other_file_in(etc):
    (etc / "notes").write_text("private\n")
    assert find_zone(None) is None and find_zone(str(etc / "notes")) is None
    assert find_zone(f"../zoneinfo/{NAME}").rules == find_zone("zone.tab").rules == b""


def test_the_configs_zone_wins():
    settings, host = EnvironmentSettings(env={"TZ": NAME}), {"TZ": "Asia/Tokyo"}
    assert agent_env(EnvironmentSettings(), host, {})["TZ"] == "Asia/Tokyo"
    assert agent_env(settings, host, {})["TZ"] == NAME
    assert home_files(settings, host)[f".acp-sandbox/zoneinfo/{NAME}"] == FILE.read_bytes()
