import pytest

from agentd.protocol import diffs
from agentd.protocol.text import printable


@pytest.mark.parametrize("end", ["\r", "\r\n", "\v", "\f", "\x1c", "\x85", "\u2028", "\u2029"])
def test_only_a_line_feed_ends_a_line(end):
    shown = printable(diffs.unified("a\n#b\n", f"a{end}#b\n", "old", "new")).splitlines()
    escaped = end.rstrip("\n").encode("unicode_escape").decode()
    assert "-a" in shown and any(line.startswith(f"+a{escaped}") for line in shown)


def test_a_missing_final_newline_shows():
    assert diffs.unified("a\n", "a", "old", "new").endswith("-a\n+a\n\\ No newline at end of file")
