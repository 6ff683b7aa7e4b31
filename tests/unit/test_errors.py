"""Errors that another process described."""

from agentd.errors import AgentdError, NotFound, with_status


def test_a_programs_own_subclass_is_never_raised_for_the_daemons_answer():
    class Theirs(AgentdError):
        status = 404

    assert type(with_status(Theirs.status, "code", "cause", "remedy")) is NotFound
    assert type(with_status(500, "code", "cause", "remedy")) is AgentdError
