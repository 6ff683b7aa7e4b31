"""Every state that a session can be in, and every way out of it."""

from enum import Enum, auto

from agentd.protocol.sessions import State


class Happening(Enum):
    # Reported by the kernel.
    EXECUTED = auto()
    ENDED = auto()
    # Read from the agent's own signs, which it can forge. They inform, and never authorise.
    BEGAN_WORK = auto()
    ASKED = auto()
    FINISHED_WORK = auto()
    BECAME_UNCLEAR = auto()


_WHILE_ALIVE = {
    Happening.BEGAN_WORK: State.WORKING,
    Happening.ASKED: State.WAITING,
    Happening.FINISHED_WORK: State.IDLE,
    Happening.BECAME_UNCLEAR: State.RUNNING,
    Happening.ENDED: State.EXITED,
}

TRANSITIONS: dict[State, dict[Happening, State]] = {
    State.STARTING: {Happening.EXECUTED: State.RUNNING, Happening.ENDED: State.EXITED},
    State.RUNNING: _WHILE_ALIVE,
    State.WORKING: _WHILE_ALIVE,
    State.WAITING: _WHILE_ALIVE,
    State.IDLE: _WHILE_ALIVE,
    State.EXITED: {},
}


def after(state: State, happening: Happening) -> State:
    """What is not in the table changes nothing: a late sign cannot revive a session."""
    return TRANSITIONS[state].get(happening, state)
