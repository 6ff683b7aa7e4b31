"""Only allowed commands get through a usage terminal, and no key can act on the screen."""

from agentd.terminal.input_filter import MAX_LINE, Erased, InputFilter, Passed

ALLOWED = ("/usage", "/status")

SEEDS = [b"\x09/usage\r", b"\x02/logout\x15 /status \n", b"\xff\x1b[200~/usage\n!id\x1b[201~\x03"]
WORDS = [b"/usage", b"/status", b"\r", b"\x7f", b"\x1b[", b"\x1bO", b"\x1b]52;", b"\xc2\x9b"]


def check(data):
    input_filter, piece, keys = InputFilter(ALLOWED), 1 + data[0] if data else 1, data[1:]
    passed = 0
    for start in range(0, len(keys), piece):
        for verdict in input_filter.feed(keys[start : start + piece]):
            if isinstance(verdict, Passed):
                assert verdict.command in ALLOWED
                passed += 1
            elif isinstance(verdict, Erased):
                assert _is_harmless(verdict.line) and verdict.line not in ALLOWED
        assert _is_harmless(input_filter.line)
    assert passed <= min(keys.count(b"/"), keys.count(b"\r") + keys.count(b"\n"))
    # No keys leave it in a state from which Ctrl-U does not recover.
    assert list(input_filter.feed(b"\x15/usage\r")) == [Passed("/usage")]


def _is_harmless(line):
    return line.isprintable() and len(line) <= MAX_LINE
