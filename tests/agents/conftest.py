import json

import pytest
from support.model import AGENTS, ScriptedModel


@pytest.fixture(params=AGENTS)
def agent(request):
    return request.param


@pytest.fixture
def model(rig):
    with ScriptedModel(rig.folder) as model:
        rig.configure(network=model.network)
        yield model


@pytest.fixture
def last_request(model):
    """Gives the body of the conversation's latest request. Codex's for a title has a format."""

    def latest():
        bodies = [request.body for request in model.requests if b"SCRIPT:" in request.body]
        return [body for body in bodies if "format" not in json.loads(body).get("text", {})][-1]

    return latest
