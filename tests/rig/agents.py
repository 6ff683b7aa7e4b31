"""The real CLIs, started through agentd and talking to the mock provider."""

import itertools
import json
import os
import signal
from contextlib import contextmanager

import pytest

from agentd.errors import TimedOut
from agentd.protocol.messages import Send
from agentd.protocol.projects import ChangeProject
from agentd.protocol.secrets import Scope
from agentd.protocol.sessions import State
from tests.rig import clis
from tests.rig.daemon import LOGINS, TIMEOUT, Daemon, eventually, unique
from tests.rig.emulator import Emulator
from tests.rig.gated import pinned_hosts, providers_at
from tests.rig.provider import Provider
from tests.rig.scratch import scratch_as_root

REAL = ("claude", "codex", "pi", "gemini", "opencode")


def every_cli(*in_ci, also=()):
    """Parameters for one promise with each CLI. Those not named are left to `make test-slow`."""
    marks = dict.fromkeys((*REAL, *also), pytest.mark.slow) | dict.fromkeys(in_ci, ())
    return [pytest.param(pin, marks=mark) for pin, mark in marks.items()]


def profile_of(pin):
    return pin.partition("@")[0]


class Bench:
    """A daemon whose people have dummy keys for a mock provider, and may use the tests' CLIs."""

    def __init__(self, daemon, provider):
        self.daemon = daemon
        self.provider = provider

    def ctl(self, agent, *arguments, person="alice", **options):
        """agentctl, for a person who has that CLI on their PATH."""
        is_pinned = agent in clis.PINS
        path = clis.search_path(agent) if is_pinned else f"{clis.ms_agent().parent}:/usr/bin"
        return self.daemon.ctl(*arguments, uid=LOGINS[person], env={"PATH": path}, **options)

    def ask(self, agent, project, text, *options, **more):
        return self.ctl(agent, "ask", project.name, text, "-a", profile_of(agent), *options, **more)

    def run(self, agent, project, *options, person="alice"):
        """The id of a new terminal session, once it is ready for a message."""
        arguments = ("-p", project.name, "-a", profile_of(agent), *options)
        started = self.ctl(agent, "run", "-d", "--json", *arguments, person=person)
        return self.wait(json.loads(started.stdout)["id"], "idle")

    @contextmanager
    def run_attached(self, agent, project, *options):
        """The same, started from a terminal that answers its queries. Some look different."""
        name = unique(profile_of(agent))
        arguments = ("run", "-n", name, "-p", project.name, "-a", profile_of(agent), *options)
        command = self.daemon.command(*arguments, uid=LOGINS["alice"])
        env = self.daemon.env | {"PATH": clis.search_path(agent)}
        with Emulator(command, env, size=(40, 120)):
            sessions = self.daemon.client().sessions
            (session,) = eventually(lambda: [s.id for s in sessions.all() if s.name == name])
            yield self.wait(session, "idle")

    def wait(self, session, state):
        client = self.daemon.client()
        try:
            reached = client.sessions.wait(session, [State(state)], 2 * TIMEOUT).state
        except TimedOut as error:
            reached = error.cause
        assert reached == state, f"{reached}, not {state}:\n{client.terminal.logs(session)}"
        return session

    def send(self, session, text, **options):
        sent = self.daemon.client().messages.send(session, Send(text, **options))
        assert sent.confirmed, self.daemon.client().terminal.logs(session)
        return sent

    def reply(self, session, text):
        """As `agentctl send --wait` prints it."""
        return f"{self.send(session, text, wait=True).reply}\n"

    def turns(self, session, least):
        """The events of each turn that has ended, once there are so many."""

        def ended():
            events = self.daemon.client().conversations.transcript(session)
            numbers = [event.turn for event in events if event.type == "turn_ended"]
            turns = [[event for event in events if event.turn == number] for number in numbers]
            return len(turns) >= least and turns

        return eventually(ended)

    def turn_with(self, session, text):
        """The events of the turn that has this message, once it has ended."""
        return eventually(lambda: [t for t in self.turns(session, 1) if t[0].text == text])[0]

    def audited(self, session, action):
        records = self.daemon.client().audit.records(session=session, action=action)
        return [record.details for record in records]

    def set_prompt(self, project, text):
        self.daemon.client().projects.change(project.name, ChangeProject(prompts={"": text}))

    def await_hook(self, session, hook):
        """A CLI's screen can be ready before its hook has run."""
        eventually((self.daemon.state / "sockets" / session / f".hook-{hook}").exists)

    def await_saved(self, text, person="alice"):
        """Claude Code writes its conversation down a moment after it has answered."""
        homes = self.daemon.home(person).parent  # with the overlays of read-only sessions
        saved = "**/.claude/projects/*/*.jsonl"
        eventually(lambda: any(text.encode() in file.read_bytes() for file in homes.glob(saved)))

    def crash(self, session):
        """SIGKILL every process of a session, as the OOM killer might."""
        os.kill(self.daemon.client().sessions.get(session).pid, signal.SIGKILL)
        self.wait(session, "exited")

    def stop(self, session):
        self.daemon.client().sessions.stop(session)

    def stop_all(self):
        sessions = self.daemon.client().sessions
        for session in sessions.all():
            sessions.stop(session.id, grace=0)


@contextmanager
def new_bench(settings=""):
    with scratch_as_root() as folder, Provider() as provider:
        installs = json.dumps([str(clis.CACHE)])
        common = f"[folders]\ngrantable = {installs}\n{providers_at(provider.url)}{pinned_hosts()}"
        daemon = Daemon(folder, common + settings).start()
        try:
            daemon.add_people()
            secrets = daemon.client().secrets
            for person, name in itertools.product(LOGINS, ("anthropic", "openai", "gemini")):
                secrets.set(Scope.PERSON, person, name, f"dummy-{name}-key")
            yield Bench(daemon, provider)
        finally:
            daemon.close()
