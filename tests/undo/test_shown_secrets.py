"""An agent cannot put a file that it was shown beyond `undo` by making it a hidden one."""


def test_a_deleted_fixture_and_environment_file_come_back(project):
    project.write({".env": "PORT=1\n", "tests/k.jks": "fixture"})
    project.commit_all()
    before = project.tree(), project.git_state()
    project.turn("git rm -q .env tests/k.jks; git commit -qm Gone")
    project.write({"new.env": "TOKEN=word"})
    project.turn("true")  # What is hidden has changed, so this run searches the store.
    (project.root / "new.env").unlink()
    project.undo()
    assert (project.tree(), project.git_state()) == before


def test_a_file_that_one_run_revealed_is_kept_through_the_next(project):
    project.write({".env": "TOKEN=mine\n"})
    project.turn("rm .env", reveal=(".env",))
    project.turn("true")
    project.undo()
    assert (project.root / ".env").read_text() == "TOKEN=mine\n"


def test_a_fixture_that_the_agent_overwrote_comes_back_once_it_is_revealed(project):
    project.write({"tests/k.jks": "fixture"})
    project.commit_all()
    project.turn("echo other > tests/k.jks")
    assert "hidden" in project.refused()
    project.rig.configure(workspace={"reveal": ["k.jks"]})
    project.undo("--force")
    assert (project.root / "tests/k.jks").read_text() == "fixture"
