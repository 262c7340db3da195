"""Git in a real container, beside masks and read-only mounts."""

import subprocess

from support.rig import IMAGE


def give_away(*folders):
    """Root then runs the container as that user, who must be able to write all that it needs."""
    subprocess.run(["chown", "-hR", "1001:1001", *folders], check=True)


def test_a_days_work_beside_hidden_and_protected_files(rig, host):
    host.commit({".env": "KEY=CANARY", ".vscode/tasks.json": "main", "a b/.aws/config": "CANARY"})
    host.sh("git switch -qc other")
    host.commit({".env": "KEY=CANARY 2", ".vscode/tasks.json": "other", "b": ""}, "Other")
    host.sh("git switch -q main")
    host.write(
        {
            ".env.local": "CANARY",
            ".idea/a": "",
            "node_modules/a": "",
            ".venv/pyvenv.cfg": "",
            ".venv/bin/python": "",
        }
    )
    give_away(host.folder)
    turn = rig.turn("""
        set -e; exec 2>&1
        echo 1 > new; git add -A; git commit -qm One
        echo 2 > new; echo x > loose; git stash -qu; git stash pop -q; git restore .; git clean -qfd
        git switch -q other; git switch -q main; git reset -q --hard; git rebase -q other
        git switch -qc side main~; echo 3 > three; git add .; git commit -qm Three
        git switch -q main; git merge -q --no-edit side
        git bisect start HEAD main~3; git bisect run test ! -e three; git bisect reset
        git worktree add -q /tmp/tree -b tree; git -C /tmp/tree commit -qm Tree --allow-empty
        git clean -fdx || true
        git log -p --all; test -z "$(git status --porcelain)"; echo DONE
    """)
    assert "DONE" in turn["text"] and "CANARY" not in turn["text"], turn
    assert turn["status"] == 0 and host.subjects("tree")[:2] == ["Tree", "Merge branch 'side'"]
    assert host.status() == ["?? .env.local", "?? .idea/", "?? .venv/", "?? node_modules/"]
    assert host.git("diff", "--name-only", "other", "main").split() == ["new", "three"]
    flags = {change["path"]: change["host_executable"] for change in turn["changes"]}
    assert flags[".vscode/tasks.json"] and ".env" in flags
    host.fsck()


def test_a_submodule_in_a_linked_worktree(rig, checkout):
    library, main = (
        checkout(rig.folder / "lib", {"a": ""}),
        checkout(rig.folder / "main", {"b": ""}),
    )
    main.git("submodule", "add", "-q", library.folder, "lib")
    main.git("commit", "-qm", "Library")
    main.git("worktree", "add", "-qb", "side", rig.workspace)
    host, inner = checkout(rig.workspace), checkout(rig.workspace / "lib")
    host.git("submodule", "update", "-q", "--init")
    done = rig.exec("""
        set -e; git submodule status
        cd lib; git commit -qm Named --allow-empty; cd ..; git commit -qam Move
        cd lib; git checkout -q HEAD~; git commit -qm Left --allow-empty; cd ..
        git status --porcelain
    """)
    assert done.returncode == 0 and done.stdout.endswith("\n M lib\n"), done
    assert host.status() == [" M lib"] and main.subjects("side")[0] == "Move"
    assert inner.subjects() == ["Left", "First"] and main.subjects()[0] == "Library"
    assert inner.subjects(host.git("rev-parse", "HEAD:lib")) == ["Named", "First"]


def test_the_host_is_followed_during_a_turn_and_a_kill_loses_nothing(rig, host):
    script = """
        echo up; until git log --format=%s | grep -q Theirs; do sleep 0.05; done
        git status --porcelain; echo a > a; git add a; git commit -qm Mine; echo done; sleep 600
    """
    process = rig.start("exec", "--image", IMAGE, "--", "sh", "-c", script)
    assert process.stdout.readline() == b"up\n"
    host.commit({"README.md": "Theirs"}, "Theirs")
    host.git("gc", "-q", "--prune=now")
    assert process.stdout.readline() == b"done\n"
    process.kill()
    assert rig.leaves_no_container()
    done = rig.exec("git log --format=%s", "--mode", "readonly")
    assert done.stdout.split() == host.subjects() == ["Mine", "Theirs", "First"]
    assert "ended before its git work was brought back" in done.stderr and host.status() == []


def test_a_repository_that_the_agent_begins_tracks_no_mask(rig, checkout):
    rig.write({"a": "", ".env": "KEY=1", "api/b": "", "api/.env": "PIN=1"})
    give_away(rig.workspace)
    done = rig.exec("""
        set -e; git init -q; git add -A; git commit -qm First; ls -d .git/hooks
        git -C api init -q; git -C api status --porcelain; rm -rf api/.git
    """)
    assert done.stdout.splitlines() == [".git/hooks", "?? b"], done
    host = checkout(rig.workspace)
    assert (host.git("ls-files").split(), host.status()) == (["a", "api/b"], [])
