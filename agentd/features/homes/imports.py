"""Writing a person's own set-up into their home, through a confined session.

The caller sends the files straight to that session. The daemon holds the same pipe open, so the
session sees its end, and starts to write, only once `finish` is ready to accept what it writes.
"""

import json
import os
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from agentd.agents import home_config
from agentd.agents.catalog import Catalog
from agentd.agents.profile import Profile
from agentd.confine.plan import HOME, Access, Bind
from agentd.errors import Invalid, NotFound, Unavailable
from agentd.features.homes import import_worker
from agentd.features.homes.changes import HomeChanges
from agentd.features.workspace import own_python
from agentd.kernel import waiting
from agentd.kernel.folders import converge
from agentd.people.callers import Caller
from agentd.people.homes import Homes
from agentd.people.slots import Person
from agentd.projects.git.settings import allowed_keys
from agentd.protocol import wire
from agentd.protocol.home_import import AgentSetup, ImportBegun, ImportedFile, ImportRules
from agentd.protocol.sessions import StartSession
from agentd.sessions.records import Purpose
from agentd.sessions.start import Command
from agentd.sessions.starter import Started, Starter
from agentd.settings import Config

IMPORT_TIMEOUT = 600.0
MAX_REPORT = 16 << 20

_ENVIRONMENT = {**own_python.ENVIRONMENT, "RECORD": "/agent/imported"}


@dataclass(frozen=True)
class HomeImports:
    config: Config
    homes: Homes
    catalog: Catalog
    starter: Starter
    changes: HomeChanges
    _begun: dict[int, Started] = field(default_factory=dict)
    """By uid. A person has one at a time."""

    def rules(self, person: Person) -> ImportRules:
        return ImportRules(
            person.name,
            HOME if self.config.namespaces else str(self.homes.path(person)),
            os.path.lexists(self._record_folder(person) / import_worker.RECORD),
            tuple(map(_setup_of, self.catalog.all())),
            tuple(allowed_keys()),
        )

    async def begin(self, caller: Caller) -> tuple[ImportBegun, int]:
        """Also returns the pipe to which the caller writes."""
        person, why = caller.require_person(), "for an import"
        request = StartSession(terminal=False, timeout=IMPORT_TIMEOUT)
        watched = json.dumps(home_config.watched_by(self.catalog.all()))
        command = Command([*own_python.argv(import_worker.__name__, "RECORD"), watched])
        async with self.starter.starting(caller, request, Purpose.INTERNAL) as (ctx, spec):
            record = converge(self._record_folder(person), 0o700, (person.uid, person.gid))
            spec.steps.append(Bind(_ENVIRONMENT["RECORD"], spec.open(record), Access.WRITE, why))
            spec.steps += own_python.mounts(spec.resources, why)
            spec.environment |= _ENVIRONMENT
            home = self.homes.path(person)
            started = await self.starter.launch_internal(ctx, spec, command, home=home)
        if (earlier := self._begun.get(person.uid)) and earlier.ends:
            earlier.session.kill()
            earlier.ends.close()
        self._begun[person.uid] = started
        assert started.ends
        return ImportBegun(started.session.id), os.dup(started.ends.stdio[0])

    async def finish(self, person: Person, import_id: str) -> list[ImportedFile]:
        started = self._begun.get(person.uid)
        if not (started and started.ends and started.session.id == import_id):
            cause = "that import is over: another has begun, or the daemon has restarted"
            raise NotFound("no_import", cause, "run it again")
        del self._begun[person.uid]
        stdin, stdout, stderr = started.ends.stdio
        with ExitStack() as opened:
            for descriptor in (started.ends.lifeline, stdout, stderr):
                opened.callback(os.close, descriptor)
            held = opened.enter_context(open(stdin, "wb"))
            async with self.changes.importing(person) as written:
                held.close()
                if not (answer := await _read(stdout)).endswith(b"\n"):
                    started.session.kill()
                    last = (await _read(stderr)).decode(errors="replace").strip()[-300:]
                    cause = f"the import was cut short: {last or 'its session was ended'}"
                    raise Unavailable("import_failed", cause, "run it again")
                report = await anyio.to_thread.run_sync(_decode, answer)
                written.extend(report.written)
        if report.refusal:
            raise Invalid("bad_import", report.refusal, "send a `HomeImport` within its limits")
        return list(report.files)

    def _record_folder(self, person: Person) -> Path:
        """Beside the home, so that no other session can change what counts as imported."""
        return self.homes.path(person).with_suffix(".imported")


def _setup_of(profile: Profile) -> AgentSetup:
    setup, login = profile.setup, profile.login
    with_login = [path for path in login.settings if path not in setup.settings] if login else []
    return AgentSetup(
        agent=profile.name,
        files=tuple(dict.fromkeys((*setup.files, *with_login))),
        settings=setup.settings,
        commands=setup.commands,
        sets=setup.sets,
        left_out=setup.left_out,
        notes=setup.notes,
        credential=login.credential if login else None,
        config_variable=login.config_variable if login else None,
        config_folder=login.config_folder if login else None,
    )


async def _read(pipe: int) -> bytes:
    os.set_blocking(pipe, False)
    content = bytearray()
    while len(content) <= MAX_REPORT and (chunk := await waiting.read(pipe)):
        content += chunk
    return bytes(content)


def _decode(answer: bytes) -> import_worker.Report:
    return wire.decode(import_worker.Report, json.loads(answer))
