"""The API keeps to its OpenAPI document, on odd requests too."""

import httpx
import pytest


@pytest.fixture
def api(team):
    transport = httpx.HTTPTransport(uds=str(team.socket))
    with httpx.Client(transport=transport, base_url="http://agentd/v1", timeout=60) as client:
        yield client


def test_a_refusal_has_the_media_type_that_the_document_gives(api):
    refusal = api.get("/sessions/0")
    route = api.get("/openapi.json").json()["paths"]["/v1/sessions/{session}"]["get"]
    assert refusal.status_code == 404
    assert list(route["responses"]["default"]["content"]) == [refusal.headers["content-type"]]
