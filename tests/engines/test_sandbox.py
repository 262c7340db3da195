"""A sandbox's states, and the environment that it gives the agent."""

import asyncio

import pytest
from support.rig import IMAGE

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.config.network import Credential
from hermes_sandboxed_acp.config.schema import EnvironmentSettings
from hermes_sandboxed_acp.errors import AgentError
from hermes_sandboxed_acp.files.mount.workspace import MountedWorkspace
from hermes_sandboxed_acp.sandbox.environment import agent_env
from hermes_sandboxed_acp.sandbox.lifecycle import Sandbox, new_reporter
from hermes_sandboxed_acp.sandbox.states import State


def new_sandbox(rig):
    settings = load(flags={"image": IMAGE})
    return Sandbox(settings, rig.workspace, new_reporter(settings, {}, print))


def test_nothing_is_spawned_before_the_mounts_are_verified(rig, monkeypatch):
    sandbox, enter, refused_in = new_sandbox(rig), MountedWorkspace.enter, []

    async def spawn_too_early(workspace, channel):
        with pytest.raises(AgentError, match="not yet checked"):
            await sandbox.spawn(["true"])
        refused_in.append(sandbox.state)
        await enter(workspace, channel)

    async def main():
        async with sandbox:
            return (await (await sandbox.spawn(["true"])).wait()).status

    monkeypatch.setattr(MountedWorkspace, "enter", spawn_too_early)

    assert (asyncio.run(main()), refused_in) == (0, [State.PREPARING])
    assert sandbox.state is State.CLOSED


def test_a_sandbox_that_is_closed_while_its_container_is_created_leaves_none(rig, monkeypatch):
    sandbox = new_sandbox(rig)
    start = sandbox._engine.start

    async def start_and_be_closed(*arguments):
        container = await start(*arguments)
        assert rig.containers()
        await sandbox.close()
        return container

    monkeypatch.setattr(sandbox._engine, "start", start_and_be_closed)

    with pytest.raises(AgentError, match="is closed"):
        asyncio.run(sandbox.launch())
    assert rig.leaves_no_container()


def test_pass_env_cannot_undo_the_broker():
    credentials = (Credential(env="KEY", hosts=("api.test",)), Credential(env="UNUSED"))
    settings = EnvironmentSettings(pass_env=("KEY", "UNUSED", "PLAIN"), credentials=credentials)
    host = {"KEY": "real", "UNUSED": "real", "PLAIN": "passed", "OTHER": "stays out"}

    env = agent_env(settings, host | {"TZ": "UTC"}, {"KEY": "placeholder"})

    assert env == {"KEY": "placeholder", "PLAIN": "passed", "TZ": "UTC"}
