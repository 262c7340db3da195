"""The bodies of the two GitHub actions: `steps.py turn` and `steps.py apply`.

An input may be a pull request's text. So inputs arrive as environment variables, go on as single
arguments, and never meet a shell.
"""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from hermes_sandboxed_acp.cli.output import report
from hermes_sandboxed_acp.config.loader import BLOCK, load
from hermes_sandboxed_acp.config.schema import Settings
from hermes_sandboxed_acp.errors import SandboxError, UsageError
from hermes_sandboxed_acp.files.changes.review_store import survey
from hermes_sandboxed_acp.files.folders import workspace_root
from hermes_sandboxed_acp.files.git.committed_project_file import committed_project_file
from hermes_sandboxed_acp.policy.secrets.redaction import host_secrets
from hermes_sandboxed_acp.report import escaping
from hermes_sandboxed_acp.turns import project_trust

# With -I, Python imports nothing from the current folder, which is the pull request's.
COMMAND = (sys.executable, "-I", "-m", "hermes_sandboxed_acp.cli")


def given(name: str) -> str:
    return os.environ.get(f"INPUT_{name.upper().replace('-', '_')}", "").strip()


def switch(name: str) -> list[str]:
    if (value := given(name).lower()) not in ("true", "false"):
        raise UsageError("bad_usage", f"The input `{name}` is {value!r}.", "Make it true or false.")
    return [f"--{name}"] if value == "true" else []


def write_policy(folder: Path) -> Path:
    """Writes a config file even for an empty policy, so that no other config is looked for."""
    policy = given("policy")
    if f"{BLOCK}:" not in policy.splitlines():
        policy = f"{BLOCK}:\n{textwrap.indent(policy or '{}', '  ')}"
    path = folder / "policy-input.yaml"
    path.write_text(policy + "\n", encoding="utf-8")
    return path


def name_the_project_file(folder: Path, settings: Settings) -> None:
    """Names one even if it is empty, so that the checkout's own counts on no runner."""
    path = folder / "base-project-file.yaml"
    path.write_bytes(base_project_file(settings) if switch("base-project-file") else b"")
    os.environ[project_trust.VOUCHED_FILE] = str(path)


def base_project_file(settings: Settings) -> bytes:
    workspace = Path(os.path.abspath(given("workspace")))
    # By a symlink, a pull request could choose which folder's file is read.
    if workspace.resolve() != workspace:
        message = f"The input `workspace` leads through a symlink, to {workspace.resolve()}."
        raise UsageError("bad_usage", message, "Name the folder itself.")
    root = workspace_root(settings, workspace)
    return committed_project_file(root, base_commit(), project_trust.MAX_BYTES)


def base_commit() -> str:
    """Outside a pull request, it is the commit that the workflow itself comes from."""
    event = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
    if "pull_request" in event:
        return str(event["pull_request"]["base"]["sha"])
    if "merge_group" in event:
        return str(event["merge_group"]["base_sha"])
    return os.environ["GITHUB_SHA"]


def unbrokered(settings: Settings) -> list[str]:
    """The variables whose secret values the agent would hold."""
    modes = {credential.env: credential.mode for credential in settings.environment.credentials}
    direct = [name for name, mode in modes.items() if mode == "direct" and os.environ.get(name)]
    handed = {
        name: os.environ.get(name, "")
        for name in settings.environment.pass_env
        if name not in modes
    } | settings.environment.env
    return direct + [name for name, value in handed.items() if host_secrets({name: value})]


def warn(message: str) -> None:
    print(f"::warning::{escaping.line(message).replace('%', '%25')}", flush=True)


def output(name: str, line: str) -> None:
    with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as file:
        file.write(f"{name}={line}\n")


def turn(folder: Path) -> int:
    config, mode = write_policy(folder), given("mode").lower() or "review"
    settings = load(file=config, agent=given("agent") or None)
    name_the_project_file(folder, settings)
    for name in unbrokered(settings):
        warn(f"{name} is not brokered: the agent can read it, and send it to any allowed host.")
    options = [
        f"--{name}={given(name)}"
        for name in ("agent", "image", "model", "workspace", "timeout")
        if given(name)
    ]
    options += [f"--allow={host}" for host in given("allow").replace(",", " ").split()]
    command = [
        *COMMAND,
        "run",
        "--json",
        f"--config={config}",
        f"--mode={mode}",
        *options,
        *switch("strict"),
        "-",
    ]
    done = subprocess.run(command, input=os.fsencode(given("prompt")), stdout=subprocess.PIPE)
    if not done.stdout:
        return done.returncode or 1
    result = json.loads(done.stdout)
    output("result", done.stdout.decode().strip())
    changed = bool(result["changes"] or result["refs"])
    if mode == "review":
        patch = export_patch(result["run_id"], folder / "agent.patch")
        changed = patch.stat().st_size > 0
        output("patch", str(patch))
    output("changed", str(changed).lower())
    return done.returncode


def export_patch(run: str, path: Path) -> Path:
    """Drops a review that is wholly in the patch, or a runner that is kept would pile them up."""
    with path.open("wb") as file:
        for review in survey().reviews:
            if run in review.runs:
                if review.refused:
                    warn(
                        "Some of the agent's changes were refused. The patch lacks them, and any "
                        "deletion or overwrite that is held back for them. See the job's summary."
                    )
                if review.git:
                    warn(
                        "The patch holds the files as the agent left them. Its commits, branches "
                        f"and stash stay on the runner, for `acp-sandbox apply {run}`."
                    )
                if review.waits:
                    subprocess.run([*COMMAND, "diff", run], stdout=file, check=True)
                if not (review.lacks_content or review.git):
                    review.remove()
    return path


def apply(folder: Path) -> int:
    config = write_policy(folder)
    name_the_project_file(folder, load(file=config))
    options = [
        f"--config={config}",
        f"--workspace={given('workspace')}",
        *switch("allow-executable"),
    ]
    return subprocess.run([*COMMAND, "apply", f"--patch={given('patch')}", *options]).returncode


if __name__ == "__main__":
    step = {"turn": turn, "apply": apply}[sys.argv[1]]
    try:
        sys.exit(step(Path(tempfile.mkdtemp(prefix="acp-sandbox-", dir=os.environ["RUNNER_TEMP"]))))
    except SandboxError as error:
        report(error)
        sys.exit(error.exit_status)
