"""The tools of every image, and those that `build.packages` adds."""

import json
import os

import pytest
import yaml
from support.rig import IMAGE

from hermes_sandboxed_acp.agents.images import image_name
from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.errors import UsageError
from hermes_sandboxed_acp.turns.run_policy import run_policy

PACKAGES = {"acp_sandbox": {"build": {"packages": {"apt": ["hello"]}}}}


def settings_with(agent="shell", **packages):
    return load(agent=agent, flags={"build.packages": packages})


def test_an_ordinary_user_has_the_tools_with_no_network(rig):
    root = {"private": True, "scripts": {"test": "pnpm --silent --recursive test"}}
    rig.write(
        {
            "package.json": json.dumps(root | {"packageManager": "pnpm@9.0.0"}),
            "pnpm-workspace.yaml": "packages: [part]\n",
            "part/package.json": json.dumps({"name": "part", "scripts": {"test": "node -p 6*7"}}),
            "pyproject.toml": '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.9"\n',
        }
    )
    for path in (rig.workspace, *rig.workspace.rglob("*")):
        os.chown(path, 1234, 1234)
    script = """set -e
        bash -lc 'command -v python ssh npm corepack uvx' >/dev/null
        pnpm --silent test
        uv run --quiet python -c 'print("uv")'
        cd /tmp; yarn --version
    """

    done = rig.exec(script)

    assert (done.returncode, done.stdout.split()) == (0, ["42", "uv", "1.22.22"]), done.stderr
    assert done.stderr.count('could not fetch "pnpm@9.0.0"') == 1
    assert "Not found" not in done.stderr


def test_the_first_run_adds_the_packages_that_the_last_one_lacked(rig, images):
    script = "hello; cowsay --version; semver 1.2.3; test ! -e /acp-sandbox-build"
    before = rig.cli("exec", "--", "sh", "-c", script).stderr.splitlines()[-1]
    assert before.startswith("Not found in the sandbox: hello, cowsay, semver. To get a tool, add")
    assert "`build.packages`" in before

    packages = {"apt": ["hello"], "pip": ["cowsay==6.1"], "npm": ["semver@7.6.3"]}
    rig.configure(build={"packages": packages})
    images.remove_after(image_name(settings_with(**packages).profile))
    done = rig.cli("exec", "--", "sh", "-c", script)

    assert done.stdout.splitlines() == ["Hello, world!", "6.1", "1.2.3"], done.stderr
    assert (done.returncode, "Not found" in done.stderr) == (0, False)


def test_the_tag_follows_the_packages_and_not_their_order(rig):
    def tag(agent="gemini", **packages):
        return image_name(settings_with(agent, **packages).profile)

    tags = [tag(), tag(apt=["a"]), tag(pip=["a"]), tag(npm=["a"]), tag(apt=["a", "b"])]
    assert len({*tags, tag("shell", apt=["a"])}) == 6
    assert (tag(apt=["b", "a"]), tag(apt=[])) == (tags[-1], tags[0])


@pytest.mark.parametrize(
    ("manager", "names"),
    [
        ("apt", ["g++", "libc6:arm64", "maven=3.8.7-1", "python3.11-dev", "git=1:2.39*"]),
        ("pip", ["Django", "black[d,jupyter]", "ruff==0.5.*", "uv>=0.4,<1"]),
        ("npm", ["typescript", "@scope/tool@^1.2", "pnpm@latest", "vite@>=5"]),
    ],
)
def test_names_with_versions_are_taken_as_written(rig, manager, names):
    assert getattr(settings_with(**{manager: names}).profile.build.packages, manager) == (*names,)


@pytest.mark.parametrize("manager", ["apt", "pip", "npm"])
def test_an_option_a_path_a_url_or_shell_is_no_name(rig, manager):
    for name in (
        *("-y", "--index-url=x", "a b", "a\nb", "a;id", "$(id)", "`id`", "a|b", "*", "'a'", "é"),
        *("./a.deb", "/a", "user/repo", "https://x.example/a", "a@git+ssh://x.example", "a@.."),
    ):
        with pytest.raises(UsageError, match=f"build.packages.{manager}: expected a package's"):
            settings_with(**{manager: [name]})


def test_apt_is_not_told_to_remove_a_package(rig):
    with pytest.raises(UsageError, match="expected a package's name"):
        settings_with(apt=["git-"])


def test_packages_that_a_named_image_leaves_out_are_warned_of(rig):
    settings = load(flags={"image": IMAGE, "build.packages.apt": ["hello"]})
    assert "without `build.packages`" in settings.sources.warnings[0]


def test_only_a_config_that_no_agent_could_write_sets_packages(rig):
    def policy(file, front="run", folder=rig.workspace, **flags):
        flags = {f"workspace.{key}": str(value) for key, value in flags.items()}
        return run_policy(load(file=file, agent="shell", flags=flags), front, folder)

    outside, elsewhere = rig.folder / "settings/mine.yaml", rig.folder / "elsewhere"
    outside.parent.mkdir()
    outside.write_text(yaml.safe_dump(PACKAGES))
    elsewhere.mkdir()
    misleading = {"acp_sandbox": PACKAGES["acp_sandbox"] | {"workspace": {"path": str(elsewhere)}}}
    rig.write({"in.yaml": outside.read_text(), "misleading.yaml": yaml.safe_dump(misleading)})
    (rig.workspace / "out.yaml").symlink_to(outside)
    (elsewhere / "in.yaml").symlink_to(rig.workspace / "in.yaml")
    (elsewhere / "through.yaml").symlink_to(rig.workspace / "out.yaml")
    rig.configure(**PACKAGES["acp_sandbox"])

    for trusted in (None, rig.config_file, outside, rig.workspace / "../settings/mine.yaml"):
        assert policy(trusted).settings.profile.build.packages.apt == ("hello",)
    assert policy(None, "serve") and policy(outside, "serve", path=rig.workspace)

    for file in (*rig.workspace.iterdir(), *elsewhere.iterdir()):
        with pytest.raises(UsageError, match=r"may not set build\.packages"):
            policy(file)
    with pytest.raises(UsageError, match="name it with --workspace"):
        policy(rig.workspace / "in.yaml", "serve", elsewhere)
    (rig.workspace / ".git").mkdir()
    with pytest.raises(UsageError, match=r"may not set build\.packages"):
        policy(rig.workspace / "in.yaml", path=elsewhere)


@pytest.mark.parametrize("command", [("build", "shell"), ("models", "--agent", "shell")])
def test_no_command_builds_the_packages_of_a_file_in_the_project(rig, command):
    rig.write({"sandbox.yaml": yaml.safe_dump(PACKAGES)})
    done = rig.cli(*command, "--config", "sandbox.yaml")
    assert (done.returncode, "Building" in done.stderr) == (2, False), done.stderr
    assert f"Move that key to {rig.config_file}" in done.stderr
