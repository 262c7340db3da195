"""Which folders may be caches, and what is evicted past the cap. None of it needs an engine."""

import asyncio
import os
import shutil
from pathlib import Path

import pytest

from hermes_sandboxed_acp.config import loader
from hermes_sandboxed_acp.config.caches import DEFAULT_CACHES
from hermes_sandboxed_acp.errors import UsageError
from hermes_sandboxed_acp.files import private_tidying
from hermes_sandboxed_acp.files.private_store import HeldStore, no_eviction
from hermes_sandboxed_acp.sandbox.caches import Caches
from hermes_sandboxed_acp.state import folder_key

MIB = 1 << 20


@pytest.mark.parametrize(
    ("agent", "entry"),
    [
        *(("shell", entry) for entry in (".", "./", "~", ".bashrc", ".m2", ".cargo", ".local")),
        *(("shell", entry) for entry in (".gradle/./init.d", ".config/pip", ".ssh", ".aws/sso")),
        ("junie", ".junie"),
        ("claude", ".claude/commands"),
        ("cursor", ".cursor/rules"),
        ("gemini", "~/.gemini/tmp"),
    ],
)
def test_a_cache_that_would_keep_settings_or_a_login_is_an_error(rig, agent, entry):
    rig.configure(workspace={"caches": [entry]})
    with pytest.raises(UsageError, match=r"workspace\.caches: .* would keep"):
        loader.load(agent=agent)


@pytest.mark.parametrize("agent", loader.shipped_names())
def test_every_shipped_agent_has_all_the_default_caches(rig, agent):
    assert set(loader.load(agent=agent).cache_folders()) == set(DEFAULT_CACHES)


def test_caches_are_added_and_never_nest_nor_hold_a_file_of_the_config(rig):
    files = {".m2/settings.xml": "", ".npm/mine": ""}
    rig.configure(workspace={"caches": ["~/.cache/", ".m2/build-cache"]}, home_files=files)

    folders = set(loader.load().cache_folders())

    assert {".cache", ".m2/build-cache", ".m2/repository"} <= folders
    assert not {".cache/pip", ".npm"} & folders


@pytest.fixture
def fill(rig):
    """Makes a workspace's store, with so many MiB. Each is more recently used than the last."""
    made = []

    def make(name, caches=0, dependencies=0):
        held = HeldStore(rig.folder / name)
        for folder, size in (("caches", caches), ("copy", dependencies)):
            (held.folder / folder).mkdir(exist_ok=True)
            (held.folder / folder / "file").write_bytes(os.urandom(size * MIB))
        (held.folder / "copy.listing").touch()
        held.release()
        made.append(name)
        os.utime(held.folder / "store.json", (len(made), len(made)))
        return held.folder

    return make


def evicted(cap):
    freed = private_tidying.keep_within(private_tidying.measured_stores(), int(cap * MIB))
    return [(Path(one.store.name).name, one.with_dependencies) for one in freed]


def test_old_caches_go_first_then_old_copies_and_the_latest_copy_never(fill):
    old, _, new = (fill(name, caches=1, dependencies=1) for name in ("old", "mid", "new"))

    assert evicted(6.5) == []
    assert evicted(5.5) == [("old", False)]
    assert (old / "copy/file").exists() and not (old / "caches").exists()
    assert evicted(3.5) == [("mid", False), ("old", True)]
    assert not old.exists()
    assert evicted(1.5) == [("mid", True), ("new", False)]
    assert evicted(0.5) == []
    assert os.listdir(new.parent) == [new.name] and (new / "copy/file").exists()


def test_a_store_in_use_stays_and_one_too_large_costs_the_others_nothing(rig, fill):
    fill("small", caches=1)
    fill("large", caches=3)
    held = HeldStore(rig.folder / "large")

    assert evicted(2) == []
    held.release()
    assert evicted(2) == [("large", False)]


def test_nothing_is_evicted_while_a_start_looks_for_its_stores(fill):
    fill("only", caches=2)

    async def during_a_start():
        async with no_eviction():
            return evicted(1)

    assert asyncio.run(during_a_start()) == []
    assert evicted(1) == [("only", False)]


def test_a_symlink_in_a_cache_is_neither_measured_nor_followed(rig, fill):
    rig.write({"mine": os.urandom(4 * MIB)})
    store = fill("only", caches=1)
    (store / "caches/link").symlink_to(rig.workspace)
    (store / "caches/locked/inner").mkdir(parents=True)
    (store / "caches/locked").chmod(0)

    assert evicted(2) == []
    assert evicted(0.5) == [("only", False)]
    assert os.listdir(rig.workspace) == ["mine"] and os.listdir(store.parent) == [store.name]


def test_a_store_is_measured_again_only_after_a_use(rig, fill):
    store = fill("only", caches=1)
    assert evicted(2) == []
    (store / "caches/more").write_bytes(os.urandom(2 * MIB))

    assert evicted(2) == []
    HeldStore(rig.folder / "only").release()
    assert evicted(2) == [("only", False)]


def test_a_sandbox_that_ends_applies_the_cap_when_it_is_due_and_says_so(rig, fill, monkeypatch):
    class Elsewhere:
        shares_state = False

    class Notices(list):
        tell = list.append

        def tell_once(self, root, message):
            assert "Caches are not kept" in message

    def run(free):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=free))
        caches = Caches(loader.load(), notices := Notices())
        assert caches.lay_out(rig.workspace, [], Elsewhere, (0, 0)) == []
        asyncio.run(caches.close())
        return "".join(notices)

    rig.configure(limits={"kept": "32m"})
    usage = shutil.disk_usage(rig.folder)
    old = fill("old", dependencies=33)

    assert run(free=900 * MIB) == run(free=899 * MIB) == ""
    told = run(free=890 * MIB)
    assert f"dependency copies of {rig.folder / 'old'}" in told and "limits.kept" in told
    assert not old.exists() and (old.parent / folder_key(rig.workspace)).exists()


def test_prune_shows_the_stores_and_frees_them_on_request(rig, fill):
    def prune(*flags):
        done = rig.cli("prune", *flags, env={"DOCKER_HOST": "unix:///absent.sock"})
        return done.stdout + done.stderr

    here, gone = fill("project", caches=1, dependencies=2), fill("deleted", caches=1)

    shown = prune()
    assert f"{rig.workspace}: 1.0 MiB of caches, 2.0 MiB of dependency copies" in shown
    assert "of 20.0 GiB (limits.kept)" in shown and not gone.exists()
    assert f"Removed the caches of {rig.workspace} (1.0 MiB)" in prune("--caches")
    assert (here / "copy/file").exists() and not (here / "caches").exists()
    prune("--all")
    assert not here.exists()
