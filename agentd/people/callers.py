"""Who is asking. It follows from the uid that the kernel reports, or from a token of ours."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from agentd.errors import AgentdError, Forbidden, Unauthorized
from agentd.people.slots import People, Person
from agentd.people.tokens import Token, TokenStore


@dataclass(frozen=True)
class Caller:
    person: Person | None
    """Whose rights apply. Only root can call without being somebody."""
    admin: bool
    login_uid: int | None
    """The account whose folders count as the caller's own."""
    actor: str
    """Who is really there, when acting as another too."""
    acting: bool = False
    guest_in: str | None = None
    """The Crew that has let this caller in for one turn, as a reader. Only the bridge sets it."""
    guest_from: str | None = None
    """With `guest_in`, the project whose session is asking."""
    housekeeping: bool = False
    """agentd itself is calling, to run git or the checkpoint worker under the person's uid."""
    token: Token | None = None
    """With one, the caller has no account on the host."""

    @classmethod
    def of(cls, person: Person, actor: str | None = None) -> "Caller":
        """Exactly that person's rights. A suspended administrator has only a person's."""
        admin = person.admin and not person.suspended
        return cls(person, admin, person.login_uid, actor or person.name, actor is not None)

    @classmethod
    def for_housekeeping(cls, person: Person) -> "Caller":
        """It is admitted while they are suspended, so it must run no program that they chose."""
        return replace(cls.of(person), housekeeping=True)

    @property
    def uid(self) -> int | None:
        return self.person.uid if self.person else None

    def require_person(self) -> Person:
        if self.person is None:
            raise Forbidden(
                "no_slot",
                "root has no slot, and this can only be done as a person",
                "use `agentctl --as PERSON`, or `agentctl person add NAME --login root`",
            )
        return self.person

    def is_unchanged(self, identify_again: Callable[[], "Caller"]) -> bool:
        """Whether a stream that was opened with these rights may go on."""
        try:
            now = identify_again()
        except AgentdError:
            return False
        return (now.uid, now.admin) == (self.uid, self.admin)

    def require_admin(self, to: str) -> None:
        if not self.admin:
            raise Forbidden("not_admin", f"only an administrator may {to}", "ask one to do it")


ANYBODY = Caller(None, admin=False, login_uid=None, actor="anybody")
"""Has no folder of their own, and so may grant only what the settings let everybody grant."""


def identify(people: People, uid: int, act_as: str | None = None) -> Caller:
    person = people.by_login(uid)
    if uid == 0:
        person = None if person and person.suspended else person  # root is never locked out
        caller = Caller(person, admin=True, login_uid=0, actor=person.name if person else "root")
    elif person:
        person.require_active()
        caller = Caller.of(person)
    else:
        raise Forbidden(
            "no_slot",
            f"uid {uid} has no slot in this agentd",
            f"ask an administrator to run `agentctl person add NAME --login {uid}`",
        )
    if act_as is None:
        return caller
    caller.require_admin("act as another person")
    other = people.get(act_as)
    other.require_active()
    return Caller.of(other, caller.actor)


def identify_token(people: People, tokens: TokenStore, secret: str) -> Caller:
    """Never as an administrator: a route that lets one in says so."""
    token = tokens.by_secret(secret)
    if not (token and (person := people.by_uid(token.person))):
        cause = "the token is unknown, expired or revoked" if secret else "no token was sent"
        remedy = "make one with `agentctl token create`, and send it as `Authorization: Bearer`"
        raise Unauthorized("bad_token", cause, remedy)
    person.require_active()
    return Caller(person, admin=False, login_uid=None, actor=person.name, token=token)
