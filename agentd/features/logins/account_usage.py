"""A shared account's usage, as its CLI shows it: live for a manager, as text for everyone else.

The CLI runs in an empty home with a borrowed login. Nobody is attached to its terminal: we type
into it, and paint what it shows onto the manager's.
"""

import os
import pty
import re
import termios
import time
import tty
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

import anyio
from anyio.abc import TaskGroup, TaskStatus

from agentd.agents.accounts import Account
from agentd.agents.credentials import login_of
from agentd.agents.profile import Activity
from agentd.agents.setup import Setup
from agentd.errors import Conflict, TimedOut, TooMany
from agentd.features.logins.accounts import SharedAccounts
from agentd.features.logins.cli_runner import LoginRunner
from agentd.features.logins.lending import LoginLender, require_lendable
from agentd.features.logins.usage_terminal import OWN_ROWS, Cli, UsageViewer
from agentd.kernel.beneath import closing
from agentd.people.callers import Caller
from agentd.protocol.logins import AccountUsage, OpenUsage
from agentd.protocol.sessions import StartSession
from agentd.sessions.records import Purpose
from agentd.terminal import keyboard

FRESH_FOR = 60.0
TERMINAL_TIMEOUT = 30 * 60.0
MAX_TERMINALS = 4
# The figures come from the provider, some time after the page that they appear on. Every
# CLI gives percentages, so a quiet page without one is taken to be still loading.
_QUIET = 2.0
_LOADING_TIMEOUT = 15.0


@dataclass(frozen=True)
class UsageViews:
    shared: SharedAccounts
    runner: LoginRunner
    lender: LoginLender
    tasks: TaskGroup
    _outcomes: dict[int, tuple[float, AccountUsage | TimedOut]] = field(default_factory=dict)
    _locks: defaultdict[int, anyio.Lock] = field(default_factory=lambda: defaultdict(anyio.Lock))
    _terminals: list[int] = field(default_factory=list)

    def commands(self, account: Account) -> tuple[str, ...]:
        profile = self.shared.profile_of(account)
        commands = login_of(profile).usage_commands
        if not (commands and any(rule.state is Activity.IDLE for rule in profile.states)):
            cause = f"the profile {profile.name} does not say how to ask it for its usage"
            raise Conflict("no_usage", cause, "give it usage_commands, and a rule for its prompt")
        return commands

    async def collect(self, account: Account) -> AccountUsage:
        """However many ask, the CLI is started once in `FRESH_FOR`, even if it hangs."""
        async with self._locks[account.id]:
            when, outcome = self._outcomes.get(account.id, (0.0, None))
            if outcome is None or time.time() - when >= FRESH_FOR:
                try:
                    outcome = await self._ask_cli(account)
                except TimedOut as error:  # any other failure is quick, so it is not cached
                    outcome = error
                self._outcomes[account.id] = time.time(), outcome
        if isinstance(outcome, TimedOut):
            raise TimedOut(outcome.code, outcome.cause, outcome.remedy)
        return outcome

    async def _ask_cli(self, account: Account) -> AccountUsage:
        command = self.commands(account)[0]
        async with self._cli(account, 100, 60) as cli:
            await cli.enter(command)
            screen = await cli.pane.screen()
            with anyio.move_on_after(_LOADING_TIMEOUT):
                while True:
                    changed = await keyboard.changes(cli.pane, screen, _QUIET)
                    if not changed and "%" in screen.text:
                        break
                    screen = changed or screen
        text = re.sub(r"\n{3,}", "\n\n", screen.text.strip("\n"))
        return AccountUsage(account.name, text, time.time())

    async def open_terminal(self, account: Account, request: OpenUsage, viewer: str) -> int:
        """Returns the master of a pty, whose closing ends the CLI."""
        if self._terminals.count(account.id) >= MAX_TERMINALS:
            cause = f"{account.name} already has {MAX_TERMINALS} usage terminals open"
            raise TooMany("too_many_terminals", cause, "leave one, or use --text")
        master: int = await self.tasks.start(self._host, account, request, viewer)
        return master

    async def _host(
        self, account: Account, request: OpenUsage, viewer: str, task_status: TaskStatus[int]
    ) -> None:
        commands = self.commands(account)
        self._terminals.append(account.id)
        try:
            async with self._cli(account, request.columns, request.rows - OWN_ROWS, viewer) as cli:
                master, slave = pty.openpty()
                with closing(slave):
                    tty.setraw(slave)
                    termios.tcsetwinsize(slave, (request.rows, request.columns))
                    os.set_blocking(slave, False)
                    task_status.started(master)
                    await UsageViewer(cli, slave, commands).run()
        finally:
            self._terminals.remove(account.id)

    @asynccontextmanager
    async def _cli(
        self, account: Account, columns: int, rows: int, viewer: str | None = None
    ) -> AsyncIterator[Cli]:
        """It runs as the keeper. `viewer` is named, so that it ends if they lose their access."""
        person = self.shared.keeper_of(account)
        source = self.lender.login_of(account)
        request = StartSession(
            agent=source.profile.name,
            account=account.name,
            env=login_of(source.profile).env,
            search_path=self.shared.search_path_of(account),
            columns=columns,
            rows=rows,
            timeout=TERMINAL_TIMEOUT,
        )
        caller = replace(Caller.of(person), actor=viewer or person.name)
        starting = self.runner.starter.starting(caller, request, Purpose.INTERNAL)
        async with self.runner.spare_home(person) as home:
            async with starting as (ctx, spec):
                require_lendable(ctx, source)
                await self.lender.lend(ctx, spec, setup := Setup(), home, source)
                started = await self.runner.launch(ctx, spec, setup, home)
            async with self.runner.running(started):
                assert started.session.pane
                yield Cli(source.profile, started.session, started.session.pane)
