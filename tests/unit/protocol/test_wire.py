import pytest

from agentd.protocol import units, wire
from agentd.protocol.sessions import StartSession
from agentd.protocol.terminal import Log
from agentd.protocol.text import one_line, printable


def test_a_request_leaves_out_its_defaults_and_comes_back_whole():
    request = StartSession(argv=("a", "b"), memory=5, env={"K": "V"})
    assert wire.encode(request) == {"argv": ["a", "b"], "memory": 5, "env": {"K": "V"}}
    assert wire.decode(StartSession, wire.encode(request)) == request


def test_a_field_from_a_newer_daemon_is_passed_over():
    assert wire.decode(list[Log], [{"text": "a", "new": 1}]) == [Log("a")]


def test_sizes_and_durations_are_read_as_typed():
    assert [*map(units.parse_size, ("512M", "1.5GiB", "2 kb", "7"))] == [2**29, 3 * 2**29, 2048, 7]
    assert [*map(units.parse_duration, ("90", "30m", "1h30m", "250ms"))] == [90, 1800, 5400, 0.25]


@pytest.mark.parametrize("text", ["", "-1", "M", "1,5", "1e9", "nan", "5 years"])
def test_what_is_neither_is_refused(text):
    for parse in (units.parse_size, units.parse_duration):
        with pytest.raises(ValueError, match="write one like"):
            parse(text)


def test_text_from_elsewhere_cannot_drive_a_terminal():
    assert printable("a\x1b[2J\x9b\u202e\r\n\t漢") == "a\\x1b[2J\\x9b\\u202e\\r\n\t漢"
    assert one_line("a\nb") == "a\\nb"
