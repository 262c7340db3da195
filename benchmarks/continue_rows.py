"""What it costs to keep a conversation for later, and to share files of the home."""

import asyncio
import time
from collections.abc import Iterator

from common import fresh_rig
from harness import Row, at_most, medians
from support import puppet

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.turns.conversation import Conversation

# Codex and Claude each write a little over 100 kB in their first turn.
FILL_SESSION = "open(f'{SESSIONS}/{session}', 'a').write('x' * 150_000)"


def _kept_run() -> Row:
    async def run(key: str | None) -> None:
        conversation = Conversation(load(), rig.workspace, key=key)
        try:
            await conversation.prompt(await conversation.resume(), FILL_SESSION, final=True)
        finally:
            await conversation.close()

    with fresh_rig() as rig, asyncio.Runner() as loop:
        puppet.install(rig)
        kept, unkept = medians(
            lambda: loop.run(run(f"run:{time.time()}")), lambda: loop.run(run(None))
        )
    return at_most(
        "A run that saves a session of 150 kB, against one that does not", kept, unkept, 1.1
    )


def _shared_skills() -> Row:
    with fresh_rig() as rig:
        for number in range(200):
            skill = rig.home / f".claude/skills/skill-{number // 5}/part-{number}.md"
            skill.parent.mkdir(parents=True, exist_ok=True)
            skill.write_text("Read the whole file before you change it.\n" * 100)
        sharing = rig.folder / "sharing.yaml"
        sharing.write_text("acp_sandbox: {share: [.claude]}")
        shared, plain = medians(
            lambda: rig.exec("ls ~/.claude/skills", "--config", sharing).check_returncode(),
            lambda: rig.exec("ls ~").check_returncode(),
        )
    return at_most("`exec` with 200 shared files, against none", shared, plain, 1.3)


def rows() -> Iterator[Row]:
    yield _kept_run()
    yield _shared_skills()
