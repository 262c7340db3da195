import pytest
from support.terminal import Terminal


@pytest.fixture
def terminal(rig):
    with Terminal(rig) as terminal:
        yield terminal
