"""A daemon that knows the agent `scripted`, which runs the Python after `py:` in each message.

    talk = Talk(daemon, project)
    talk.reply("py: say(run('ls', ask=False))")

What a script can call is in stand_ins/scripted-agent. Any other message is echoed.
"""

import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

from agentd.protocol.conversations import AnswerRequest, StartConversation
from agentd.protocol.sessions import StartSession
from tests.rig.daemon import Daemon, eventually, unique
from tests.rig.scratch import scratch_as_root

PROFILE = """
description = "A scripted agent"
verified = true
command = "scripted-agent"
[acp]
[headless]
args = ["--print"]
[terminal]
args = ["--terminal"]
resume = ["{{conversation}}"]
[instructions.private.env]
TOLD = "{{instructions}}"
[conversations]
file = ".scripted/{{conversation}}"
portable = true
"""


def add_scripted_agent(daemon):
    """Before its start. The program is on the PATH of `daemon.ctl`, and in `daemon.programs`."""
    daemon.programs = daemon.base / "programs"
    daemon.programs.mkdir()
    shutil.copy(Path(__file__).with_name("stand_ins") / "scripted-agent", daemon.programs)
    (daemon.config.parent / "profiles").mkdir(exist_ok=True)
    (daemon.config.parent / "profiles/scripted.toml").write_text(PROFILE)
    with daemon.config.open("a") as settings:
        settings.write(f"\n[folders]\ngrantable = {json.dumps([str(daemon.programs)])}\n")
    daemon.env["PATH"] += f"{os.pathsep}{daemon.programs}"
    return daemon


@contextmanager
def scripted_daemon(settings=""):
    with scratch_as_root() as base:
        daemon = add_scripted_agent(Daemon(base, settings)).start()
        try:
            yield daemon.add_people()
        finally:
            daemon.close()


def install_in_home(daemon, person, home=None):
    """As if from inside a session. A request by token has no PATH on which to find the agent."""
    home, uid = home or daemon.home(person), daemon.client().people.get(person).uid
    (folder := home / ".local/bin").mkdir(parents=True, exist_ok=True)
    for path in (folder.parent, folder, shutil.copy(daemon.programs / "scripted-agent", folder)):
        os.chown(path, uid, uid)


def session_for(daemon, project, **options):
    path = (str(daemon.programs),)
    return StartSession(project.name, agent="scripted", search_path=path, **options)


def text_of(events):
    return "".join(event.text for event in events if event.type == "text")


def host_of(daemon):
    """The pid of its conversation host."""
    helpers = Path(daemon.client().daemon.status().cgroup, "helpers/cgroup.procs")
    for pid in helpers.read_text().split():
        try:
            if b"agentd.conversations.host" in Path(f"/proc/{pid}/cmdline").read_bytes():
                return int(pid)
        except (FileNotFoundError, ProcessLookupError):
            continue
    return None


class Talk:
    """A new conversation with the scripted agent."""

    def __init__(self, daemon, project, person="alice", *, channel=False, approve=False, **options):
        self.calls = daemon.client(person).conversations
        session = session_for(daemon, project, **{"name": unique("talk")} | options)
        started = self.calls.start(StartConversation(session, channel, approve))
        self.id, self.name = started.id, started.name

    @property
    def info(self):
        return self.calls.get(self.id)

    def send(self, message):
        return self.calls.send(self.id, message)

    def turn(self, message):
        """All the events of a message's turn."""
        return list(self.calls.follow(self.send(message)))

    def reply(self, message):
        events = self.turn(message)
        assert events[-1].reason == "completed", events[-1]
        return text_of(events)

    def rest(self, turn):
        return list(self.calls.follow(turn))

    def until(self, turn, condition):
        """The turn's first event that meets the condition."""
        return next(filter(condition, self.calls.follow(turn)))

    def request(self):
        return eventually(lambda: self.info.requests)[0]

    def answer(self, decision=None, **values):
        self.calls.answer(self.id, AnswerRequest(self.request().id, decision, values or None))
