"""Every state that a session can be in, and every way out of it."""

from enum import Enum, auto

from agentd.protocol.sessions import State


class Trigger(Enum):
    # Reported by the kernel.
    EXECUTED = auto()
    ENDED = auto()
    # Read from the agent's own signs, which it can forge. They inform, and never authorise.
    BEGAN_WORK = auto()
    ASKED = auto()
    FINISHED_WORK = auto()
    BECAME_UNCLEAR = auto()


_WHILE_ALIVE = {
    Trigger.BEGAN_WORK: State.WORKING,
    Trigger.ASKED: State.WAITING,
    Trigger.FINISHED_WORK: State.IDLE,
    Trigger.BECAME_UNCLEAR: State.RUNNING,
    Trigger.ENDED: State.EXITED,
}

TRANSITIONS: dict[State, dict[Trigger, State]] = {
    State.STARTING: {Trigger.EXECUTED: State.RUNNING, Trigger.ENDED: State.EXITED},
    State.RUNNING: _WHILE_ALIVE,
    State.WORKING: _WHILE_ALIVE,
    State.WAITING: _WHILE_ALIVE,
    State.IDLE: _WHILE_ALIVE,
    State.EXITED: {},
}


def after(state: State, trigger: Trigger) -> State:
    """What is not in the table changes nothing: a late sign cannot revive a session."""
    return TRANSITIONS[state].get(trigger, state)
