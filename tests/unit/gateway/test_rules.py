"""The address rules, as the pure functions that they are: nothing here opens a socket."""

from contextlib import suppress
from ipaddress import ip_address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentd.errors import Invalid
from agentd.gateway.rules import Zone, is_within, lists, reaches, zone_of
from agentd.protocol.hosts import Destination, Rule


def rules(text):
    return [Rule.parse(rule) for rule in text.split()]


@pytest.mark.parametrize(
    ("allowed", "destination", "expected"),
    [
        ("", "example.org:443", False),
        ("example.org", "example.org:443", True),
        ("example.org", "EXAMPLE.org.:80", True),
        ("example.org", "example.org:22", False),
        ("example.org:22", "example.org:443", False),
        ("example.org:*", "example.org:5432", True),
        ("example.org", "www.example.org:443", False),
        ("*.example.org", "a.b.example.org:443", True),
        ("*.example.org", "example.org:443", False),
        ("*.example.org", "badexample.org:443", False),
        ("*.example.org", "example.org.example.net:443", False),
        ("example.org", "192.0.2.7:443", False),
        ("192.0.2.0/24:22", "192.0.2.7:22", True),
        ("192.0.2.7", "[::ffff:192.0.2.7]:443", True),
        ("[::ffff:192.0.2.0/120]", "192.0.2.7:443", True),
        ("[2001:db8::1]:22", "[2001:DB8:0::1]:22", True),
        ("[2001:db8::/32]", "192.0.2.7:443", False),
    ],
)
def test_a_destination_is_listed_by_host_and_port(allowed, destination, expected):
    assert lists(rules(allowed), Destination.parse(destination)) is expected


@pytest.mark.parametrize(
    ("zone", "addresses"),
    [
        (Zone.LOOPBACK, "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1 2002:7f00:1::"),
        (Zone.LINK_LOCAL, "169.254.169.254 fe80::1 ::ffff:169.254.0.1 64:ff9b::a9fe:a9fe"),
        (Zone.LINK_LOCAL, "fd00:ec2::254 100.100.100.200 168.63.129.16"),
        (Zone.PRIVATE, "10.0.0.1 172.31.255.255 192.168.0.1 100.64.0.1 198.18.0.1 192.0.0.192"),
        (Zone.PRIVATE, "fc00::1 fec0::1 2001::1 ::10.0.0.1 64:ff9b:1::1 255.255.255.255"),
        (Zone.UNUSABLE, "0.0.0.0 0.1.2.3 :: ::ffff:0.0.0.0 224.0.0.1 ff02::1"),
        (Zone.PUBLIC, "172.32.0.1 100.128.0.1 11.0.0.1 2a00::1 64:ff9b::b00:1"),
    ],
)
def test_an_address_is_known_for_what_it_is_in_any_wrapping(zone, addresses):
    assert {text: zone_of(ip_address(text)) for text in addresses.split()} == dict.fromkeys(
        addresses.split(), zone
    )


@pytest.mark.parametrize(
    ("allowed", "address", "expected"),
    [
        ("example.org", "11.0.0.1", True),
        ("example.org", "10.0.0.1", False),
        ("*:*", "10.0.0.1", False),
        ("*:*", "127.0.0.1", False),
        ("*:*", "11.0.0.9", False),  # the server's own
        ("11.0.0.9", "11.0.0.9", True),
        ("10.0.0.1", "10.0.0.1", True),
        ("10.0.0.1:22", "10.0.0.1", False),
        ("10.0.0.0/8", "10.0.0.1", True),
        ("127.0.0.1", "127.0.0.1", True),
        ("0.0.0.0/0", "127.0.0.1", False),
        ("169.254.0.0/16", "169.254.169.254", False),
        ("[fc00::/7]", "fd00:ec2::254", False),
        ("0.0.0.0", "0.0.0.0", False),
    ],
)
def test_only_a_rule_that_names_it_opens_an_address_that_is_not_public(allowed, address, expected):
    zone = zone_of(ip_address(address), own={ip_address("11.0.0.9")})
    assert reaches(rules(allowed), ip_address(address), 443, zone) is expected


@pytest.mark.parametrize(
    ("rule", "ceiling", "expected"),
    [
        ("example.org:22", "*:*", True),
        ("*.example.org", "*", True),
        ("example.org:22", "*", False),
        ("*.a.example.org", "*.example.org", True),
        ("*.example.org", "www.example.org", False),
        ("*", "*.example.org", False),
        ("example.org", "example.org:80 example.org:443", True),
        ("example.org:*", "example.org", False),
        ("127.0.0.1:22", "*:*", False),
        ("11.0.0.9", "*:*", False),
        ("127.0.0.1:22", "0.0.0.0/0:*", False),
        ("127.0.0.1:22", "127.0.0.1:22", True),
        ("10.1.0.0/16", "10.0.0.0/8", True),
        ("10.0.0.0/7", "10.0.0.0/8", False),
        ("example.org", "", False),
    ],
)
def test_a_rule_is_within_a_ceiling_only_if_all_of_it_is(rule, ceiling, expected):
    assert is_within(Rule.parse(rule), rules(ceiling)) is expected


@pytest.mark.parametrize(
    "text",
    [
        *("", "https://example.org", "example.org/path", "example.org:", "example.org:0", "::1"),
        *("example.org:65536", "a b", "a..b", "*example.org", "a.*.org", "user@example.org"),
        *("2130706433", "0x7f.1", "127.1", "0177.0.0.1", "[fe80::1%lo]", "b\u00fccher.example"),
        *("\u212aey.example.org", "example.org:\u0664\u0664\u0663", "a\x1b[2J", "a" * 64 + ".org"),
        *("[2:d::%lo/36]:9", "[fe80::%\x1b[2J/64]"),
    ],
)
def test_what_is_not_plainly_a_host_is_refused_in_printable_words(text):
    with pytest.raises(Invalid) as refusal:
        Rule.parse(text)
    assert refusal.value.cause.isascii() and refusal.value.cause.isprintable()


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.text("ab01.:*/[]-_%xF", max_size=14))
def test_a_rule_that_is_printed_reads_back_the_same(text):
    rule = None
    with suppress(Invalid):
        rule = Rule.parse(text)
    assert rule is None or Rule.parse(str(rule)) == rule


def test_the_servers_own_address_is_not_within_the_network_that_it_lies_in():
    exact, network = Rule.parse("10.0.0.5:22"), rules("10.0.0.0/8:*")
    assert is_within(exact, network)
    assert not is_within(exact, network, own={ip_address("10.0.0.5")})
