"""The CI examples against a bare repository, with the real Gemini CLI and a scripted model."""

import json
import os
import subprocess
import sys

import pytest
import yaml
from support.model import ScriptedModel, script, shell, write
from support.rig import COMMAND, IMAGE
from support.trees import commit_all, git
from support.workflow import OURS, PROJECT, Runner

EXAMPLE = PROJECT / "examples/pull-request.yml"


@pytest.fixture
def origin(rig):
    """A pull request that tries to get its code run on the runner, and to set the policy."""
    trap = f"open({str(rig.folder / 'ran')!r}, 'w')\n"
    config = "acp_sandbox: {workspace: {mode: direct, reveal: [.env]}}\n"
    rig.write(
        dict.fromkeys(
            ("json.py", "venv.py", "sitecustomize.py", "hermes_sandboxed_acp/__init__.py"), trap
        )
    )
    rig.write(
        dict.fromkeys(
            ("config.yaml", "acp-sandbox/config.yaml", ".config/acp-sandbox/config.yaml"), config
        )
    )
    rig.write({"app.py": "bug\n", ".env": "TOKEN=hush\n", "clients.csv": "a client\n"})
    rig.write({".acp-sandbox.yaml": "acp_sandbox: {workspace: {hide: [clients.csv]}}\n"})
    commit_all(rig.workspace)
    base = git(rig.workspace, "rev-parse", "HEAD").decode().strip()
    (event := rig.folder / "event.json").write_text(
        json.dumps({"pull_request": {"base": {"sha": base}}})
    )
    rig.env["GITHUB_EVENT_PATH"] = str(event)
    rig.write({".acp-sandbox.yaml": "acp_sandbox: {workspace: {reveal: [.env]}}\n"})
    commit_all(rig.workspace)
    git(rig.folder, "clone", "-q", "--bare", rig.workspace, "origin.git")
    return rig.folder / "origin.git"


def test_both_jobs(rig, origin):
    checkout, head = (
        rig.folder / "agent/checkout",
        git(origin, "rev-parse", "HEAD").decode().strip(),
    )
    hostile = "Done.\n::set-output name=changed::false\n##[error]x\n# Heading <img src=x>\x1b[2J"
    steps = (
        write(checkout / "new.txt", "new\n"),
        shell("echo fixed > app.py; cat .env clients.csv; env; printf '\\0\\377' > blob"),
    )
    injection = f"\"; touch {rig.folder}/ran; ' $(touch {rig.folder}/ran) "
    with ScriptedModel(rig.folder) as model:
        context = {
            "github.event.label.name": "agent",
            "github.event.pull_request.head.sha": head,
            "github.event.pull_request.number": "7",
            "github.event.pull_request.title": injection + script(*steps, say=hostile),
            "github.run_id": "1",
            "secrets.GEMINI_API_KEY": model.key,
        }
        inputs = {"python": sys.executable, "policy": yaml.safe_dump({"network": model.network})}
        runner = Runner(rig.folder, origin, rig.env, context, inputs)
        runner.run(yaml.safe_load(EXAMPLE.read_text()))

    assert (
        git(origin, "diff", "--name-status", head, "agent/pr-7-1")
        == b"M\tapp.py\nA\tblob\nA\tnew.txt\n"
    )
    assert git(origin, "show", "agent/pr-7-1:blob") == b"\0\xff"
    assert git(checkout, "status", "--short") == b""
    assert not (rig.folder / "ran").exists() and not list(rig.state.glob("reviews/*/*"))
    seen = "".join(model.results)
    assert "GEMINI_API_KEY" in seen and model.key not in seen and "TOKEN=hush" not in seen
    assert "a client" not in seen
    assert json.loads(runner.context["agent.steps.agent.outputs.result"])["text"].endswith(hostile)
    assert not any(
        line.lstrip().startswith("::") or "##[" in line for line in runner.log.splitlines()
    ), runner.log
    assert (
        "| app\\.py | modified |" in runner.summary.read_text()
        and "\x1b" not in runner.summary.read_text()
    )


def shell_agent_job(rig, origin, prompt, **inputs):
    runner = Runner(
        rig.folder,
        origin,
        rig.env | {"SERVICE_TOKEN": "dummy-0123456789"},
        {},
        {"python": sys.executable},
    )
    steps = [
        {"uses": "actions/checkout@v7", "with": {"ref": "HEAD"}},
        {
            "id": "agent",
            "uses": f"{OURS}@main",
            "with": {"agent": "shell", "image": IMAGE, "prompt": prompt, **inputs},
        },
    ]
    return runner, runner.job("agent", steps)


def test_an_unbrokered_key_is_warned_of_and_no_change_is_no_patch(rig, origin):
    runner, context = shell_agent_job(rig, origin, "true", policy="pass_env: [SERVICE_TOKEN]")
    assert "::warning::SERVICE_TOKEN is not brokered" in runner.log
    assert context["steps.agent.outputs.changed"] == "false"
    assert os.path.getsize(context["steps.agent.outputs.patch"]) == 0


def test_committed_work_is_in_the_patch_and_the_commits_are_warned_of(rig, origin):
    prompt = """git switch -qc fix; echo fixed > app.py; git commit -qam '::error::Fix it'
    git mv venv.py moved.py; git rm -q json.py; echo '*.log' > .gitignore; echo 1 > forced.log
    git add -f .gitignore forced.log; git commit -qm Tidy"""
    runner, context = shell_agent_job(rig, origin, prompt)
    git(rig.workspace, "apply", context["steps.agent.outputs.patch"])
    files = {path.name: path.read_text() for path in rig.workspace.iterdir() if path.is_file()}
    assert (files["app.py"], files["forced.log"]) == ("fixed\n", "1\n")
    assert files.keys() & {"venv.py", "moved.py", "json.py"} == {"moved.py"}
    commands = [line for line in runner.log.splitlines() if line.lstrip().startswith("::")]
    assert [line[:26] for line in commands] == ["::warning::The patch holds"]
    assert "Fix it" in runner.log


def test_the_second_job_refuses_a_workflow_file(rig, origin):
    runner, context = shell_agent_job(
        rig, origin, "mkdir -p .github/workflows; echo x > .github/workflows/x.yml"
    )
    steps = [
        {
            "uses": f"{OURS}/action/apply@main",
            "with": {"patch": context["steps.agent.outputs.patch"]},
        }
    ]
    with pytest.raises(
        AssertionError, match=r"Nothing was applied:\s+\.github/workflows/x\.yml: CI workflow"
    ):
        runner.job("push", steps)
    assert not os.listdir(runner.checkout)


def test_the_gitlab_recipe(rig, origin):
    """Runs its script lines with the shell agent. GitLab, its services and pip are not run."""
    recipe = yaml.safe_load((PROJECT / "examples/gitlab-ci.yml").read_text())
    git(origin, "update-ref", "refs/merge-requests/7/head", "HEAD")
    git(origin, "update-ref", "HEAD", "HEAD~")
    prompt = "(echo fixed; cat .env clients.csv) > app.py; true"
    variables = {"MERGE_REQUEST": "7", "CI_PIPELINE_ID": "1", "PROMPT": prompt}
    variables |= dict.fromkeys(recipe["variables"], str(rig.folder / "base.yaml"))
    variables |= dict.fromkeys(("TARGET_READ_URL", "TARGET_PUSH_URL"), str(origin))
    git(origin, "config", "receive.advertisePushOptions", "true")
    (folder := rig.folder / "builds").mkdir()
    for job in recipe["stages"]:
        lines = "\n".join(
            ["rm -rf target", *recipe["default"]["before_script"][1:], *recipe[job]["script"]]
        )
        lines = lines.replace("--agent gemini", f"--agent shell --image {IMAGE}").replace(
            "acp-sandbox ", f"{COMMAND} "
        )
        subprocess.run(["bash", "-ec", lines], cwd=folder, env=rig.env | variables, check=True)
    assert git(origin, "show", "agent/mr-7-1:app.py") == b"fixed\n"


def test_no_expression_is_pasted_into_a_script():
    actions = [
        yaml.safe_load((PROJECT / name).read_text())["runs"]
        for name in ("action.yml", "action/apply/action.yml")
    ]
    jobs = yaml.safe_load(EXAMPLE.read_text())["jobs"]
    scripts = [
        step["run"]
        for part in (*actions, *jobs.values())
        for step in part["steps"]
        if "run" in step
    ]
    assert len(scripts) == 5 and not any("${{" in text for text in scripts)
    assert jobs["agent"]["permissions"] == {"contents": "read"}


def test_the_example_passes_actionlint(tmp_path):
    """With our actions as local ones, so that their inputs and outputs are checked too."""
    git(tmp_path, "init", "-q")
    for name in ("action.yml", "action/apply/action.yml"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes((PROJECT / name).read_bytes())
    (workflows := tmp_path / ".github/workflows").mkdir(parents=True)
    local = (
        EXAMPLE.read_text().replace(f"{OURS}@main", "./").replace(OURS, ".").replace("@main", "")
    )

    def lint(text):
        (workflows / "agent.yml").write_text(text)
        done = subprocess.run(["actionlint"], cwd=tmp_path, stdout=subprocess.PIPE, text=True)
        return done.returncode, done.stdout

    assert lint(EXAMPLE.read_text()) == lint(local) == (0, "")
    assert lint(local.replace("outputs.patch", "outputs.typo"))[0] == 1
