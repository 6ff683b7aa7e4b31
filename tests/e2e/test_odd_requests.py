"""The API keeps to its OpenAPI document, on odd requests too, and speaks HTTP to any client."""

import json
import re
import socket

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


def connect(team):
    link = socket.socket(socket.AF_UNIX)
    link.settimeout(60)
    link.connect(str(team.socket))
    return link


def answer_to(team, request):
    with connect(team) as link, link.makefile("rb") as answer:
        link.sendall(request)
        return answer.read().partition(b"\r\n\r\n")[::2]


@pytest.mark.parametrize(
    "sent",
    [
        b"nonsense\r\n\r\n",
        b"GET /v1/st\xffatus HTTP/1.1\r\nHost: a\r\n\r\n",
        b"POST /v1/exec HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
    ],
)
def test_what_is_not_http_is_refused_with_the_cause(team, sent):
    head, body = answer_to(team, sent)
    assert head.startswith(b"HTTP/1.1 4") and json.loads(body)["code"] == "bad_http"


@pytest.mark.parametrize("path", ["openapi.json", "people", "sessions/0"])
def test_head_gets_the_headers_of_get_and_no_body(team, path):
    request = f" /v1/{path} HTTP/1.1\r\nHost: a\r\n\r\n".encode()
    head, body = answer_to(team, b"GET" + request)
    assert body and answer_to(team, b"HEAD" + request) == (head, b"")


def test_head_of_a_stream_ends(team):
    head, body = answer_to(team, b"HEAD /v1/events HTTP/1.1\r\nHost: a\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 200") and b"text/event-stream" in head and body == b""


def test_a_wrong_method_is_told_all_those_that_the_document_gives(api):
    paths = api.get("/openapi.json").json()["paths"]
    for path in paths:
        # /jobs/wait is also /jobs/{job}.
        matching = (each for each in paths if re.fullmatch(re.sub(r"{\w+}", "[^/]+", each), path))
        operations = {method for each in matching for method in paths[each]}
        refusal = api.options(path.removeprefix("/v1"))
        documented = {*map(str.upper, operations), *(["HEAD"] if "get" in operations else [])}
        assert refusal.json()["code"] == "method_not_allowed"
        assert set(refusal.headers["allow"].split(", ")) == documented, path


def test_a_client_that_asks_before_sending_its_body_is_told_to_go_on(team, project):
    body = json.dumps({"session": {"project": project.name, "argv": ["echo", "ran"]}}).encode()
    head = (
        b"POST /v1/exec HTTP/1.1\r\nHost: a\r\nAgentd-As: alice\r\n"
        b"Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n"
    )
    with connect(team) as link, link.makefile("rb") as answer:
        link.sendall(head)
        assert answer.readline().startswith(b"HTTP/1.1 100")
        link.sendall(b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body))
        assert json.loads(answer.read().rpartition(b"\r\n\r\n")[2])["stdout"] == "ran\n"
