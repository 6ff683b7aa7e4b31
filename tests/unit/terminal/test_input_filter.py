from hypothesis import given, settings
from hypothesis import strategies as st

from agentd.terminal.input_filter import MAX_LINE, Erased, InputFilter, Left, Passed

ALLOWED = ("/usage", "/status")
PIECES = [
    b"/usage",
    b"/",
    b"/logout",
    b"\r",
    b"\n",
    b"\x7f",
    b"\t",
    b"\x1b",
    b"\x1b[A",
    b"\x1b[200~",
]


def verdicts(*reads):
    input_filter = InputFilter(ALLOWED)
    return [verdict for keys in reads for verdict in input_filter.feed(keys)]


def test_a_line_is_held_back_until_enter():
    assert verdicts(b"/usa", b"ge") == []
    assert verdicts(b"/usa", b"ge", b"\r\n") == [Passed("/usage")]


def test_a_line_is_judged_as_it_stands_after_editing():
    assert verdicts(b"/usage" + b"\x7f" * 5 + b"logout\r") == [Erased("/logout")]
    assert verdicts(b"/logout\x15 /status \r") == [Passed("/status")]


def test_each_line_of_a_paste_is_judged_alone():
    pasted = b"\x1b[200~/usage\n/logout\n!id\x1b[201~\r"
    assert verdicts(pasted) == [Passed("/usage"), Erased("/logout"), Erased("!id")]


def test_a_command_with_anything_more_is_erased():
    for line in ("/usage x", "/usages", "/Usage", "/us\u200bage", "/usage;/logout"):
        (verdict,) = verdicts(f"{line}\r".encode())
        assert isinstance(verdict, Erased)


def test_control_c_leaves():
    assert verdicts(b"/us\x03") == [Left()]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=8), max_size=30))
def test_no_keys_get_anything_else_through_or_onto_the_screen(reads):
    for verdict in verdicts(*reads, b"\r"):
        if isinstance(verdict, Passed):
            assert verdict.command in ALLOWED
        elif isinstance(verdict, Erased):
            assert verdict.line.isprintable() and len(verdict.line) <= MAX_LINE
