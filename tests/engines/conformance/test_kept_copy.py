"""The copy of a project that is worth keeping, in a folder of ours or in the engine's volume."""

from hermes_sandboxed_acp.engines.base import KEPT_VOLUME_PREFIX

REVIEW = ("--mode", "review")


def test_a_later_run_finds_nothing_of_an_earlier_agents(rig, target):
    rig.write({"a": "user\n", "web/b": "user\n", "large": bytes(17 << 20)})
    volumes_before = target.volumes()
    tampering = """find large -printf '%C@ '; echo; cp -p a /tmp; echo evil > a; touch -r /tmp/a a
        touch stray; ln -s /etc web/node_modules"""
    first = rig.exec(tampering, *REVIEW)
    assert target.leaves_no_container()
    kept = {name for name in target.volumes() - volumes_before if KEPT_VOLUME_PREFIX in name}
    rig.write({"web/node_modules/p": "user\n"})

    later = rig.exec("find large -printf '%C@ '; echo; cat a; ls; find web -type l", *REVIEW)

    age, *seen = later.stdout.splitlines()
    assert seen == ["user", "a", "large", "web"], later.stderr
    if target.name.startswith("docker"):
        assert age == first.stdout.rstrip("\n") and (kept or not target.remote)
    assert target.leaves_no_container()
    assert rig.cli("prune", "--caches").returncode == 0
    assert not kept & target.volumes()
