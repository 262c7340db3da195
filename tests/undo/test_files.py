"""What `undo` brings back of the files, what it refuses, and which turn it takes."""

import os
import random
import shutil

import pytest

FILES = {"src/app.py": "print(1)\n", "src/deep/data.bin": bytes(range(256)), "notes.txt": "mine\n"}


@pytest.mark.parametrize("in_git", [True, False])
def test_everything_comes_back_byte_for_byte(project, in_git):
    project.write(FILES | {".gitignore": "*.log\n", "dos.txt": "a\r\nb\r\n", "edited": "one\n"})
    project.write({".gitattributes": "*.txt text\n"})
    if in_git:
        project.commit_all()
    project.write({"edited": "two\n", "untracked": "new\n", "build.log": "ignored\n"})
    project.sh("chmod 751 src/app.py; chmod 700 src/deep; mkdir -p empty/inner; ln -s src link")
    before = project.tree()
    project.turn("rm -rf ./* .gitignore .gitattributes; mkdir notes.txt; echo x > notes.txt/y")
    after = project.tree()

    assert "--redo" in project.undo()
    assert project.tree() == before
    project.undo("--redo", "--allow-executable")
    assert project.tree() == after


def random_edit(rng, root):
    names = ["a", "b", "c d", "é"]
    path = root
    for _ in range(rng.randint(1, 3)):
        if path.is_symlink() or not path.is_dir():
            break
        path /= rng.choice(names)
    action = rng.choice(["write", "write", "folder", "folder", "link", "mode", "delete", "move"])
    other = root / rng.choice(names)
    if action == "mode":
        if path.exists() and not path.is_symlink():
            path.chmod(rng.choice([0o700, 0o755, 0o750]))
    elif action == "move":
        if os.path.lexists(path) and not os.path.lexists(other):
            path.rename(other)
    elif action == "write" and path.is_file() and not path.is_symlink():
        path.write_bytes(rng.randbytes(path.stat().st_size))  # in place, with the same size
    else:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        if action == "write":
            path.write_bytes(rng.randbytes(rng.randint(0, 3)))
        elif action == "folder":
            path.mkdir()
        elif action == "link":
            path.symlink_to(rng.choice([*names, "..", "/"]))


@pytest.mark.parametrize("seed", range(3))
def test_any_edits_are_undone_and_redone_in_order(project, seed):
    rng = random.Random(seed)
    for _ in range(25):
        random_edit(rng, project.root)
    trees = [project.tree()]
    for _ in range(2):
        with project.run() as run:
            for _ in range(3):
                run.begin()
                for _ in range(rng.randint(1, 12)):
                    random_edit(rng, project.root)
                assert bool(run.end()) == (project.tree() != trees[-1])
                if project.tree() != trees[-1]:
                    trees.append(project.tree())
    for tree in reversed(trees[:-1]):
        project.undo()
        assert project.tree() == tree
    assert "undone already" in project.refused()
    for tree in trees[1:]:
        project.undo("--redo", "--allow-executable")
        assert project.tree() == tree


def test_a_file_that_the_user_changed_since_is_refused_with_two_ways_forward(project):
    project.write({"a": "1", "b": "1"})
    for option, expected in (("--skip-refused", "mine"), ("--force", "1")):
        project.write({"a": "1"})
        project.turn("echo 2 > a; echo 2 > b")
        project.write({"a": "mine"})
        message = project.refused()
        assert "a: you have changed it since" in message and option in message
        project.undo(option)
        assert project.sh("cat a b") == f"{expected}1"
    project.undo("--redo")
    assert project.sh("cat a b") == "mine2\n"


def test_nothing_is_written_through_a_symlink(project):
    project.write(FILES)
    (outside := project.rig.folder / "outside").mkdir()
    project.turn("rm src/app.py")
    project.sh(f"mv src moved; ln -s {outside} src")
    assert "symlink" in project.refused("--force")
    assert not list(outside.iterdir())


@pytest.mark.parametrize("then", [(), ("--redo",)])
def test_an_undo_that_was_cut_short_can_be_finished_or_reversed(project, monkeypatch, then):
    project.write(FILES)
    before = project.tree()
    project.turn("rm -r src; echo 2 > notes.txt; echo 3 > new")
    after, move = project.tree(), os.replace

    def die_at_a_file(draft, name, **folders):
        if name == "app.py":
            raise KeyboardInterrupt
        move(draft, name, **folders)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", die_at_a_file)
        assert project.cli("undo").status == 130
    assert project.tree() not in (before, after)
    project.undo(*then)
    assert project.tree() == (after if then else before)
    project.undo(*(() if then else ("--redo",)))
    assert project.tree() == (before if then else after)


def test_a_redo_brings_back_a_flagged_file_only_when_told_to(project):
    project.turn("mkdir .vscode; echo '{}' > .vscode/tasks.json")
    project.undo()
    assert ".vscode/tasks.json: editor settings" in project.refused("--redo")
    assert "editor settings" in project.undo("--redo", "--allow-executable")


def test_a_run_names_its_latest_turn_and_edits_between_turns_are_taken_only_by_name(
    project, monkeypatch
):
    project.write({"sub/a": "0"})
    with project.run() as run:
        first = run.turn("echo 1 > one")
        project.sh("rm sub/a")
        run.turn("echo 2 > two")
    project.turn("echo 3 > three")
    monkeypatch.chdir(project.root / "sub")

    project.undo(run.id)
    assert sorted(project.tree()) == ["one", "sub", "three"]
    assert "+1" in project.cli("diff", first.turn).out
    project.undo(first.turn)
    project.undo()
    assert f"undo {run.id}.2" in project.refused()
    assert "between turns" in project.cli("undo", "--list").out
    project.undo(f"{run.id}.2")
    assert sorted(project.tree()) == ["sub", "sub/a"]


def test_undo_goes_back_through_the_turns_of_a_package_and_of_its_repository(project, monkeypatch):
    (package := project.root / "web").mkdir()
    monkeypatch.chdir(package)
    for name, root in (("1", package), ("2", project.root), ("3", package)):
        project.turn(f"touch {package}/{name}", root=root)
    listed = project.cli("undo", "--list").out.splitlines()
    assert [line.endswith(f" in {project.root}") for line in listed] == [False, True, False]
    for flags, left in [((), "12"), ((), "1"), ((), ""), (["--redo"], "1"), (["--redo"], "12")]:
        project.undo(*flags)
        assert sorted(os.listdir(package)) == list(left)


@pytest.mark.parametrize("killed", [False, True])
def test_the_workspace_gets_its_own_mode_back(project, killed):
    project.write(FILES)
    before = project.tree(), project.root.stat().st_mode
    run = project.start()
    project.sh("chmod -R a-w .")
    run.die() if killed else run.end()
    assert "mode of  3 folders" in project.undo()
    assert (project.tree(), project.root.stat().st_mode) == before


@pytest.mark.parametrize(
    "trick",
    [
        "echo x > src/pyvenv.cfg; mkdir src/bin",
        "ln -s src .env",
        "chmod 000 src",
        "mv src node_modules",
    ],
)
def test_an_agent_cannot_put_a_deleted_file_out_of_reach(project, trick):
    project.write(FILES)
    project.turn(f"rm src/app.py; {trick}")
    project.turn("true")  # This run's fresh scan sees the folder in its new guise.
    project.undo()
    assert (project.root / "src/app.py").read_text() == FILES["src/app.py"]


def test_what_cannot_be_kept_is_named_and_never_replaced(project):
    project.write({"a": "mine"})
    undo = project.turn("truncate -s 1T a; mkdir -p node_modules/x sub/.git; echo K=1 > .env")
    assert undo.not_covered == (".env", "node_modules", "sub/.git")
    assert "move or delete it" in project.cli("undo", "--force").err
    project.sh("rm a")
    assert "node_modules: it is a dependency folder" in project.undo()
    assert project.sh("cat a .env") == "mineK=1\n"


def test_a_file_that_stops_being_hidden_is_not_taken_for_a_new_one(project):
    project.write({".npmrc": "//registry.example/:_authToken=abcdef123456\n"})
    assert project.turn("echo fund=false > .npmrc; touch a").not_covered == (".npmrc",)
    project.undo()
    assert sorted(project.tree()) == [".npmrc"]


def test_undo_works_from_a_folder_that_the_turn_deleted(project, monkeypatch):
    project.write(FILES)
    monkeypatch.chdir(project.root / "src/deep")
    monkeypatch.setenv("PWD", str(project.root / "src/deep"))
    project.turn("rm -r src")
    assert "restored src/app.py" in project.undo()


def test_a_killed_turn_is_undone_but_not_what_the_user_did_afterwards(project):
    project.write(FILES | {"both": "1"})
    run = project.start()
    run.begin()
    project.sh("rm -r src; echo 2 > both; echo new > made")
    assert "middle of a turn" in project.refused()
    run.die()
    # Time passes. Only the clock of the dead run can be set.
    (baseline,) = project.rig.state.glob("undo/*/baselines/*")
    last_write = (project.root / "made").stat().st_ctime
    os.utime(baseline, (0, last_write - 0.69))
    project.sh("sleep 0.03; echo mine > both; echo mine > later")

    assert "both: it changed after the run died" in project.refused()
    assert "later: it was made" in project.undo("--skip-refused")
    assert project.sh("cat both later src/app.py") == "mine\nmine\nprint(1)\n"
    assert not (project.root / "made").exists()


def test_the_next_run_keeps_a_killed_turn_apart_from_its_own(project):
    project.write(FILES)
    before = project.tree()
    run = project.start()
    project.sh("rm -r src")  # as early as the handshake
    run.die()
    project.turn("echo 1 > other")
    project.undo()
    assert not (project.root / "src").exists()
    project.undo()
    assert project.tree() == before


def test_two_runs_warn_each_other_and_undo_says_so(project):
    project.write({"sub/a": "1"})
    (apart := project.rig.folder / "project-two").mkdir()
    earlier, unrelated = project.start(), project.start(root=apart)
    later = project.start(root=project.root / "sub", undo=False)
    later.turn("echo 2 > a")
    assert earlier.turn("echo 1 > b").other_runs == (later.id,)
    assert later.id in earlier.told[0] and earlier.id in later.told[0]
    assert unrelated.told == []
    assert f"Run {later.id} worked here meanwhile" in project.undo()
