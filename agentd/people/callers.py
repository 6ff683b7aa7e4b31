"""Who is asking. It follows from the uid that the kernel reports, or from a token of ours."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from agentd.errors import AgentdError, Forbidden
from agentd.people.slots import People, Person
from agentd.people.tokens import Token, TokenStore, bad_token
from agentd.protocol.tokens import TokenKind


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
    """The one that came with the request."""
    token_id: str | None = None
    """Its id, or that of the token that began this work. Such a caller has no host account."""
    projects: tuple[int, ...] | None = None
    """The ids that this token is limited to, if it is."""
    needed_token: str | None = None
    """The id of the token with which all that this caller puts off until later ends. A browser's
    token is the person signed in, and what they set up outlasts signing out."""

    @classmethod
    def without_host(
        cls, person: Person, actor: str, token_id: str, projects: tuple[int, ...] | None
    ) -> "Caller":
        """That person's rights in projects, and neither their login's nor an administrator's."""
        return cls(
            person, False, None, actor, actor != person.name, token_id=token_id, projects=projects
        )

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

    @property
    def is_bot(self) -> bool:
        return self.token is not None and self.token.kind is TokenKind.BOT

    def reaches(self, project_id: int | None) -> bool:
        """False hides a project and all in it, whatever role the person has there."""
        return self.projects is None or project_id in self.projects

    def with_login(self) -> "Caller":
        """Only for what the person has set up on the host: toolchains, and installs of agents."""
        return replace(self, login_uid=self.require_person().login_uid) if self.token_id else self

    def require_all_projects(self, to: str) -> None:
        if self.token:
            self.token.require_all_projects(to)

    def require_host(self, to: str) -> None:
        if self.token_id:
            raise not_by_token(to)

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


def not_by_token(to: str) -> Forbidden:
    return Forbidden("not_by_token", f"no token may {to}", "use agentctl on the daemon's host")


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


def later_caller(
    people: People,
    person: Person,
    actor: str,
    token_id: str | None,
    projects: tuple[int, ...] | None,
) -> Caller:
    """For work that goes on without the caller who began it: with the rights that they have now."""
    if token_id:
        return Caller.without_host(person, actor, token_id, projects)
    if actor == person.name and person.login_uid is not None:
        return identify(people, person.login_uid)
    return Caller.of(person, actor)


def identify_token(
    people: People, tokens: TokenStore, secret: str, speak_for: str | None = None
) -> Caller:
    """Never as an administrator: a route that lets one in says so."""
    token = tokens.by_secret(secret)
    if not (token and (person := people.by_uid(token.person))):
        raise bad_token() if secret else bad_token("no token was sent")
    person.require_active()
    subject = person if speak_for is None else people.find(speak_for)
    if subject is None or subject.uid not in (person.uid, *token.speaks_for):
        cause = f"this token does not speak for {str(speak_for)[:64]!r}"
        remedy = "have an administrator run `agentctl token create` with --for"
        raise Forbidden("not_spoken_for", cause, remedy)
    subject.require_active()
    caller = Caller.without_host(subject, person.name, token.id, token.projects)
    needed = None if token.kind is TokenKind.BROWSER else token.id
    return replace(caller, token=token, needed_token=needed)
