"""The list that `scripts/mutate` works through still fits the source and the tests."""

import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MUTATIONS = [
    mutation
    for path in sorted(Path(__file__).parent.glob("*.toml"))
    for mutation in tomllib.loads(path.read_text())["mutation"]
]


@pytest.mark.parametrize("mutation", MUTATIONS, ids=lambda mutation: mutation["mechanism"])
def test_a_mutation_names_one_place_and_a_test_that_exists(mutation):
    assert (ROOT / mutation["file"]).read_text().count(mutation["old"]) == 1
    path, _, name = mutation["test"].partition("::")
    assert f"def {name.partition('[')[0]}(" in (ROOT / path).read_text()


def test_every_guarantee_has_a_mutation():
    assert {mutation["guarantee"] for mutation in MUTATIONS} == {f"G{n}" for n in range(1, 7)}
