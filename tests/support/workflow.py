"""Runs a GitHub workflow's steps here, in place of the runner, checkout and artifacts."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import yaml

from support.trees import git

PROJECT = Path(__file__).parents[2]
OURS = "OWNER/hermes-sandboxed-acp"


class Runner:
    """`context` holds the values of expressions, by dotted name.

    `inputs` are added to each use of our actions.
    """

    def __init__(self, folder, origin, env, context, inputs):
        self._folder, self._origin, self._env, self.context, self._inputs = (
            folder,
            origin,
            env,
            context,
            inputs,
        )
        self.summary, self.log = folder / "summary.md", ""

    def run(self, workflow):
        for name, job in workflow["jobs"].items():
            if _holds(job, self.context):
                context = self.job(name, job["steps"])
                outputs = job.get("outputs", {}).items()
                self.context |= {
                    f"needs.{name}.outputs.{key}": _filled(value, context) for key, value in outputs
                }

    def job(self, name, steps):
        self.checkout, self._temp = self._folder / name / "checkout", self._folder / name / "temp"
        self.checkout.mkdir(parents=True), self._temp.mkdir()
        context = self.context | {"runner.temp": str(self._temp)}
        self._steps(steps, context, self._env | {"RUNNER_TEMP": str(self._temp)})
        self.context |= {
            f"{name}.{key}": value for key, value in context.items() if key.startswith("steps.")
        }
        return context

    def _steps(self, steps, context, outer_env):
        for step in filter(lambda step: _holds(step, context), steps):
            env = outer_env | {
                name: _filled(value, context) for name, value in step.get("env", {}).items()
            }
            given = {name: _filled(value, context) for name, value in step.get("with", {}).items()}
            if "run" in step:
                outputs = self._shell(_filled(step["run"], context), env)
            else:
                outputs = self._use(step["uses"].partition("@")[0], given, env) or {}
            context |= {
                f"steps.{step.get('id')}.outputs.{key}": value for key, value in outputs.items()
            }

    def _shell(self, script, env):
        with tempfile.NamedTemporaryFile("r", dir=self._temp) as outputs:
            env = env | {"GITHUB_OUTPUT": outputs.name, "GITHUB_STEP_SUMMARY": str(self.summary)}
            options = {
                "stdin": subprocess.DEVNULL,
                "stdout": subprocess.PIPE,
                "stderr": subprocess.STDOUT,
            }
            done = subprocess.run(
                ["bash", "-eo", "pipefail", "-c", script], cwd=self.checkout, env=env, **options
            )
            self.log += done.stdout.decode()
            assert done.returncode == 0, self.log
            return dict(line.split("=", 1) for line in outputs.read().splitlines())

    def _use(self, name, given, env):
        artifact = self._folder / "artifacts" / given.get("name", "")
        if name == "actions/checkout":
            git(self.checkout, "clone", "-q", self._origin, ".")
            git(self.checkout, "checkout", "-q", "--detach", given["ref"])
        elif name == "actions/upload-artifact":
            artifact.mkdir(parents=True)
            shutil.copy(given["path"], artifact)
        elif name == "actions/download-artifact":
            shutil.copytree(artifact, given["path"])
        else:
            assert name.startswith(OURS)
            return self._composite(PROJECT / name.removeprefix(OURS).lstrip("/"), given, env)

    def _composite(self, folder, given, env):
        action = yaml.safe_load((folder / "action.yml").read_text())
        assert given.keys() <= action["inputs"].keys()
        context = {
            f"inputs.{name}": given.get(name, about.get("default")) + self._inputs.get(name, "")
            for name, about in action["inputs"].items()
        }
        self._steps(action["runs"]["steps"], context, env | {"GITHUB_ACTION_PATH": str(folder)})
        return {
            name: _filled(about["value"], context)
            for name, about in action.get("outputs", {}).items()
        }


def _filled(value, context):
    return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: context.get(found[1], ""), str(value))


def _holds(part, context):
    name, _, value = part.get("if", "").partition(" == ")
    return not name or context.get(name) == value.strip("'")
