"""What the plugin adds to Hermes' start, and turns against Hermes' unsandboxed ACP client."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import Row, at_most, medians, show
from run_rows import on_the_host
from support.hermes import Hermes
from support.hermes_turns import until_idle
from support.model import UNSCRIPTED_REPLY, ScriptedModel
from support.rig import Rig

from hermes_sandboxed_acp.config.loader import load

MODEL = "gemini-2.5-pro"
# How long the user takes to type their first message. It is not counted, on either side.
TYPING_SECONDS = 8

# Importing Hermes loads the user's plugins, so the clock goes round that step of its own start.
_LOAD_PLUGINS = """
import time, providers
scan, spent = providers._scan_home_layer, []
def timed_scan(*arguments):
    providers._scan_home_layer = scan
    began = time.perf_counter()
    scan(*arguments)
    spent.append(time.perf_counter() - began)
providers._scan_home_layer = timed_scan
import hermes_cli.main
providers.list_providers()
print(spent[0])
"""

_TEN_TURNS = """
import time, types, providers, hermes_cli.auth, agent.copilot_acp_client
profile = providers.get_provider_profile({provider!r})
if {typing}:
    # This is the call that the plugin makes once Hermes' terminal is up.
    from hermes_sandboxed_acp.hermes.provider import warm_up
    toolsets = dict(enabled_toolsets=[], disabled_toolsets=[])
    terminal = types.SimpleNamespace(session_id="benchmark", model={model!r}, **toolsets)
    warm_up("gemini", (), terminal)
    time.sleep({typing})
began = time.perf_counter()
client, history = profile.create_client(**{launch!r}), []
for turn in range(10):
    history.append({{"role": "user", "content": f"Turn {{turn}}"}})
    body = profile.build_extra_body(session_id="benchmark")
    reply = client.chat.completions.create(
        model={model!r}, messages=history, extra_body=body, timeout=300.0
    )
    history.append({{"role": "assistant", "content": reply.choices[0].message.content}})
    assert {expected!r} in history[-1]["content"], history
print(time.perf_counter() - began)
"""


def _hermes(folder: Path, *, plugin: bool) -> Hermes:
    folder.mkdir()
    hermes = Hermes(Rig(folder))
    (hermes.home / "config.yaml").write_text("model: {provider: copilot-acp}\n")
    # Hermes pays once for having any user plugin at all, so the baseline has an empty one.
    empty = hermes.home / "plugins/empty"
    empty.mkdir(parents=True)
    (empty / "plugin.yaml").write_text("name: empty\nkind: model-provider\n")
    (empty / "__init__.py").touch()
    if plugin:
        hermes.install().check_returncode()
    return hermes


def _start_row(ours: Hermes, plain: Hermes) -> Row:
    with_plugin, without = medians(
        lambda: ours.python(_LOAD_PLUGINS), lambda: plain.python(_LOAD_PLUGINS)
    )
    added = with_plugin - without
    work = "Hermes loads its user plugins, ours unused"
    return Row(
        work,
        show(with_plugin),
        show(without),
        f"{show(added)} more",
        "at most 30 ms more",
        added <= 0.030,
    )


def gemini_on_the_host(folder: Path) -> dict:
    command = on_the_host("gemini", folder) / "gemini"
    return {"command": str(command), "args": ["--acp", "-m", MODEL]}


def _first_reply(hermes: Hermes, env: dict) -> float:
    """From the Enter key to the reply on the screen, in Hermes' own terminal."""
    with hermes.terminal(env=env) as terminal:
        until_idle(terminal)
        typed = time.monotonic() + TYPING_SECONDS
        terminal.until(lambda: time.monotonic() > typed)
        terminal.enter("Hello")
        began = time.perf_counter()
        terminal.wait_for(UNSCRIPTED_REPLY)
        return time.perf_counter() - began


def _faster(work: str, sandboxed: float, unsandboxed: float, target: int) -> Row:
    ratio = unsandboxed / sandboxed
    times = show(sandboxed), show(unsandboxed)
    return Row(work, *times, f"{ratio:.1f}x faster", f"at least {target}x faster", ratio >= target)


def _conversation_rows(ours: Hermes, plain: Hermes, folder: Path) -> list[Row]:
    profile, launch = load(agent="gemini"), gemini_on_the_host(folder)
    for name, content in profile.environment.home_files.items():
        (plain.rig.home / name).parent.mkdir(parents=True, exist_ok=True)
        (plain.rig.home / name).write_text(content)

    def ten_turns(hermes: Hermes, provider: str, launch: dict, env: dict, typing: int = 0) -> float:
        source = _TEN_TURNS.format(
            provider=provider, launch=launch, model=MODEL, expected=UNSCRIPTED_REPLY, typing=typing
        )
        return hermes.python(source, env=env)

    with (
        ScriptedModel(ours.rig.folder) as behind_tls,
        ScriptedModel(plain.rig.folder, tls=False) as local,
    ):
        ours.configure(
            model={"provider": "gemini-acp-sandboxed", "default": MODEL},
            acp_sandbox={"network": behind_tls.network},
        )
        plain.configure(model={"provider": "copilot-acp", "default": MODEL})
        host_env = {**profile.environment.env, **local.env, "GOOGLE_GEMINI_BASE_URL": local.url}
        host_env["PATH"] = f"{folder}/node/bin:{plain.env['PATH']}"
        # Hermes ignores these two as exported variables once it has this file.
        (plain.home / ".env").write_text(
            f"HERMES_COPILOT_ACP_COMMAND={launch['command']}\n"
            f"HERMES_COPILOT_ACP_ARGS={' '.join(launch['args'])}\n"
        )
        first_replies = medians(
            lambda: _first_reply(ours, behind_tls.env),
            lambda: _first_reply(plain, host_env),
            rounds=3,
        )
        warm, cold, unsandboxed = medians(
            lambda: ten_turns(ours, "gemini-acp-sandboxed", {}, behind_tls.env, TYPING_SECONDS),
            lambda: ten_turns(ours, "gemini-acp-sandboxed", {}, behind_tls.env),
            lambda: ten_turns(plain, "copilot-acp", launch, host_env),
            rounds=3,
            warm_up=0,
        )
    work = "Ten-turn conversation, real Gemini CLI, through Hermes' clients"
    return [
        at_most("First reply in Hermes' terminal, real Gemini CLI", *first_replies, 0.5),
        _faster(f"{work}, started while the user types", warm, unsandboxed, 10),
        _faster(f"{work}, from cold", cold, unsandboxed, 5),
    ]


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ours, plain = _hermes(folder / "ours", plugin=True), _hermes(folder / "plain", plugin=False)
        yield _start_row(ours, plain)
        yield from _conversation_rows(ours, plain, folder)
