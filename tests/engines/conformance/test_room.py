"""HOME, /tmp, /dev/shm and the caches, through the real command."""

import os

from support.rig import IMAGE, eventually

KEPT = ".cache/pip .npm .local/share/pnpm/store .cargo/registry go/pkg/mod .m2/repository .mine"
NOT_KEPT = ".bashrc .m2/settings.xml .gradle/init.d/x .cargo/config.toml /tmp/x"


def test_home_and_tmp_outgrow_the_memory_and_shared_memory_follows_it(target, rig):
    if not target.rootless:
        target.configure(limits={"memory": "256m"})
    script = """
        umask
        for file in ~/big /tmp/big /dev/shm/big; do
            head -c 100M /dev/zero >$file && echo written
        done
        cp /bin/echo /tmp && /tmp/echo executable
        python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("/tmp/socket")' && echo bound
    """

    done = rig.exec(script, umask=0o027)

    assert done.stdout.split() == ["0027", *["written"] * 3, "executable", "bound"], done.stderr
    assert not list(rig.state.glob("rooms/*"))


def test_caches_are_kept_for_one_workspace_and_settings_for_none(target, rig):
    target.configure(workspace={"caches": [".mine"]})
    (other := rig.folder / "other").mkdir()
    # The last line tries to make a cache stand for the folder of start-up files.
    write = f"""cd; for name in {KEPT}; do mkdir -p $name; echo $name >$name/mark; done
        for name in {NOT_KEPT}; do mkdir -p $(dirname $name); echo $name >$name; done
        test -L .cache/uv && uv=$(readlink .cache/uv) && rmdir $uv && ln -s ~ $uv"""
    read = f"""cd; touch .cache/uv/planted; ls planted
        for name in {KEPT}; do cat $name/mark; done; cat {NOT_KEPT}; echo end"""

    first = rig.exec(write)
    again = rig.exec(read, "--mode", "review")

    if target.remote:
        assert again.stdout == "end\n"
        assert ["Caches are not kept" in done.stderr for done in (first, again)] == [True, False]
    else:
        assert again.stdout.split() == [*KEPT.split(), "end"], first.stderr + again.stderr
        assert rig.exec(read, cwd=other).stdout == "end\n"
    assert os.listdir(rig.workspace) == []


def test_what_a_killed_run_had_in_home_goes_with_the_next(target, rig):
    owner = rig.start("exec", "--image", IMAGE, "--", "sh", "-c", "touch ~/token; echo ready; cat")
    assert owner.stdout.readline() == b"ready\n", owner.stderr.read()
    (container,) = target.running()
    volumes = target.volumes(container)
    owner.kill()
    eventually(lambda: not target.running() and not volumes & target.volumes())

    left = list(rig.state.glob("rooms/*/*/token"))
    assert bool(left) != bool(volumes) or target.name == "kubernetes"
    assert rig.exec("ls ~/token || echo gone").stdout == "gone\n"
    assert not list(rig.state.glob("rooms/*"))
