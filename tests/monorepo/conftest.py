import pytest
from support.monorepo import Shop


@pytest.fixture
def shop(rig):
    return Shop(rig)
