"""Programs that know of no proxy reach an allowed host, and no other, with root and without."""

import re
import socket
import struct
import subprocess
import threading

import pytest

from agentd.client.audit import AuditCalls
from agentd.client.network import NetworkCalls
from tests.rig import gated, web
from tests.rig.daemon import LOGINS, Daemon, eventually
from tests.rig.gated import Shell
from tests.rig.modes import MOSTLY_ROOT
from tests.rig.scratch import scratch_as_root

# The mocks listen on loopback, where the names are pinned, and on this address.
ADDRESS = "192.0.2.7"
SETTINGS = f"""
[network]
packages = false
public = true
allow = ["127.0.0.1:*"]
{gated.pinned_hosts()}
"""
NO_PROXY = "unset ${!NODE_USE@} http_proxy https_proxy HTTP_PROXY HTTPS_PROXY"
CURL = "curl -sS --max-time 60"


@pytest.fixture(scope="module", params=MOSTLY_ROOT)
def daemon(request):
    with scratch_as_root() as base:
        made = Daemon(base, SETTINGS, uid=0 if request.param == "root" else LOGINS["alice"]).start()
        try:
            yield made.add_people() if request.param == "root" else made
        finally:
            made.close()
        assert "".join(log.read_text() for log in made.state.glob("gateway.log*")) == ""


def shell(daemon, *hosts, files=None, proxy=False, **options):
    person = daemon.client().people.all()[0].name if daemon.uid else "alice"
    project = daemon.add_project(person, path=daemon.folder("alice", files))
    made = Shell(daemon, person, project, allow_hosts=hosts, **options)
    if not proxy:
        assert made.run(f"{NO_PROXY}; env | grep -ic '^https*_proxy='") == "0"
    return made


def denials(daemon, session):
    listed = NetworkCalls(daemon.client().connection).denials(session.id)
    return [(denial.host, denial.reason, denial.allow) for denial in listed]


def was_reset(output):
    """The reset may find a client still connecting, or writing, or already reading."""
    return re.search("reset by peer|Couldn't connect|Broken pipe", output)


def hello(connection):
    web.read_request(connection)
    connection.sendall(web.reply(b"hello", headers="Connection: close\r\n"))


@pytest.fixture(scope="module")
def website(tmp_path_factory):
    """The port of https://example.org, and its certificate."""
    certificate, tls = web.certify(tmp_path_factory.mktemp("tls"), "example.org")
    with web.Server(hello, tls=tls) as server:
        yield server.port, certificate.read_text()


@pytest.fixture
def address():
    subprocess.run(["ip", "addr", "add", ADDRESS, "dev", "lo"], check=True)
    yield ADDRESS
    subprocess.run(["ip", "addr", "del", f"{ADDRESS}/32", "dev", "lo"], check=True)


JAVA = """
import java.net.URI;
import java.net.http.*;
class Get { public static void main(String[] urls) throws Exception {
    var request = HttpRequest.newBuilder(URI.create(urls[0])).build();
    var reply = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString());
    System.out.println(reply.body());
} }
"""
AIOHTTP = """
import aiohttp, asyncio, sys
async def get():
    async with aiohttp.request("GET", sys.argv[1]) as reply:
        print(await reply.text())
asyncio.run(get())
"""
CLIENTS = {
    "curl": f"{CURL} --cacert ca.pem",
    "aiohttp": "SSL_CERT_FILE=ca.pem /usr/bin/python3 get.py",
    "fetch": "NODE_EXTRA_CA_CERTS=ca.pem /usr/bin/node -e"
    " 'fetch(process.argv[1]).then(r => r.text()).then(console.log)'",
    "java": "keytool -importcert -noprompt -file ca.pem -keystore /tmp/ca -storepass dummy1"
    " 2>/dev/null; java -Djavax.net.ssl.trustStore=/tmp/ca"
    " -Djavax.net.ssl.trustStorePassword=dummy1 Get.java",
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_web_client_needs_no_proxy_variables(daemon, website, client):
    port, certificate = website
    files = {"ca.pem": certificate, "Get.java": JAVA, "get.py": AIOHTTP}
    with shell(daemon, f"example.org:{port}", files=files) as session:
        assert session.run(f"{CLIENTS[client]} https://example.org:{port}/") == "hello"
        assert denials(daemon, session) == []


def test_ssh_keyscan_gets_an_allowed_hosts_key(daemon, serve, tmp_path):
    port = serve(web.sshd(tmp_path)).port
    with shell(daemon, f"git.example.org:{port}") as session:
        scanned = session.run(f"ssh-keyscan -T 60 -t ed25519 -p {port} git.example.org")
    assert (tmp_path / "host.pub").read_text().split()[1] in scanned


@pytest.mark.representative
def test_a_database_client_reaches_its_server_by_name_and_by_address(daemon, address, tmp_path):
    # Debian's redis-server is a link to this program, in a package that also starts a service.
    argv = ["redis-server", "--bind", "127.0.0.1", address, "--protected-mode", "no"]
    with subprocess.Popen(argv, executable="redis-check-rdb", cwd=tmp_path) as server:
        try:
            ping = ["redis-cli", "-h", address, "ping"]
            eventually(lambda: subprocess.run(ping, capture_output=True).returncode == 0)
            with shell(daemon, "www.example.org:6379") as session:
                assert session.run("redis-cli -h www.example.org set greeting hello") == "OK"
                get = f"redis-cli -h {address} get greeting"
                assert was_reset(session.run(get))
                wanted = f"{address}:6379"
                assert denials(daemon, session) == [(wanted, "unlisted", wanted)]
                NetworkCalls(daemon.client().connection).allow(session.id, [wanted])
                assert session.run(get) == "hello"
        finally:
            server.kill()


@pytest.mark.representative
def test_what_is_not_allowed_fails_and_is_listed_in_denials(daemon, serve):
    server = serve(hello)
    with shell(daemon, "www.example.org:1") as session:
        assert "Could not resolve" in session.run(f"{CURL} http://example.org:{server.port}/")
        assert was_reset(session.run(f"{CURL} http://www.example.org:{server.port}/"))
        other_port = f"www.example.org:{server.port}"
        assert denials(daemon, session) == [
            ("example.org", "unlisted", "example.org"),
            (other_port, "unlisted", other_port),
        ]
        assert "not permitted" in session.run("echo >/dev/udp/www.example.org/1")
    assert server.connections == 0


def test_the_person_is_told_how_to_allow_a_name_that_was_looked_up(team, project):
    said = team.sh("alice", project, "! getent hosts git.example.org").stderr
    assert f"agentctl allow -p {project.name} git.example.org\n" in said and "NAME:PORT" in said


@pytest.mark.representative
def test_an_allowed_name_does_not_open_the_address_behind_it(daemon, serve):
    server = serve(hello)
    name, calls = f"example.org:{server.port}", NetworkCalls(daemon.client().connection)
    with shell(daemon, name) as session:
        assert session.run(f"{CURL} http://{name}/") == "hello"
        calls.revoke(session.id, ["127.0.0.1:*"])
        assert was_reset(session.run(f"{CURL} http://{name}/"))
        assert denials(daemon, session) == [(name, "not_public", f"127.0.0.1:{server.port}")]
    assert server.connections == 1


@pytest.mark.representative
def test_revoking_a_host_resets_its_connections(daemon, serve):
    port = serve(web.echo).port
    with shell(daemon, f"example.org:{port}") as session:
        assert session.run(f"exec 5<>/dev/tcp/example.org/{port}; echo a >&5; head -1 <&5") == "a"
        NetworkCalls(daemon.client().connection).revoke(session.id, [f"example.org:{port}"])
        assert "reset" in session.run("cat <&5")


@pytest.mark.parametrize("proxy", [False, True])
def test_traffic_to_the_sessions_own_addresses_never_goes_to_the_gateway(daemon, serve, proxy):
    outside = serve(hello)
    port = outside.port
    with shell(daemon, f"example.org:{port}", files={"own": "own"}, proxy=proxy) as session:
        session.run(f"python3 -m http.server {port} >/dev/null 2>&1 &")
        eventually(lambda: session.run(f"{CURL} http://127.0.0.1:{port}/own") == "own")
        urllib = (
            "python3 -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read())'"
        )
        for host in ("localhost", "app.localhost", "$HOSTNAME", "127.0.1.1", "0.0.0.0"):
            assert session.run(f"{urllib} http://{host}:{port}/own") == "b'own'", host
        assert session.run(f"{CURL} http://127.9.9.9:{port}/own") == "own"
        assert (outside.connections, denials(daemon, session)) == (0, [])
        assert session.run(f"{CURL} http://example.org:{port}/") == "hello"


@pytest.mark.representative
def test_an_address_keeps_its_name_when_the_gateway_and_the_daemon_die(daemon, serve):
    port = serve(hello).port
    look_up = "getent hosts {} | cut -d' ' -f1".format
    with shell(daemon, f"*.example.org:{port}") as session:
        www = session.run(look_up("www.example.org"))
        gated.kill_gateway(daemon)
        assert session.run(f"{CURL} http://{www}:{port}/") == "hello"
        daemon.kill()
        git = session.run(look_up("git.example.org"))
        gated.kill_gateway(daemon)
        daemon.start()
        for address, name in ((git, "git.example.org"), (www, "www.example.org")):
            assert session.run(f"getent hosts {address}").split() == [address, name]
            assert session.run(f"{CURL} http://{address}:{port}/") == "hello"
        daemon.restart()
        assert session.run(look_up("www.example.org")) == www
    eventually(lambda: not list(daemon.runtime.rglob(f"{session.id}*")))


@pytest.mark.representative
def test_with_no_network_a_program_fails_at_once(daemon):
    with shell(daemon, network="none") as session:
        assert "name resolution" in session.run(": </dev/tcp/example.org/80")
        assert "refused" in session.run(f": </dev/tcp/{ADDRESS}/80")


@pytest.fixture
def name_server():
    """On this namespace's loopback. It knows an SRV, an A and a TXT record, and lists the asked."""
    records = {33: struct.pack("!3H", 0, 0, 27017) + b"\2db\7example\3org\0", 1: b"\x7f\0\0\1"}
    records[16] = (b"\xc8" + b"x" * 200) * 4  # too long for a plain datagram
    asked = set()

    def answer():
        while (received := server.recvfrom(512))[0]:
            query, client = received
            end = query.index(0, 12) + 5
            asked.add(re.sub(rb"[\0-\x1f]", b".", query[13 : end - 5]).decode())
            kind = int.from_bytes(query[end - 4 : end - 2])
            data = records.get(kind, b"")
            head = query[:2] + struct.pack("!5H", 0x8180, 1, bool(data), 0, 0)
            record = data and struct.pack("!3HIH", 0xC00C, kind, 1, 60, len(data)) + data
            server.sendto(head + query[12:end] + record, client)

    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 53))
        thread = threading.Thread(target=answer)
        thread.start()
        yield asked
        server.sendto(b"", server.getsockname())
        thread.join()


def test_the_hosts_name_server_hears_of_allowed_names_only(make_daemon, name_server, serve):
    daemon = make_daemon(SETTINGS)
    (resolv := daemon.base / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    daemon.start(mounts=f"mount --bind {resolv} /etc/resolv.conf").add_people()
    port = serve(hello).port
    srv = "node -e 'dns.resolveSrv(process.argv[1], (e, r) => console.log(e?.code ?? r[0].name))'"
    txt = srv.replace("Srv", "Txt").replace("name", 'join("").length')
    with shell(daemon, f"*.example.org:{port}") as session:
        assert session.run(f"{srv} _mongodb._tcp.example.org") == "db.example.org"
        assert session.run(f"{CURL} http://db.example.org:{port}/") == "hello"
        assert session.run(f"{txt} db.example.org") == "800"
        assert session.run(f"RES_OPTIONS=use-vc {CURL} http://db.example.org:{port}/") == "hello"
        assert session.run(f"{srv} _mongodb._tcp.example.net") == "ENOTFOUND"
        assert "Could not resolve" in session.run(f"{CURL} http://db.example.net:{port}/")
    assert name_server == {"_mongodb._tcp.example.org", "db.example.org"}

    project = daemon.add_project("alice")
    script = f"{srv} _one._tcp.example.net; {CURL} http://two.example.net:{port}/"
    daemon.ctl(
        "exec", "-p", project.name, "--network", "public", "--", "sh", "-c", script, person="alice"
    )
    audit = AuditCalls(daemon.client().connection)
    audited = {record.details["host"] for record in audit.records(action="network.looked_up")}
    assert audited == {"_one._tcp.example.net", "two.example.net"} < name_server
    assert "two.example.net" not in daemon.ctl("denials").stdout


# As a kernel without nfnetlink answers.
WITHOUT_NETFILTER = """
import errno, socket, pyseccomp as s
rules = s.SyscallFilter(s.ALLOW)
rules.set_attr(s.Attr.CTL_NNP, 0)
netfilter = s.Arg(0, s.EQ, socket.AF_NETLINK), s.Arg(2, s.EQ, 12)
rules.add_rule(s.ERRNO(errno.EPROTONOSUPPORT), "socket", *netfilter)
rules.load()
"""


def route_finding(daemon):
    findings = daemon.json("doctor", check=False)["findings"]
    [finding] = (finding for finding in findings if finding["check"] == "network.transparent")
    return finding


def test_without_nftables_the_proxy_remains_and_doctor_says_so(make_daemon, team, serve):
    assert route_finding(team)["verdict"] == "ok"
    daemon = make_daemon(SETTINGS).start(prelude=WITHOUT_NETFILTER).add_people()
    finding = route_finding(daemon)
    assert finding["verdict"] == "warn" and "Protocol not supported" in finding["detail"]
    url = f"example.org:{serve(hello).port}"
    with shell(daemon, url, proxy=True) as session:
        assert session.run(f"{CURL} http://{url}/") == "hello"
        assert "Could not resolve" in session.run(f"{CURL} --noproxy '*' http://{url}/")
        assert "unreachable" in session.run(f": </dev/tcp/{ADDRESS}/80")


def test_the_daemons_own_proxy_leaves_pinned_names_alone_and_a_set_one_does_not(make_daemon, serve):
    asked = []

    def company(connection):
        asked.append(web.read_until(connection).split()[:2])
        connection.sendall(b"HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 200 OK\r\n\r\n")
        hello(connection)

    proxy, target = f"127.0.0.1:{serve(company).port}", f"example.org:{serve(hello).port}"
    daemon = make_daemon(SETTINGS, uid=LOGINS["alice"], env={"https_proxy": proxy}).start()
    with shell(daemon, "example.org:8080", target) as session:
        assert session.run(f"{CURL} http://{target}/") == "hello" and not asked
        assert f"{proxy}, the daemon's https_proxy" in daemon.ctl("doctor", check=False).stdout
        daemon.config.write_text(SETTINGS.replace("]", f']\nupstream = "http://{proxy}"', 1))
        daemon.ctl("reload")
        assert session.run(f"{CURL} http://example.org:8080/") == "hello"
    assert asked == [[b"CONNECT", b"example.org:8080"]]
