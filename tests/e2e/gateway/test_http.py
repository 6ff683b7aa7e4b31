"""Real clients in a session get from the proxy and the broker what RFC 9110 promises them."""

import base64
import hashlib
import re
import subprocess
import time

import pytest

from tests.rig import gated, web
from tests.rig.gated import CURL

WEBSOCKET = """
import aiohttp, asyncio, os, sys
async def talk():
    proxy = os.environ["http_proxy"] if sys.argv[2] == "proxy" else None
    async with aiohttp.ClientSession() as http, http.ws_connect(sys.argv[1], proxy=proxy) as ws:
        await ws.send_str("ping")
        print(await ws.receive_str())
asyncio.run(talk())
"""


def shout(connection):
    """A WebSocket server that answers one short message in capitals (RFC 6455)."""
    head = web.read_until(connection)
    assert re.search(rb"(?im)^connection: upgrade\r$", head) and b"websocket\r" in head
    key = re.search(rb"(?i)sec-websocket-key: (\S+)", head)[1]
    proof = base64.b64encode(hashlib.sha1(key + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest())
    connection.sendall(
        b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
        b"Sec-WebSocket-Accept: %s\r\n\r\n" % proof
    )
    with connection.makefile("rb") as frames:
        size, mask = frames.read(2)[1] & 0x7F, frames.read(4)
        text = bytes(byte ^ mask[index % 4] for index, byte in enumerate(frames.read(size)))
        connection.sendall(bytes([0x81, size]) + text.upper())
        frames.read(2)


def run(team, port, script, files=None):
    project = team.add_project("alice", files)
    team.client().network.allow_in_project(project.name, [f"example.org:{port}", "127.0.0.1:*"])
    result = gated.sh(team, "alice", project, script)
    assert result.session.exit_code == 0, result.stderr
    return result.stdout


def test_a_websocket_keeps_its_upgrade_on_both_routes(team, serve):
    port = serve(shout).port
    script = (
        f"for way in proxy direct; do /usr/bin/python3 ws.py ws://example.org:{port} $way; done"
    )
    assert run(team, port, script, {"ws.py": WEBSOCKET}).split() == ["PING", "PING"]


def test_curl_gets_interim_replies_and_no_side_gets_the_others_hop_by_hop_headers(team, serve):
    heads = []

    def hint(connection):
        heads.append(web.read_until(connection).lower())
        connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = web.read_until(connection, b"body")
        connection.sendall(b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n")
        connection.sendall(web.reply(body, headers="Connection: X-Hop\r\nX-Hop: 1\r\nX-End: 1\r\n"))

    port = serve(hint).port
    options = "-H 'Connection: X-Hop' -H X-Hop:1 -H X-End:1 -H Expect:100-continue -d body"
    shown = run(team, port, f"{CURL} -i --expect100-timeout 60 {options} http://example.org:{port}")
    assert re.findall(r"HTTP/1.1 (\d+)", shown) == ["100", "103", "200"]
    assert "Link: </a.css>" in shown and shown.endswith("body")
    for head in (shown.lower(), heads[0].decode()):
        assert "x-end" in head and "x-hop" not in head and "proxy-connection" not in head


PINGS = {
    "text/event-stream": b'event: ping\ndata: {"type": "ping"}\n\n',
    "application/json": b"\n" * 8,
}


@pytest.mark.parametrize("kind", PINGS)
def test_a_provider_that_only_keeps_the_line_open_does_not_defeat_idle(team_with, serve, kind):
    def stall(connection):
        web.read_request(connection)
        connection.sendall(f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\n\r\n".encode())
        while True:
            connection.sendall(PINGS[kind])
            time.sleep(0.1)

    provider = serve(stall)
    team = team_with(gated.providers_at(f"http://127.0.0.1:{provider.port}"))
    gated.set_key(team, project := team.add_project("alice"))
    result = gated.sh(team, "alice", project, f"{gated.CALL} --max-time 30", idle=2)
    assert provider.connections == 1 and result.session.ended_by == "idle"


def test_a_call_reaches_a_provider_that_a_companys_authority_signed(make_daemon, scratch, serve):
    """The gateway reads a folder of authorities only at a handshake, when it is confined."""
    authority, tls = web.certify_as_a_company(scratch)
    (trusted := scratch / "trusted").mkdir()
    (trusted / "company.pem").symlink_to(authority)
    subprocess.run(["openssl", "rehash", trusted], check=True)
    settings = gated.providers_at(f"https://127.0.0.1:{serve(web.mirror, tls=tls).port}")
    daemon = make_daemon(settings, env={"SSL_CERT_DIR": str(trusted)}).start().add_people()
    gated.set_key(daemon, project := daemon.add_project("alice"))
    call = f"{gated.CALL} -H anthropic-workspace-id:theirs -H anthropic-version:1"
    received = gated.sh(daemon, "alice", project, call).stdout
    assert "anthropic-version" in received and "theirs" not in received
