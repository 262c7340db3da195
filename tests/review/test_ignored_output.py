"""New files that git ignores stay out of a review, and nothing of the user's goes with them."""

import pytest

from hermes_sandboxed_acp.files.changes import review_lookup, review_store
from hermes_sandboxed_acp.files.changes.edits import FOLDER


@pytest.fixture
def project(rig, host):
    (rig.home / ".config/git").mkdir(parents=True)
    (rig.home / ".config/git/ignore").write_text("*.swp\n")
    host.commit({".gitignore": "dist/\n*.log\n!keep.log\n", "data": "only copy\n", "notes": "n\n"})
    host.write({"old.log": "mine\n"})


def changed():
    (review,) = review_store.survey().reviews
    return {path for path, edit in review.edits.items() if edit.change}, set(review.ignored)


def test_output_stays_out_and_can_be_asked_for(rig, host, talk, project):
    agent = talk()
    agent.turn(
        "mkdir dist logs out; echo built > dist/app.js; touch logs/a.log keep.log a.swp :x.log\n"
        "echo out/ >> .gitignore; touch out/x; echo more >> old.log\n"
        "echo added > dist/added; git add -f dist/added"
    )
    work = {".gitignore", "keep.log", "old.log", "dist/added"}
    output = {"dist/app.js", "logs/a.log", "a.swp", ":x.log", "out/x"}
    assert changed() == (work, output) and set(agent.changes) == work
    assert "left out: 5 " in agent.notice
    assert "+built" in rig.cli("diff", "--ignored").stdout

    run = review_store.pending()[0].name
    assert f"`acp-sandbox apply {run} --ignored`" in rig.cli("apply").stderr
    assert not review_store.pending() and not (rig.workspace / "logs").exists()
    assert agent.turn("cat dist/app.js") == "built\n", "the agent keeps its build"
    assert rig.cli("apply", run, "--ignored").returncode == 0
    assert all((rig.workspace / path).exists() for path in output)
    assert not review_store.survey().reviews


def test_bulk_fails_nothing_and_moves_into_it_arrive(rig, talk, project, small_limits, monkeypatch):
    agent = talk()
    agent.turn(
        "mkdir dist; for n in $(seq 30); do echo $n > dist/$n; done\n"
        "head -c 5000 /dev/zero > a.log; touch real; cp data dist/renamed"
    )
    assert changed() == ({"real"}, set()) and "left out: 32" in agent.notice
    agent.turn("rm data; mv notes dist; echo more >> dist/notes")
    assert changed()[0] == {"real", "data", "dist/renamed", "notes", "dist/notes"}

    monkeypatch.setattr("hermes_sandboxed_acp.files.copy.transfer.MAX_PATHS", 60)
    agent.turn("mkdir -p src/dist; cd src; touch also-real; cd dist; touch $(seq 100)")
    assert "src/also-real" in changed()[0]


def test_direct_mode_on_a_copy_brings_it_back(rig, talk, project):
    talk("direct").turn("mkdir dist; touch dist/app.js")
    assert (rig.workspace / "dist/app.js").exists()


def test_output_that_nobody_asks_for_is_cleared_away(rig, monkeypatch):
    for run in "abcde":
        review = review_store.Review(rig.workspace, run, [run], ignored={"dist": FOLDER})
        review.refused = {"file": "a reason"} if run == "a" else {}
        with review_store.locked(rig.workspace):
            review.save(review.chunks)
    review_lookup.drop_old_ignored_files()
    assert [review.name for review in review_store.survey().reviews] == list("acde")
    monkeypatch.setattr(review_lookup, "IGNORED_DAYS", 0)
    review_lookup.drop_old_ignored_files()
    assert [review.name for review in review_store.survey().reviews] == ["a"]
