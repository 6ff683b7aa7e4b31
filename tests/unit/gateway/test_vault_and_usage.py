"""The vault, the usage store and their settings."""

import pytest

from agentd.errors import Invalid
from agentd.gateway.usage_store import DAY, by_day
from agentd.gateway.vault import MAX_MASKED, Holder, Vault, masked
from agentd.protocol.secrets import Scope
from agentd.settings import Config


def test_a_secret_is_read_back_byte_for_byte_and_a_key_without_its_line_end(tmp_path):
    holder = Holder(Scope.PERSON, 7)
    for name in ("openai", "TOKEN"):
        Vault(tmp_path).set(holder, name, "dummy\r\n")
    again = Vault(tmp_path)
    assert [again.of(holder)[name].value for name in ("openai", "TOKEN")] == ["dummy", "dummy\r\n"]
    assert "dummy" not in repr(again.of(holder))


def test_a_key_stays_one_without_its_provider_until_it_is_removed(tmp_path):
    holder = Holder(Scope.PERSON, 7)
    Vault(tmp_path).set(holder, "own", "plain")
    assert Vault(tmp_path).find_key([holder], "own") is None
    Vault(tmp_path).set(holder, "own", "key", names_provider=True)
    Vault(tmp_path).set(holder, "own", "renewed\n")
    assert Vault(tmp_path).find_key([holder], "own") == holder
    assert [file.read_text() for file in tmp_path.glob("secrets/*/*")] == ["renewed"]
    Vault(tmp_path).remove(holder, "own")
    assert not Vault(tmp_path).set(holder, "own", "plain").is_key


@pytest.mark.parametrize(
    ("text", "secret", "shown"),
    [
        ("a sesame b", "sesame", "a ****** b"),
        ("a ses\name b\n", "sesame\n", "a ***\n*** b\n"),
        ("{\nopen sesame\n}", "{\r\n  open sesame\r\n}", "{\n***********\n}"),
        (r'{"a": "x\"y\\z"}', 'x"y\\z', '{"a": "*******"}'),
        (r'"open \"sesame\""', 'first line\nopen "sesame"', f'"{"*" * 15}"'),
    ],
)
def test_a_secret_is_masked_across_the_edge_of_a_screen_line_by_line_and_in_json(
    text, secret, shown
):
    assert masked(text, [secret]) == shown


def test_time_that_spans_midnight_counts_towards_both_days():
    assert list(by_day(DAY - 10, DAY + 5)) == [("1970-01-01", 10), ("1970-01-02", 5)]


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ('network.allow = ["https://example.org"]', "network.allow"),
        ('network.upstream = "socks5://me:hunter2@example.org"', "network.upstream"),
        ('network.hosts."example.org" = "nowhere"', "network.hosts"),
        ('providers.openai = "example.org"', "providers.openai"),
        ("limits.ceiling.memory = 0", "limits.ceiling.memory"),
        ("slots.gateway_uid = 70001", "gateway_uid"),
    ],
)
def test_a_setting_that_the_gateway_could_not_use_is_named_at_the_start(tmp_path, line, named):
    (tmp_path / "agentd.toml").write_text(line)
    with pytest.raises(Invalid, match=named) as refusal:
        Config(tmp_path / "agentd.toml")
    assert "hunter2" not in refusal.value.cause


def test_however_many_lines_secrets_have_the_text_is_passed_over_a_bounded_number_of_times():
    lines = [f"line {number:05}" for number in range(MAX_MASKED + 1)]
    assert masked(f"{lines[0]} {lines[-1]}", ["\n".join(lines)]) == f"********** {lines[-1]}"
