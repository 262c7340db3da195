import pytest
from support.jev import FakeJev


@pytest.fixture
def jev():
    with FakeJev() as server:
        yield server
