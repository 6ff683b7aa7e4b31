import pytest

from agentd.errors import Invalid
from agentd.protocol.console import ConsoleOptions, parse_origin

PUBLIC = "https://agents.example.org"


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (ConsoleOptions("192.0.2.1:80"), "needs_tls"),
        (ConsoleOptions("[::]:80", PUBLIC), "needs_tls"),
        (ConsoleOptions("127.0.0.1:80", "http://agents.example.org"), "needs_tls"),
        (ConsoleOptions("127.0.0.1:80", behind_proxy=True), "needs_url"),
        (ConsoleOptions("0.0.0.0:443", tls_cert="/c"), "needs_url"),
        (ConsoleOptions("[::]:80", "http://agents.example.org", behind_proxy=True), "bad_url"),
        (ConsoleOptions("[::]:80", f"{PUBLIC}/agentd", behind_proxy=True), "bad_url"),
        (ConsoleOptions("127.0.0.1:80", tls_key="/k"), "bad_tls"),
        (ConsoleOptions("7380"), "bad_address"),
        (ConsoleOptions("127.0.0.1:65536"), "bad_address"),
    ],
)
def test_unsafe_or_senseless_options_are_refused(options, code):
    with pytest.raises(Invalid) as refusal:
        options.check()
    assert refusal.value.code == code


@pytest.mark.parametrize(
    ("given", "origin"),
    [
        ("HTTPS://Agents.Example.org:443/", PUBLIC),
        ("http://localhost:9000", "http://localhost:9000"),
        ("http://[0::1]:80", "http://[::1]"),
    ],
)
def test_a_url_is_written_as_a_browser_would(given, origin):
    assert parse_origin(given) == origin
