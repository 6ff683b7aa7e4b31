from agentd.protocol.sessions import State
from agentd.sessions.lifecycle import TRANSITIONS, Happening, after


def test_every_state_can_end_and_nothing_revives_an_ended_session():
    assert set(TRANSITIONS) == set(State)
    assert {after(state, Happening.ENDED) for state in State} == {State.EXITED}
    assert {after(State.EXITED, happening) for happening in Happening} == {State.EXITED}


def test_only_the_kernels_word_gets_a_session_out_of_starting():
    moving = {h for h in Happening if after(State.STARTING, h) is not State.STARTING}
    assert moving == {Happening.EXECUTED, Happening.ENDED}
