"""What a job spends on another host counts on the host where it was submitted."""

import time
from dataclasses import dataclass

from agentd.features.budgets.monitor import BudgetMonitor
from agentd.features.cluster.hosts import Hosts
from agentd.features.cluster.keys import MAX_SKEW
from agentd.features.cluster.messages import Report
from agentd.features.jobs.remotes import Remote
from agentd.features.jobs.store import Job, JobStore
from agentd.gateway.usage_store import Payer, day_of
from agentd.protocol.jobs import AttemptResult


@dataclass(frozen=True)
class Spending:
    hosts: Hosts
    jobs: JobStore
    budgets: BudgetMonitor

    def require_budget(self, job: Job) -> None:
        balances = self.budgets.balances
        payer = self._payer(job, "", self.jobs.spec(job).session.account)
        if refusal := balances.refusal_by(balances.of_payer(payer), job.uid):
            raise refusal

    def enter(self, host: str, job: Job, report: Report) -> None:
        """These are running totals, so a report that is repeated adds nothing."""
        if host == self.hosts.own_name:  # our own gateway has counted them
            return
        if not self.hosts.may_run(host, job.person):
            return
        today = day_of(time.time() + MAX_SKEW)
        for usage in report.usage:
            if usage.spent.day > today:  # it would count against every period until then
                continue
            payer = self._payer(job, _session(job, report.attempt, host), usage.account)
            run = f"{usage.spent.session}/{usage.run}"
            new = self.budgets.balances.usage.enter_calls(payer, run, usage.spent)
            self.budgets.spent_elsewhere(payer, new)

    def enter_time(self, host: str, job: Job, result: AttemptResult) -> None:
        """By our own clock."""
        assert job.started_at
        end = min(job.started_at + result.ended_at - result.started_at, time.time())
        payer = self._payer(job, _session(job, job.attempts, host), None)
        self.budgets.balances.usage.enter_time(payer, job.started_at, end)

    def _payer(self, job: Job, session: str, account_name: str | None) -> Payer:
        accounts = self.budgets.balances.payers.accounts
        account = accounts.named(account_name) if account_name else None
        place = Remote.parse(job.target.repo).plain_url if job.target.repo else job.project
        whose = job.uid, job.person, job.project_id, place
        account_id = account.id if account and account.members.admit(job.uid) else None
        return Payer(session, *whose, account_id, account_name)


def _session(job: Job, attempt: int, host: str) -> str:
    """What `usage` shows in place of that host's sessions."""
    return f"job-{job.id}.{attempt}@{host}"
