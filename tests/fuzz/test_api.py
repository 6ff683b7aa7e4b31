"""No request gets a 500, leaves a traceback, or is answered against the OpenAPI document.

FUZZ_EXAMPLES is the number of cases made for each route, FUZZ_SEED picks them, and
FUZZ_ROUTES is a pattern for the routes' names.
"""

import json
import os
import re
import subprocess
from collections import Counter
from importlib.resources import files

import pytest

from agentd.client.accounts import AccountCalls
from agentd.protocol.logins import AddAccount
from agentd.protocol.sessions import StartSession
from tests.rig.daemon import give, unique

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

NOBODY = 42077
"""Owns nothing outside the scratch folder, so that no request can harm the host."""

LEFT_OUT = {
    "shut_down": "ends the daemon",
    "restore_backup": "ends the daemon",
    "stream_events": "never returns",
    "wait_for_session": "need never return",
    "install_agent": "installs",
    "run_doctor": "takes no input, and probes the host",
}
PROFILES = {path.name.removesuffix(".toml") for path in files("agentd.agents.profiles").iterdir()}
NEED_AN_ENDED_SESSION = {"resume_session", "undo"}
ACCOUNT = "keys"
"""It has no agent, so nothing that is done with it starts a CLI."""


class Stage:
    """A person, a project and a session for requests to name, made anew when one has gone."""

    def __init__(self, daemon):
        self._daemon = daemon
        self._client = daemon.client()
        self._person = self._client.people.all()[0].name
        self._project = self._session = None
        self._outside = self._folder()
        account = AddAccount(ACCOUNT, managers=(self._person,))
        AccountCalls(self._client.connection).add(account)

    def _folder(self):
        return give(self._daemon.folder(files={"file": "text\n"}), NOBODY)

    def known(self, route):
        """Values that name something, by the name of the parameter or the field."""
        self._mend()
        if route in NEED_AN_ENDED_SESSION:
            self._client.sessions.stop(self._session, grace=0)
        known = {
            **dict.fromkeys(("person", "owner", "holder"), self._person),
            "project": self._project,
            "session": self._session,
            "agent": "shell",
            "argv": ["echo"],
            "host": ["example.org"],
            "hosts": ["example.org"],
            "keys": ["Enter"],
            "scope": "person",
        }
        if route == "add_account":
            return {"name": unique("name")}
        if "account" in route or route == "open_usage_terminal":
            return known | {"account": ACCOUNT}
        if "guest" in route:
            return known | {"guest": self._project}
        if "secret" in route:
            return known | {"name": "TOKEN"}
        if route == "make_backup":
            return {"path": f"{self._outside}/{unique('backup')}"}
        if route.startswith("add_"):
            return known | {"name": unique("name"), "path": str(self._folder())}
        if "person" in route:
            return known | {"name": self._person}
        if "project" in route or "worktree" in route:
            return known | {"name": self._project}
        return known

    def _mend(self):
        live = [session.id for session in self._client.sessions.all()]
        for session in set(live) - {self._session}:
            self._client.sessions.stop(session, grace=0)
        if self._session in live:
            return
        self._project = self._daemon.add_project(self._person, path=self._folder()).name
        request = StartSession(project=self._project, argv=("cat",))
        self._session = self._daemon.client(self._person).sessions.start(request).id

    def tamed(self, value):
        """No path leads out of the scratch folder, and a made-up command is only echoed."""
        match value:
            case dict():
                tame = {name: self.tamed(inner) for name, inner in value.items()}
                if isinstance(tame.get("argv"), list):
                    tame["argv"] = ["echo", *tame["argv"]]
                return tame
            case list():
                return [self.tamed(inner) for inner in value]
            case str() if value in PROFILES:
                return "shell"
            case str() if value.startswith("/"):
                inside = value.startswith(f"{self._daemon.base}/")
                return value if inside else f"{self._outside}{value.replace('..', '.')}"
        return value


def test_every_route_answers_as_documented(make_daemon):
    from tests.fuzz.caller import Caller  # only `make fuzz` installs schemathesis

    daemon = make_daemon(uid=NOBODY)
    links = json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))
    assert [link["ifname"] for link in links if link] == ["lo"]
    daemon.start()
    stage = Stage(daemon)
    caller = Caller(daemon)
    examples = int(os.environ.get("FUZZ_EXAMPLES", "10"))
    wanted = re.compile(os.environ.get("FUZZ_ROUTES", ""))
    assert LEFT_OUT.keys() <= caller.routes.keys()

    for route in filter(wanted.search, sorted(caller.routes.keys() - LEFT_OUT.keys())):
        caller.try_route(route, stage, examples, int(os.environ.get("FUZZ_SEED", "1")))
        print(route, dict(caller.outcomes[route]), flush=True)

    total = sum(caller.outcomes.values(), Counter())
    print(f"{total.total()} requests to {len(caller.outcomes)} routes: {total.most_common()}")
    assert list(caller.faults) == []
    assert total["done"], "no request got past the checks"
