"""The errors that reach a person: each has a stable code, a cause and a remedy."""


class AgentdError(Exception):
    """Something was refused or failed. `status` is what the API answers with."""

    status = 500
    session: str | None = None
    """The id of the session that the request started, if it failed after that."""

    def __init__(self, code: str, cause: str, remedy: str) -> None:
        super().__init__(code, cause, remedy)
        self.code = code
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return self.cause


class Invalid(AgentdError):
    """The request makes no sense, whoever asks."""

    status = 400


class Unauthorized(AgentdError):
    """The request needs a token, and has no valid one."""

    status = 401


class Forbidden(AgentdError):
    """The request makes sense, but this caller may not make it."""

    status = 403


class NotFound(AgentdError):
    """There is no such thing, or none that this caller may know of."""

    status = 404


class Conflict(AgentdError):
    """The request does not fit the present state of things."""

    status = 409


class TooLarge(AgentdError):
    """A limit on size was passed."""

    status = 413


class TooMany(AgentdError):
    """A limit on number or rate was passed."""

    status = 429


class Unavailable(AgentdError):
    """The host lacks the means, for now or for good."""

    status = 503


class TimedOut(AgentdError):
    """A bounded wait ran out."""

    status = 504


# Taken here, so that a subclass which another module defines never stands in for one of these.
_BY_STATUS = {kind.status: kind for kind in AgentdError.__subclasses__()}


def with_status(status: int, code: str, cause: str, remedy: str) -> AgentdError:
    """The error that another process described."""
    error = _BY_STATUS.get(status, AgentdError)(code, cause, remedy)
    error.status = status
    return error
