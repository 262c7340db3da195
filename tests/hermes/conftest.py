import os

import pytest
import yaml
from support.hermes import KEYS, Hermes, vendor_image

from hermes_sandboxed_acp import state
from hermes_sandboxed_acp.hermes import host, pool
from hermes_sandboxed_acp.hermes import provider as entry

# They need an account and the internet, and run by the command in docs/hermes.md.
collect_ignore = ["live"]


@pytest.fixture
def hermes(rig):
    hermes = Hermes(rig)
    hermes.configure()
    installed = hermes.install()
    assert installed.returncode == 0, installed.stderr
    return hermes


class Provider:
    """Our side of a request, in this process and with real containers.

    Only the look-ups in Hermes are replaced.
    """

    def __init__(self, rig, monkeypatch):
        self.rig, self._begin = rig, entry.begin
        self.home, self.folder = rig.home / ".hermes", rig.workspace
        self.environ, self.hermes_config = dict(KEYS), {}
        self.pool = pool.Pool()
        self.configure()
        monkeypatch.setattr(entry, "POOL", self.pool)
        monkeypatch.setattr(host, "home", self._bind_home)
        monkeypatch.setattr(host, "working_folder", lambda: self.folder)
        monkeypatch.setattr(host, "environment", lambda: {**os.environ, **self.environ})
        monkeypatch.setattr(
            host, "setting", lambda section, key: self.hermes_config.get(f"{section}.{key}")
        )

    def _bind_home(self):
        state.bound_hermes_home.set(self.home)
        return self.home

    def configure(self, **keys):
        block = {"image": vendor_image(), "trailing_text": 0, **keys}
        self.home.mkdir(exist_ok=True)
        (self.home / "config.yaml").write_text(
            yaml.safe_dump({"junie_acp": block, "cursor_acp": dict(block)})
        )

    def begin(
        self,
        messages,
        *,
        agent="junie",
        conversation="one",
        review=False,
        terminal=False,
        tools=(),
        **request,
    ):
        messages = (
            [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
        )
        note = {"conversation": conversation, "review": review, "terminal": terminal}
        request["extra_body"] = {"acp_sandbox": note}
        request["tools"] = [
            {"type": "function", "function": {"name": name, "parameters": {}}} for name in tools
        ]
        return self._begin(agent, (), {"messages": messages, **request})

    def ask(self, messages, **request):
        return self.begin(messages, **request).for_hermes()

    def chat(self, history, text=None, **request):
        """Adds to `history` as Hermes does, and returns the reply."""
        if text:
            history.append({"role": "user", "content": text})
        response = self.ask(list(history), **request)
        message = response.choices[0].message
        calls = [
            {"id": call.id, "function": vars(call.function)} for call in message.tool_calls or ()
        ]
        history += response.hermes_projected_messages
        history.append({"role": "assistant", "content": message.content, "tool_calls": calls})
        return message


@pytest.fixture
def provider(rig, monkeypatch):
    provider = Provider(rig, monkeypatch)
    yield provider
    provider.pool.close()
    state.bound_hermes_home.set(None)
