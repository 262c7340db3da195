"""The agent's copy of a dependency folder, on each engine."""

from support.trees import tree_of


def test_a_nested_folder_is_the_agents_own_in_a_review_and_afterwards(target, rig):
    rig.write({"web/app/node_modules/a": "host\n", "web/app/main.js": ""})
    before = tree_of(rig.workspace)
    write = (
        "touch web/new web/app/new && rm web/new web/app/new && echo own > web/app/node_modules/b"
    )

    first = rig.exec(write, "--mode", "review")

    if target.remote:
        assert "so the agent has none" in first.stderr
    else:
        assert rig.exec("cat web/app/node_modules/*").stdout == "host\nown\n", first.stderr
    assert tree_of(rig.workspace) == before
