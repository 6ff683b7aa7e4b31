"""The stub resolver. Its look-ups outside are recorded here, and never made."""

import os
import socket
import struct
from ipaddress import ip_address

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from agentd.gateway.messages import Admit, Decision
from agentd.gateway.process import dialer, dns, names
from agentd.gateway.process import session as sessions
from agentd.gateway.process.dns import Rcode
from agentd.gateway.process.names import NameTable
from agentd.gateway.process.session import GatewaySession

A, PTR, TXT, AAAA, SRV = 1, 12, 16, 28, 33
DIALER = dialer.Dialer()


def encoded(name):
    return b"".join(bytes([len(label)]) + label for label in name.encode().split(b".")) + b"\0"


def query(name, kind=A):
    return struct.pack("!6H", 7, 0x0100, 1, 0, 0, 0) + encoded(name) + struct.pack("!HH", kind, 1)


async def ask(session, name, kind=A):
    """The reply's code, and the data of its record."""
    sent = query(name, kind)
    reply = await dns.answer(session, DIALER, sent)
    assert reply[:2] == sent[:2] and reply[12 : len(sent)] == sent[12:]
    return Rcode(reply[3] & 15), reply[len(sent) + 12 :]


def table_in(path):
    table = NameTable()
    table.load(os.open(path, os.O_RDWR | os.O_CREAT))
    return table


@pytest.fixture(autouse=True)
def looked_up(monkeypatch):
    asked = []

    def look_up(name):
        asked.append(name)
        return () if name.startswith("missing.") else (ip_address("192.0.2.7"),)

    monkeypatch.setattr(dialer, "look_up", look_up)
    monkeypatch.setattr(dns, "look_up_records", lambda name, kind: asked.append(name))
    return asked


@pytest.fixture
def session(tmp_path):
    made = GatewaySession(Admit(session="s", allowed=("*.example.org:5432",)), lambda _: None)
    made.names = table_in(tmp_path / "names")
    yield made
    made.names.close()


@pytest.mark.parametrize("kind", [A, AAAA, TXT, PTR, SRV])
async def test_an_unlisted_name_is_never_looked_up(session, looked_up, kind):
    for name in ("example.org", "db.example.org.example.net", "7.2.0.192.in-addr.arpa"):
        assert await ask(session, name, kind) == (Rcode.NXDOMAIN, b"")
    assert looked_up == [] and bool(session.totals()) == (kind in (A, SRV))
    assert (await ask(session, "db.example.org", kind))[0] is Rcode.NOERROR
    assert set(looked_up) == {"db.example.org"}


async def test_a_listed_name_gets_one_address_of_ours_which_leads_back_to_it(session):
    _, packed = await ask(session, "DB.example.org")
    address = ip_address(packed)
    assert address == names.FIRST_ADDRESS and session.names.name_at(address) == "db.example.org"
    assert await ask(session, "db.example.org") == (Rcode.NOERROR, packed)
    assert await ask(session, "db.example.org", AAAA) == (Rcode.NOERROR, b"")
    assert (await ask(session, address.reverse_pointer, PTR))[1] == encoded("db.example.org")


async def test_a_listed_name_that_does_not_exist_does_not_here_either(session):
    assert await ask(session, "missing.example.org") == (Rcode.NXDOMAIN, b"")
    assert session.totals() == []


@pytest.mark.parametrize("kind", [A, AAAA, TXT, SRV])
async def test_a_public_session_looks_up_only_what_can_be_recorded(
    session, looked_up, monkeypatch, kind
):
    monkeypatch.setattr(sessions, "MAX_REACHED", 1)
    session.admit(session.policy.model_copy(update={"public": True}))
    asked = ("missing.example.net", "two.example.net", "db.example.org")
    codes = [(await ask(session, name, kind))[0] for name in asked]
    assert codes == [Rcode.NXDOMAIN, Rcode.SERVFAIL, Rcode.NOERROR]
    assert set(looked_up) == {asked[0], asked[2]}
    [tried] = session.totals()
    assert (tried.destination, tried.verdict) == (asked[0], Decision.LOOKED_UP)


async def test_real_records_come_without_the_addresses_of_their_targets(session, monkeypatch):
    def record(name, kind, data):
        return name + struct.pack("!HHIH", kind, 1, 60, len(data)) + data

    sent, target = query("db.example.org", SRV), encoded("one.example.org")
    answers = record(b"\xc0\x0c", SRV, bytes(6) + target)
    answers += record(encoded("db.example.org"), SRV, bytes(6) + target)
    head = struct.pack("!6H", 9, 0x8180, 1, 2, 0, 1)
    real = head + sent[12:] + answers + record(target, A, bytes([10, 1, 2, 3]))
    monkeypatch.setattr(dns, "look_up_records", lambda name, kind: real)
    expected = struct.pack("!6H", 7, 0x8180, 1, 2, 0, 0) + sent[12:] + answers
    assert await dns.answer(session, DIALER, sent) == expected

    real = real[: len(sent) + 5]
    assert await ask(session, "db.example.org", SRV) == (Rcode.SERVFAIL, b"")


async def test_names_beneath_localhost_are_the_sessions_own(session, looked_up):
    assert await ask(session, "app.localhost") == (Rcode.NOERROR, socket.inet_aton("127.0.0.1"))
    assert looked_up == session.totals() == []


async def test_a_full_table_fails_new_names_and_keeps_the_old(session, monkeypatch):
    monkeypatch.setattr(names, "MAX_NAMES", 1)
    first = await ask(session, "a.example.org")
    assert await ask(session, "b.example.org") == (Rcode.SERVFAIL, b"")
    assert await ask(session, "a.example.org") == first


def test_the_next_gateway_reads_the_same_table_even_after_a_torn_write(tmp_path):
    path, given = tmp_path / "names", {}
    for name in ("a.example.org", "b.example.org", "c.example.org"):
        table = table_in(path)
        table.load(os.open(path, os.O_RDWR))  # as when a new supervisor adopts the gateway
        given[table.address_of(name)] = name
        assert {address: table.name_at(address) for address in given} == given
        table.close()
        with open(path, "a") as file:
            file.write("half-of-a-name-that-is-rather-lo")
    assert len(given) == 3


def test_a_mangled_query_gets_a_short_reply_or_none(session, looked_up):
    @settings(derandomize=True, max_examples=400, deadline=None, database=None)
    @given(
        st.sampled_from([query("db.example.org"), query("1.128.19.198.in-addr.arpa", PTR)]),
        st.integers(0, 45),
        st.integers(0, 8),
        st.binary(max_size=4),
    )
    def mangle(sample, start, removed, inserted):
        mangled = sample[:start] + inserted + sample[start + removed :]
        reply = trio.run(dns.answer, session, DIALER, mangled)
        assert reply is None or (reply[:2] == mangled[:2] and len(reply) <= 512)

    mangle()
    assert looked_up and all(name.endswith(".example.org") for name in looked_up)
