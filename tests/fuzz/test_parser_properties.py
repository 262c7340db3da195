import random
import runpy
from pathlib import Path

import pytest

TARGETS = runpy.run_path(str(Path(__file__).parents[2] / "fuzz/properties.py"))["TARGETS"]


def mutated(chance, seeds):
    data = b"".join(chance.choices(seeds, k=chance.choice([1, 1, 2, 3])))
    for _ in range(chance.randrange(4)):
        at, other = chance.randint(0, len(data)), chance.choice(seeds)
        new = chance.choice(
            [
                b"",
                chance.randbytes(1),
                other[chance.randrange(len(other)) :][: chance.randint(1, 12)],
            ]
        )
        data = data[:at] + new + data[at + chance.randrange(3) :]
    return data


@pytest.mark.parametrize("name", TARGETS)
def test_the_property_holds_for_mutations_of_the_seeds(name):
    check, seeds = TARGETS[name]
    chance = random.Random(name)
    reached = sum(map(check, [*seeds, *(mutated(chance, seeds) for _ in range(3000))]))
    assert 100 < reached < 3000, "the inputs should fall on both sides of the parser"
