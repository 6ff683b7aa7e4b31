import re
from pathlib import Path

import pytest

from agentd.errors import Invalid
from agentd.settings import Config

SAMPLE = Path(__file__).parents[2] / "etc/agentd.toml"


@pytest.fixture
def load(tmp_path):
    def settings_of(content, **options):
        file = tmp_path / "agentd.toml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Config(file, **options).settings

    return settings_of


def test_variables_beat_the_file_and_flags_beat_both(load, monkeypatch):
    file = 'state_dir = "/a"\nruntime_dir = "/a"\n[sessions]\nshell = "/bin/zsh"\nkeep = "1h"'
    monkeypatch.setenv("AGENTD_STATE_DIR", "/b")
    monkeypatch.setenv("AGENTD_RUNTIME_DIR", "/b")
    monkeypatch.setenv("AGENTD_SESSIONS__KEEP", "2h")

    settings = load(file, flags={"runtime_dir": Path("/c")})

    assert (settings.state_dir, settings.runtime_dir) == (Path("/b"), Path("/c"))
    assert (settings.sessions.shell, settings.sessions.keep) == ("/bin/zsh", 7200)


def test_a_file_saved_on_windows_is_the_same_file(load):
    assert load('\ufeff[sessions]\r\nkeep = "1h"') == load('[sessions]\nkeep = "1h"\n')


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("stat_dir = '/a'", "unknown setting stat_dir"),
        ("_env_file = '/a'", "unknown setting _env_file"),
        ("[slots]\nfirst = 1", "unknown setting slots.first"),
        ("[slots]\nfirst_uid = 0", "slots.first_uid"),
        ("[sessions]\nkeep = 'long'", "sessions.keep: 'long' is not a duration"),
        ("state_dir = 'here'", "must be absolute"),
        ("providers.antropic = 'https://example.org'", "providers.antropic: give api and url"),
        ("providers.own.url = 'https://example.org'", "providers.own.api: Field required"),
        ("providers.openai.api = 'gemini'", "openai speaks its own API"),
        ("providers.openai.key = 'x'", "unknown setting providers.openai.key"),
        ("providers.openai.key_header = 'a: b'", "providers.openai.key_header"),
        ("providers.'a/b' = { api = 'openai', url = 'http://x' }", "'a/b' cannot be the name"),
        ("backend = trio", "line 1"),
        ("a = 1".encode("utf-16"), "not valid TOML"),
    ],
)
def test_a_mistake_is_named(load, content, cause):
    with pytest.raises(Invalid, match=cause):
        load(content)


def test_the_sample_sets_nothing_and_each_of_its_lines_is_valid(load):
    text = SAMPLE.read_text()
    assert load(text) == load("")
    uncommented = re.sub(r"^#(\w+ = )", r"\1", text, flags=re.MULTILINE)
    assert load(uncommented).sessions.stop_grace == load("").sessions.stop_grace
    assert uncommented != text


def test_a_built_in_provider_takes_a_url_or_a_table_in_the_file_or_a_variable(load, monkeypatch):
    monkeypatch.setenv("AGENTD_PROVIDERS__GEMINI", "https://example.org/gemini")
    monkeypatch.setenv("AGENTD_PROVIDERS__OWN__URL", "https://example.org/own/v1/")
    providers = load("""[providers]
        own = { api = "openai", url = "https://example.org" }
        openai = "https://example.org/v1/openai"
        anthropic.key_header = "authorization"
    """).providers
    assert [(name, each.api, each.root) for name, each in providers.items()] == [
        ("anthropic", "anthropic", "https://api.anthropic.com"),
        ("openai", "openai", "https://example.org/v1/openai"),
        ("gemini", "gemini", "https://example.org/gemini"),
        ("own", "openai", "https://example.org/own"),
    ]
