import os

import pytest
from support.model import ScriptedModel

# Claude's image is large, so it takes part only under `scripts/test --claude`.
AGENTS = os.environ.get("ACP_SANDBOX_TEST_AGENTS", "gemini codex").split()


@pytest.fixture(params=AGENTS)
def agent(request):
    return request.param


@pytest.fixture
def model(rig):
    with ScriptedModel(rig.folder) as model:
        rig.configure(network=model.network)
        yield model
