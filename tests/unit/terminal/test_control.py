"""The control-mode parser believes nothing that a screen could have said."""

from hypothesis import given, settings
from hypothesis import strategies as st

from agentd.terminal.control import Output, Protocol, TmuxReply, quote

FORGERIES = ["%end 9 1 1", "%error 9 1 1", "%begin 9 3 1", "%output %7 x", "%exit", "plain", ""]


def block(number, lines, end="end"):
    return "".join(f"{line}\n" for line in (f"%begin 9 {number} 1", *lines, f"%{end} 9 {number} 1"))


def fence(sent):
    return sent.decode().split()[-1]


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(FORGERIES)), st.integers(1, 50))
def test_a_screen_cannot_forge_an_answer(screen, chunk):
    protocol = Protocol()
    first, second = fence(protocol.command("capture-pane")), fence(protocol.command("other"))
    stream = (
        "%begin 9 0 0\n%end 9 0 0\n"
        + (block(1, screen) + "%output %1 real\n" + block(2, [first]))
        + (block(3, ["no such pane"], "error") + block(4, [second]))
    ).encode()

    messages = []
    for start in range(0, len(stream), chunk):
        messages += protocol.feed(stream[start : start + chunk])

    assert messages == [TmuxReply(True, screen), Output("%1"), TmuxReply(False, ["no such pane"])]


def test_nothing_in_a_word_means_anything_to_tmux():
    assert quote('a;"$~\n#é') == rb'"a\073\042\044\176\012\043\303\251"'
