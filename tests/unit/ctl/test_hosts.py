import pytest

from agentd.ctl import hosts, remote
from agentd.ctl.hosts import Host
from agentd.errors import Invalid


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("ssh://Build", Host("Build", None, None, ".", "agentctl")),
        (
            "ssh://me@example.org:22/srv/a%20b",
            Host("example.org", "me", 22, "/srv/a b", "agentctl"),
        ),
        ("ssh://[::1]:2222/~/code", Host("::1", None, 2222, "code", "agentctl")),
        ("ssh://[::1]", Host("::1", None, None, ".", "agentctl")),
    ],
)
def test_an_address_is_read_as_ssh_would(url, host):
    assert hosts.find(url) == host


@pytest.mark.parametrize(
    "url",
    ["ftp://a", "ssh://", "ssh://-oX=y", "ssh://-l@a", "ssh://a:x", "ssh://a b", "ssh://u:p@a"],
)
def test_an_address_that_could_be_an_option_or_is_none_is_refused(url):
    with pytest.raises(Invalid):
        hosts.find(url)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("[hosts.a", "line 1|end of document"),
        ("[host.a]", "unknown setting host"),
        ('hosts.a = "ssh://a"', "hosts.a takes"),
        ('[hosts.a]\nurl = "ssh://a"\nport = 1', "hosts.a takes"),
    ],
)
def test_a_broken_client_file_is_named_with_its_fault(tmp_path, monkeypatch, text, fault):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    hosts.config_file().parent.mkdir()
    hosts.config_file().write_text(text)

    with pytest.raises(Invalid, match=f"client.toml.*({fault})"):
        hosts.find("a")


@pytest.mark.parametrize(
    "arguments", [["--socket", "/s", "ps"], [], ["completion", "bash"], ["--version"]]
)
def test_some_commands_stay_here_whatever_the_default_host(monkeypatch, arguments):
    monkeypatch.setenv("AGENTD_HOST", "no such host")
    assert remote.route(arguments) == (arguments, None)
