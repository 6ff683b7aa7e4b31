"""To whom a session's usage is put down."""

from dataclasses import dataclass

from agentd.agents.accounts import Accounts
from agentd.gateway.usage_store import Payer
from agentd.sessions.records import Note, Record
from agentd.sessions.start import StartContext


@dataclass(frozen=True)
class _Paying:
    account_id: int | None
    """Kept, since the account's name may pass to another before the last calls are reported."""
    unmetered: bool = False
    repo: str | None = None
    """Of a job's clone. It stands for the project, whose name lasts for only one attempt."""


_PAYING = Note("paying", _Paying)


@dataclass(frozen=True)
class Payers:
    accounts: Accounts

    def admit(self, ctx: StartContext, *, brokered: bool) -> Payer:
        """In a dry run, the payer has no session."""
        account, project = ctx.request.account, ctx.project
        assert project
        unmetered = bool(ctx.profile.command) and not brokered
        paying = _Paying(self._id_of(account), unmetered, project.clone_of)
        if ctx.live:
            _PAYING.set(ctx.live.session.record, paying)
        session, person = ctx.live.session.id if ctx.live else "", ctx.person
        where = paying.repo or project.name
        whose = person.uid, person.name, project.id, where, paying.account_id, account
        return Payer(session, *whose, paying.unmetered)

    def of(self, record: Record) -> Payer:
        account = record.request.account
        paying = _PAYING.get(record) or _Paying(self._id_of(account))
        where = paying.repo or record.project
        whose = record.uid, record.person, record.project_id, where, paying.account_id
        return Payer(record.id, *whose, account, paying.unmetered)

    def _id_of(self, name: str | None) -> int | None:
        account = self.accounts.named(name) if name else None
        return account.id if account else None
