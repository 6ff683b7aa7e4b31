"""The API on the console's port, by plain HTTP."""

import json
import os
import socket
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
import yaml

from agentd.client import Client, NoDaemon
from agentd.errors import AgentdError
from agentd.protocol.people import AddPerson
from agentd.protocol.sessions import StartSession
from agentd.protocol.tokens import TokenScope
from tests.rig import debs
from tests.rig.daemon import TIMEOUT, eventually, unique
from tests.rig.laptop import Laptop
from tests.rig.network import host_network

TERMINAL = {"term": "xterm", "columns": 80, "rows": 24}


@contextmanager
def dial(laptop, request):
    address = urlsplit(laptop.console.url)
    plain = socket.create_connection(("127.0.0.1", address.port), TIMEOUT)
    with laptop.trust.wrap_socket(plain, server_hostname="localhost") as link:
        head = f"Host: {address.netloc}\r\nAuthorization: Bearer {laptop.token}\r\n"
        link.sendall(request.replace("HEAD\r\n", head, 1).encode())
        yield link


def post(path, body):
    head = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\nConnection: close"
    return f"POST {path} HTTP/1.1\r\nHEAD\r\n{head}\r\n\r\n{body}"


def code_of(call):
    with pytest.raises(AgentdError) as refusal:
        call()
    return refusal.value.code


def test_it_answers_as_the_token_socket_does(laptop, http, daemon, project):
    assert laptop.client.projects.all() == daemon.by_token(laptop.token).projects.all() != []
    assert code_of(lambda: laptop.client.sessions.get("a b?c")) == "no_such_session"
    assert http.head("/v1/status").status_code == 200
    assert http.put("/v1/status").headers["Allow"] == "GET, HEAD"


def test_a_signed_in_browsers_cookie_and_key_authorise_nothing(secure, http):
    del http.headers["Authorization"]
    link = secure.link("alice").partition("=")[2]
    key = http.post("/sign-in/link", headers={"Agentd-Key": link}).json()["key"]
    (cookie,) = http.cookies.jar
    browser = {"Cookie": f"{cookie.name}={cookie.value}", "Agentd-Key": key}

    for more in ({}, {"Authorization": f"Bearer {key}"}, {"Authorization": "Basic YTpi"}):
        answer = http.get("/v1/status", headers=browser | more)
        assert (answer.status_code, answer.json()["code"]) == (401, "bad_token")
        assert answer.headers["WWW-Authenticate"] == "Bearer"
    assert http.get(
        "/v1/status", headers={"Authorization": f"Bearer {cookie.value}{key}"}
    ).is_success


def test_acting_as_another_is_refused_and_not_ignored(http):
    assert http.get("/v1/status", headers={"Agentd-As": "bob"}).json()["code"] == "not_by_token"


def test_an_address_or_a_body_adds_no_header_and_no_request(laptop, http, session):
    header = "%20HTTP/1.1%0d%0aAgentd-As:%20bob%0d%0aX:"
    assert http.get(f"/v1/status?x={header}").json()["person"] == "alice"
    assert http.get(f"/v1/status{header}").status_code == 404

    second = f"POST /v1/sessions/{session}/stop HTTP/1.1\r\nHost: agentd\r\n"
    second += f"Authorization: Bearer {laptop.token}\r\n\r\n"
    with dial(laptop, post("/v1/policy", "{}" + second)) as link, link.makefile("rb") as answer:
        text = answer.read()
    assert b"bad_json" in text and text.count(b"HTTP/1.1 ") == 1
    assert laptop.client.sessions.get(session).exit_code is None


def test_a_call_with_descriptors_is_refused_before_it_starts_anything(
    laptop, http, project, session
):
    touch = {"argv": ["touch", "ran"]}
    calls = [
        ("sessions", {"project": project.name, "terminal": False, **touch}),
        (f"sessions/{session}/attach", TERMINAL),
        (f"sessions/{session}/%73hell", touch),
        (f"sessions/{session}/shell", {"terminal": TERMINAL, **touch}),
        (f"sessions/{session}/copy", {"direction": "out", "path": "."}),
    ]
    codes = {http.post(f"/v1/{path}", json=body).json()["code"] for path, body in calls}

    assert codes == {"websocket_required"}
    assert len(laptop.client.sessions.all(ended_too=True, project=project.name)) == 1
    assert laptop.client.shell.run(session, ["ls"]).stdout == ""


def test_events_stream_and_resume_after_the_last_id(laptop, http, project):
    with http.stream("GET", "/v1/events") as live:
        lines = live.iter_lines()
        start = next(line for line in lines if line.startswith("id: ")).removeprefix("id: ")
        laptop.client.sessions.run(StartSession(project.name, argv=("true",)))
        first = next(line for line in lines if line.startswith("data: "))
    with http.stream("GET", "/v1/events", headers={"Last-Event-ID": start}) as again:
        assert next(line for line in again.iter_lines() if line.startswith("data: ")) == first


def test_a_client_that_leaves_ends_its_call(laptop, project):
    body = {"session": {"project": project.name, "argv": ["sh", "-c", "touch up; sleep 600"]}}
    with dial(laptop, post("/v1/exec", json.dumps(body))):
        eventually((project.path / "up").exists)
    eventually(lambda: not laptop.client.sessions.all(project=project.name))


def test_a_large_answer_arrives_whole(laptop, project):
    result = laptop.client.sessions.run(StartSession(project.name, argv=("seq", "400000")))
    assert result.stdout.split() == [str(number) for number in range(1, 400_001)]


def test_the_client_sends_a_token_only_to_whom_it_can_trust(laptop, console):
    url, token, trust = laptop.console.url, laptop.token, str(laptop.console.certificate)
    untrusted = Client(url, token=token)
    misnamed = Client(url.replace("localhost", "127.0.0.1"), token=token, ca_file=trust)

    for client in (untrusted, misnamed):
        assert code_of(client.daemon.status) == "bad_certificate"
        assert code_of(lambda: client.shell.start_piped("any")) == "bad_certificate"  # noqa: B023
    assert code_of(lambda: Client("http://agents.example.org", token=token)) == "needs_tls"
    assert code_of(lambda: Client(f"https://me:{token}@example.org", token=token)) == "bad_host"
    assert code_of(lambda: Client(url)) == "no_token"
    assert Client(console.url, token=token).daemon.status().person == "alice"


@pytest.mark.parametrize(
    ("status", "length", "code"),
    [(307, 2, "bad_answer"), (502, 2, "no_daemon"), (200, 99, "daemon_gone")],
)
def test_the_client_follows_no_redirect_and_takes_no_part_for_the_whole(status, length, code):
    asked = []

    class Proxy(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            asked.append(self.path)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.send_header("Content-Length", length)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(b"[]")

    with HTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            client = Client(f"http://127.0.0.1:{server.server_port}", token="token")
            assert code_of(client.projects.all) == code
            assert code_of(lambda: client.shell.start_piped("a")) in (code, "bad_answer")
        finally:
            server.shutdown()
    assert asked == ["/v1/projects", "/v1/sessions/a/shell"]


def test_a_stream_ends_with_the_daemon_and_a_command_outlives_it(laptop, daemon, project):
    events = laptop.client.daemon.events()
    piped = laptop.client.sessions.start_piped(StartSession(project.name, argv=("cat",)))
    daemon.kill()
    try:
        list(events)
        with pytest.raises(NoDaemon):
            laptop.client.daemon.status()
    finally:
        daemon.start()

    with open(piped.lifeline, "wb"), open(piped.stdout) as stdout, open(piped.stderr):
        os.write(piped.stdin, b"still here\n")
        assert stdout.readline() == "still here\n"
        laptop.revoke()
        assert stdout.read() == ""
    os.close(piped.stdin)


def test_prometheus_scrapes_with_the_documented_settings(secure, daemon, tmp_path):
    with host_network():
        program = debs.unpacked("prometheus") / "usr/bin/prometheus"
    admin = daemon.client().people.add(AddPerson(unique("monitor"), admin=True)).name
    (tmp_path / "token").write_text(Laptop(secure, tmp_path, admin, scope=TokenScope.READ).token)
    manual = Path(__file__).parents[4].joinpath("docs/tokens.md").read_text()
    settings = yaml.safe_load(manual.partition("```yaml")[2].partition("```")[0])
    (job,) = settings["scrape_configs"]
    job |= {"scrape_interval": "1s", "tls_config": {"ca_file": str(secure.certificate)}}
    job["authorization"]["credentials_file"] = str(tmp_path / "token")
    job["static_configs"][0]["targets"] = [urlsplit(secure.url).netloc]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(settings))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def scraped():
        query = {"query": 'agentd_process_open_fds{job="agentd"}'}
        try:
            answer = prometheus.get("/api/v1/query", params=query)
        except httpx.ConnectError:
            return None
        return answer.is_success and answer.json()["data"]["result"]

    with (
        subprocess.Popen(
            [
                program,
                "--config.file=prometheus.yml",
                "--storage.tsdb.path=data",
                f"--web.listen-address={address}",
            ],
            cwd=tmp_path,
        ) as server,
        httpx.Client(base_url=f"http://{address}", trust_env=False) as prometheus,
    ):
        try:
            assert int(eventually(scraped)[0]["value"][1]) > 3
        finally:
            server.kill()
    daemon.client().people.remove(admin)
