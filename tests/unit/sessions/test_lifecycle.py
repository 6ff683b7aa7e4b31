from agentd.protocol.sessions import State
from agentd.sessions.lifecycle import TRANSITIONS, Trigger, after


def test_every_state_can_end_and_nothing_revives_an_ended_session():
    assert set(TRANSITIONS) == set(State)
    assert {after(state, Trigger.ENDED) for state in State} == {State.EXITED}
    assert {after(State.EXITED, trigger) for trigger in Trigger} == {State.EXITED}


def test_only_the_kernels_word_gets_a_session_out_of_starting():
    moving = {h for h in Trigger if after(State.STARTING, h) is not State.STARTING}
    assert moving == {Trigger.EXECUTED, Trigger.ENDED}
