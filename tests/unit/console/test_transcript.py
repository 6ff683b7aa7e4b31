from dataclasses import replace
from types import SimpleNamespace

from agentd.console.transcript import FIRST_PAGE, MAX_OUTPUT, Transcript, Window
from agentd.protocol.transcript import (
    AgentText,
    ToolOutput,
    ToolUse,
    TranscriptEvent,
    TurnEnded,
    UserMessage,
)


def numbered(*events, first=1):
    return [replace(event, number=number) for number, event in enumerate(events, first)]


def message(turn):
    return UserMessage(turn=turn, text="go", sender="alice")


def pieces(turn, count):
    return [AgentText(turn=turn, text="x")] * count


def end(turn):
    return TurnEnded(turn=turn, reason="completed")


def client_with(events):
    def transcript(name, after=0, last=0):
        return [event for event in events if event.number > after][-last:]

    return SimpleNamespace(conversations=SimpleNamespace(transcript=transcript))


def test_a_queued_message_does_not_cut_the_reply_before_it():
    unknown = TranscriptEvent(type="from_a_later_version", turn=1)
    events = numbered(message(1), *pieces(1, 2), message(2), unknown, *pieces(1, 1))
    transcript = Transcript()
    assert [turn.is_queued for turn in transcript.add(events[:4])] == [False, True]
    (turn,) = transcript.add(events[4:])
    assert {number: block.text() for number, block in turn.changed.items()} == {2: "xxx"}


def test_a_call_keeps_the_end_of_its_output_and_counts_the_rest():
    output = (
        ToolOutput(turn=1, id="a", text="x" * MAX_OUTPUT),
        ToolOutput(turn=1, id="a", text="end"),
    )
    (turn,) = Transcript().add(numbered(*output, ToolUse(turn=1, id="a", status="failed")))
    (call,) = turn.changed.values()
    assert (call.event.status, call.text()[-4:], call.left_out) == ("failed", "xend", 3)


def test_a_running_turn_is_not_left_out_for_a_message_queued_behind_it():
    events = numbered(message(1), *pieces(1, FIRST_PAGE), message(2), *pieces(1, 1))
    assert Window.at_the_end(client_with(events), "talk") == Window(events, len(events), False)


def test_connecting_again_shows_the_same_turns():
    events = numbered(message(1), *pieces(1, FIRST_PAGE), message(2), end(1), *pieces(2, 1))
    window = Window.at_the_end(client := client_with(events), "talk")
    assert ([event.turn for event in window.events], window.has_earlier) == ([2, 2], True)
    assert Window.since(client, "talk", window.events[0].number, 0) == window


def test_nothing_earlier_is_offered_once_the_oldest_events_have_expired():
    events = numbered(*pieces(1, 5), end(1), message(2), first=500)
    assert Window.since(client_with(events), "talk", 506, 100) == Window(events, 506, False)
