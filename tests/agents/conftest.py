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
    """Gives the latest request of the conversation. One for a title has a format, or no tools."""

    def latest():
        bodies = [request.body for request in model.requests if b"SCRIPT:" in request.body]
        requests = [(json.loads(body), body) for body in bodies]
        return [
            body
            for request, body in requests
            if "format" not in request.get("text", {})
            and ("tools" in request or "include" in request)
        ][-1]

    return latest
