"""Real projects, their usual tools, and a package index of our own that serves what they need."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from .tls import Server

FETCHED = Path(os.environ.get("ACP_SANDBOX_TEST_PROJECTS", "/run scripts/test"))

_VITEST = """import { expect, test } from 'vitest'
import { setupCounter } from './counter.ts'

test('counts from zero', () => {
  const button = { innerHTML: '', addEventListener() {} }
  setupCounter(button as unknown as HTMLButtonElement)
  expect(button.innerHTML).toBe('Count is 0')
})
"""


class Index(Server):
    """Speaks npm's registry protocol at `/`, and Python's simple one at `/simple/`."""

    def __init__(self):
        super().__init__(self._answer)
        self.host = f"index.test:{self.port}"
        self.network = {"hosts": {"index.test": self.address}}

    def settings(self, host):
        """The variables that send each tool here, when it knows us as `host`."""
        simple = f"http://{host}/simple"
        return {
            "npm_config_registry": f"http://{host}/",
            "npm_config_fetch_retries": "0",
            "npm_config_audit": "false",
            "npm_config_legacy_peer_deps": "true",  # We have no optional peer to offer.
            "PIP_INDEX_URL": simple,
            "PIP_TRUSTED_HOST": host,
            "PIP_RETRIES": "0",
            "UV_DEFAULT_INDEX": simple,
        }

    def _answer(self, exchange):
        path = unquote(exchange.path).strip("/")
        if path.endswith(".whl"):
            return exchange.reply((FETCHED / "wheels" / Path(path).name).read_bytes())
        if path.startswith("simple/"):
            name = path.removeprefix("simple/").replace("-", "_")
            wheels = [w.name for w in (FETCHED / "wheels").iterdir()]
            links = [f'<a href="/{w}">{w}</a>' for w in wheels if w.lower().startswith(f"{name}-")]
            return exchange.reply("".join(links), headers={"Content-Type": "text/html"})
        if path.endswith(".tgz"):
            return exchange.reply((FETCHED / "npm" / path).read_bytes())
        versions = {}
        for file in (FETCHED / "npm" / path).glob("*.json"):
            manifest = versions[file.stem] = json.loads(file.read_text())
            manifest["dist"]["tarball"] = (
                f"http://{exchange.headers['Host']}/{path}/{file.stem}.tgz"
            )
        listing = {
            "name": path,
            "versions": versions,
            "dist-tags": {"latest": max(versions or "0")},
        }
        headers = {"Content-Type": "application/json"}
        return exchange.reply(json.dumps(listing), 200 if versions else 404, headers)


def on_host(script, folder, home, index):
    """Run a script as the user would on the host, with tools whose state lies in `home`."""
    tools = [FETCHED / "tools/bin", FETCHED / "tools/node/bin", Path(sys.base_prefix, "bin")]
    env = index.settings(f"{index.address}:{index.port}") | {
        "HOME": str(home),
        "PATH": os.pathsep.join([*map(str, tools), "/usr/bin", "/bin"]),
        "npm_config_update_notifier": "false",
    }
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, env=env, capture_output=True, text=True, input=""
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_source(name, folder):
    shutil.copytree(FETCHED / "sources" / name, folder, dirs_exist_ok=True)


def _vite(folder, **manifest):
    copy_source("vite", folder)
    (folder / "_gitignore").rename(folder / ".gitignore")
    (folder / "src/counter.test.ts").write_text(_VITEST)
    package = json.loads((folder / "package.json").read_text()) | manifest
    package["devDependencies"]["vitest"] = "*"
    package["scripts"] = {"build": "tsc -b && vite build", "test": "vitest run"}
    (folder / "package.json").write_text(json.dumps(package))
    (folder / "vite.config.ts").write_text("export default { test: {} }\n")


def _pnpm_workspace(folder):
    _vite(folder / "packages/app", dependencies={"words": "workspace:*"})
    files = {
        "package.json": '{"private": true}',
        "pnpm-workspace.yaml": "packages: [packages/*]\n",
        ".gitignore": "node_modules\n",
        "packages/words/package.json": '{"name": "words", "type": "module", "main": "index.ts"}',
        "packages/words/index.ts": "export const word = 'linked'\n",
        "packages/app/src/words.test.ts": "import { expect, test } from 'vitest'\n"
        "import { word } from 'words'\ntest('a sibling', () => expect(word).toBe('linked'))\n",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def _python(folder):
    copy_source("python", folder)
    manifest = (folder / "pyproject.toml").read_text().replace('">=3.8"', '">=3.11"')
    groups = '\n[dependency-groups]\ndev = ["pytest", "freezegun"]\n'
    (folder / "pyproject.toml").write_text(manifest + groups)
    (folder / ".gitignore").write_text(".venv\n__pycache__\n")


@dataclass(frozen=True)
class Project:
    write: object  # It takes the folder.
    install: str
    check: str  # It builds and tests.
    passed: str  # The check prints this.
    folders: tuple


PROJECTS = {
    "vite": Project(
        _vite, "npm install", "npm run build && npm test", "1 passed", ("node_modules",)
    ),
    "pnpm": Project(
        _pnpm_workspace,
        "pnpm install",
        "pnpm -r build && pnpm -r test",
        "2 passed",
        ("node_modules", "packages/app/node_modules"),
    ),
    "venv": Project(
        _python,
        "python3 -m venv .venv && .venv/bin/pip install --no-compile -e . pytest freezegun",
        ". .venv/bin/activate && pytest -q",
        "297 passed",
        (".venv",),
    ),
    "uv": Project(_python, "uv sync", "uv run pytest -q", "297 passed", (".venv",)),
}
