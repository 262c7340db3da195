"""Real Hermes processes with our plugin, and the image of the scripted Junie and Cursor."""

import contextlib
import functools
import hashlib
import io
import json
import os
import pty
import re
import select
import subprocess
import tarfile
import termios
import time
from pathlib import Path

import yaml

from support.rig import IMAGE, SUPPORT, engine

KEYS = {
    "JUNIE_API_KEY": "perm-dummy-junie-key-0123456789",
    "CURSOR_API_KEY": "dummy-cursor-key-0123456789",
}
REPORT = ["report"]

_SDK = (
    "acp",
    "pydantic",
    "pydantic_core",
    "annotated_types",
    "typing_inspection",
    "typing_extensions.py",
)
_DOCKERFILE = f"FROM {IMAGE}\nCOPY root /\n"

# A stand-in for a vendor's own plugin. Its agent would run on the host, so any use leaves a mark.
_VENDOR_PLUGIN = """
import pathlib, sys
from types import SimpleNamespace as Object
from providers import register_provider
from providers.base import ProviderProfile

def create(**request):
    pathlib.Path({mark!r}).touch()
    message = Object(content="On the host.", tool_calls=None)
    choice = Object(message=message, finish_reason="stop")
    return Object(choices=[choice], model="default", usage=None)

class Vendor(ProviderProfile):
    def create_client(self, **_):
        chat = Object(completions=Object(create=create))
        return Object(chat=chat, api_key=self.name, base_url=self.base_url,
                      is_closed=False, close=lambda: None)

register_provider(Vendor(name={name!r}, aliases={aliases!r}, auth_type="external_process",
                         base_url="acp://vendor", process_command=sys.executable))
"""

# The steps by which Hermes gets from a model's reply to what its gateway attaches or fetches.
_EXTRACT = """
import json, os, sys
from agent.agent_runtime_helpers import strip_think_blocks
from agent.redact import redact_sensitive_text
from gateway.platforms.base import BasePlatformAdapter as Gateway

def extracted(reply):
    files, urls = [], []
    stripped = strip_think_blocks(None, reply)
    for text in (reply, stripped, redact_sensitive_text(stripped, force=True)):
        tagged, text = Gateway.extract_media(text)
        images, text = Gateway.extract_images(text)
        files += [path for path, _ in tagged + Gateway.extract_media(text)[0]]
        files += Gateway.extract_local_files(text)[0]
        urls += [url for url, _ in images]
    return sorted({*filter(os.path.isfile, files), *urls})

print(json.dumps([extracted(reply) for reply in json.load(open(sys.argv[1]))]))
"""


def venv(variable="ACP_SANDBOX_TEST_HERMES"):
    assert variable in os.environ, (
        f"{variable} must name a virtual environment with Hermes; scripts/test makes it."
    )
    return Path(os.environ[variable])


def play(*rounds):
    """A prompt for the scripted agents. Each round is one prompt's list of `[step, argument…]`."""
    return "PLAY:" + json.dumps(rounds).encode().hex()


def call(name, /, **arguments):
    return ["say", f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"]


def report_in(text):
    found = re.search(r"REPORT:([0-9a-f]+)\.", text)
    assert found, text
    return json.loads(bytes.fromhex(found[1]))


@functools.cache
def vendor_image():
    """The base image, plus the scripted agent and the ACP SDK of Hermes' environment."""
    packages, agent = next(venv().glob("lib/*/site-packages")), SUPPORT / "scripted_vendor.py"
    recipe = agent.read_bytes() + engine().images.get(IMAGE).id.encode()
    tag = f"acp-sandbox-test:vendors-{hashlib.sha256(recipe).hexdigest()[:12]}"
    if engine().images.list(tag):
        return tag
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        for name in _SDK:
            archive.add(packages / name, f"root/opt/sdk/{name}")
        programs = dict.fromkeys(
            ("root/usr/local/bin/junie", "root/usr/local/bin/cursor-agent"), agent.read_bytes()
        )
        for name, content in {"Dockerfile": _DOCKERFILE.encode(), **programs}.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    context.seek(0)
    engine().images.build(fileobj=context, custom_context=True, tag=tag, rm=True)
    return tag


class Hermes:
    def __init__(self, rig, environment=None):
        self.rig, self.venv = rig, environment or venv()
        self.home = rig.folder / "hermes-home"
        self.home.mkdir()
        self.env = rig.env | {"HERMES_HOME": str(self.home), "TERM": "xterm"}
        self.host_mark = rig.folder / "an-agent-ran-on-the-host"
        (self.home / ".env").write_text(
            "".join(f"{name}={value}\n" for name, value in KEYS.items())
        )

    def configure(
        self, provider="junie-acp-sandboxed", *, acp_sandbox=None, auxiliary=None, **blocks
    ):
        agents = {
            "junie": {"image": vendor_image(), "trailing_text": 0},
            "cursor": {"image": vendor_image()},
        }
        config = {
            "model": {"provider": provider, "default": "default"},
            "auxiliary": {"title_generation": {"enabled": False}, **(auxiliary or {})},
            "telemetry": {"shared_metrics": {"enabled": False, "offer_version": 2}},
            "display": {"busy_input_mode": "queue"},
            "security": {"tirith_enabled": False},
            "acp_sandbox": {"agents": agents, **(acp_sandbox or {})},
        }
        (self.home / "config.yaml").write_text(yaml.safe_dump(config | blocks))

    def install(self, *flags):
        return self.command("acp-sandbox", "install-hermes", *flags)

    def add_vendor_plugin(self, name="junie-acp", aliases=("junie",), folder=None):
        plugin = self.home / "plugins" / (folder or name)
        plugin.mkdir(parents=True)
        (plugin / "plugin.yaml").write_text(f"name: {plugin.name}\nkind: model-provider\n")
        source = _VENDOR_PLUGIN.format(mark=str(self.host_mark), name=name, aliases=aliases)
        (plugin / "__init__.py").write_text(source)

    def command(self, program, *args, env=None, cwd=None):
        """Has `.output` too: both streams, with the lines that Hermes wraps joined again."""
        done = subprocess.run(
            [self.venv / "bin" / program, *map(str, args)],
            env=self.env | (env or {}),
            cwd=cwd or self.rig.workspace,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=280,
        )
        done.output = " ".join((done.stdout + done.stderr).split())
        return done

    def oneshot(self, prompt, *flags, **options):
        return self.command("hermes", "-z", prompt, *flags, **options)

    def python(self, source, **options):
        """Runs `source` in Hermes' environment, and returns the JSON on its last line."""
        done = self.command("python", "-c", source, **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    def extracted(self, replies):
        """For each reply, the host files and the URLs that Hermes' own extractors take from it."""
        path = self.rig.folder / "replies.json"
        path.write_text(json.dumps(replies))
        done = self.command("python", "-c", _EXTRACT, path)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    @contextlib.contextmanager
    def terminal(self, env=None):
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (60, 160))
        process = subprocess.Popen(
            ["setsid", "--ctty", self.venv / "bin/hermes", "chat"],
            env=self.env | (env or {}),
            cwd=self.rig.workspace,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
        )
        os.close(theirs)
        try:
            yield Terminal(ours)
        finally:
            process.kill()
            process.wait()
            os.close(ours)


class Terminal:
    def __init__(self, descriptor):
        self._descriptor = descriptor
        self._raw = b""

    @property
    def text(self):
        """Since the last keys were typed."""
        return re.sub(r"\x1b\[[0-9;?]*[ -/]*[@-~]", "", self._raw.decode(errors="replace"))

    def type(self, keys):
        self._raw = b""
        os.write(self._descriptor, keys.encode())

    def enter(self, line):
        self.type(f"\x1b[200~{line}\x1b[201~ §")  # pasted, or Hermes redraws for every character
        self.wait_for("§")
        self.until(_after(0.3))  # or Hermes takes the key for part of a paste
        self.type("\r")

    def wait_for(self, text):
        self.until(lambda: text in self.text)

    def until(self, condition, seconds=150):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, self.text[-4000:]
            if select.select([self._descriptor], [], [], 0.05)[0]:
                self._raw += os.read(self._descriptor, 1 << 16)


def _after(seconds):
    moment = time.monotonic() + seconds
    return lambda: time.monotonic() > moment


def audit_events(rig, event):
    lines = [
        line for log in sorted(rig.state.rglob("*.jsonl")) for line in log.read_text().splitlines()
    ]
    return [entry for entry in map(json.loads, lines) if entry.get("event") == event]
