import shutil

import pytest
from support.tls import PrivateCA

from hermes_sandboxed_acp.agents import images
from hermes_sandboxed_acp.agents.building import _trusted_roots
from hermes_sandboxed_acp.config.build import DOCKERFILES
from hermes_sandboxed_acp.config.loader import load, profile_names
from hermes_sandboxed_acp.errors import UsageError
from hermes_sandboxed_acp.state import shipped


def tag(agent, **build):
    return images.image_name(
        load(agent=agent, flags={f"build.{key}": value for key, value in build.items()}).profile
    )


def test_every_profile_has_a_tag_of_its_own_that_policy_does_not_change(rig):
    before = [tag(name) for name in profile_names()]
    rig.configure(network={"allow": ["docs.example"]}, limits={"memory": "1g"})
    assert [tag(name) for name in profile_names()] == before
    assert len(set(before)) == len(before) >= 6


def test_each_choice_gives_another_tag(rig):
    choices = [{}, {"base": "rust:1"}, {"version": "9.9.9"}, {"args": {"NODE_IMAGE": "node:26"}}]
    assert len({tag("gemini", **choice) for choice in choices}) == len(choices)


@pytest.mark.parametrize(
    "changed", ["Dockerfile.junie", "images/Dockerfile.base", "images/download.sh"]
)
def test_an_upgrade_of_any_file_of_the_recipe_gives_another_tag(rig, monkeypatch, changed):
    before = tag("junie")
    helpers = ("images/download.sh", "images/package-manager.cjs", "images/compile-cache.cjs")
    for name in (*DOCKERFILES, *helpers):
        (rig.folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(shipped(name), rig.folder / name)
    monkeypatch.setattr(images, "shipped", rig.folder.joinpath)
    assert tag("junie") == before
    with open(rig.folder / changed, "a") as file:
        file.write("# newer\n")
    assert tag("junie") != before


def test_an_image_that_the_user_names_wins(rig):
    settings = load(agent="gemini", flags={"image": "mine:1"})
    assert images.image_name(settings.profile) == "mine:1"


def test_a_dockerfile_that_an_agent_could_edit_is_refused(rig):
    with pytest.raises(UsageError, match="build any other yourself"):
        tag("gemini", dockerfile=str(rig.workspace / "Dockerfile"))


def test_a_build_trusts_the_company_ca_but_gets_no_private_key_from_its_file(rig):
    ca = PrivateCA(rig.folder)
    ca.server_context("a.test")
    bundle = rig.folder / "bundle.pem"
    bundle.write_bytes(ca.path.read_bytes() + next(rig.folder.glob("leaf-*")).read_bytes())
    roots = _trusted_roots(str(bundle))
    assert ca.path.read_bytes() in roots
    assert b"PRIVATE KEY" in bundle.read_bytes()
    assert b"PRIVATE KEY" not in roots


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["gemni"], "Did you mean `gemini`?"),
        (["shell", "--version", "2"], "has no build argument VERSION"),
        (["junie", "--build-arg", "SHA256=0"], "SHA256_AMD64"),
        (["junie", "--build-arg", "URL"], "URL=VALUE"),
        (["mine"], "no recipe"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_built(rig, args, said):
    rig.configure(agents={"mine": {"image": "mine:1", "command": "mine"}})
    done = rig.cli("build", *args)
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr
    assert "Building" not in done.stderr
