"""From a home to an import: all that is found, before anything is changed."""

import os
import pwd
import shlex
import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from agentd.client import Client
from agentd.ctl import toolchains
from agentd.ctl.importing import agents, git, ssh, tools
from agentd.ctl.importing.logins import import_login
from agentd.ctl.importing.references import References
from agentd.ctl.importing.source import LeftOut, Source, is_within
from agentd.errors import AgentdError, Invalid
from agentd.protocol.home_import import AgentSetup, HomeImport, ImportedFile, ImportRules
from agentd.protocol.people import ChangePerson, PersonInfo

_STAYS = "what an earlier import brought for it stays, and is not updated"


@dataclass(frozen=True)
class Outcome:
    source: str
    dry_run: bool
    files: Sequence[ImportedFile]
    toolchains: Sequence[str]
    """Those that are new."""
    git_identity: str | None
    logins: Sequence[str]
    left_out: Sequence[LeftOut]
    notes: Sequence[str]


class Plan:
    def __init__(
        self,
        client: Client,
        rules: ImportRules,
        home: str | None,
        *,
        only: str | None = None,
        logins: bool = False,
        tokens: bool = False,
        add: Sequence[str] = (),
        skip: Sequence[str] = (),
        overwrite: Sequence[str] = (),
    ) -> None:
        """With `only`, it has just that agent's set-up."""
        self._client, self._home = client, home
        self._person = client.people.get(rules.person)
        self._setups = [setup for setup in rules.agents if only in (None, setup.agent)]
        folder = _folder(client, home)
        saved = self._person.toolchains or ()
        self._source = source = Source(
            home=folder,
            target=rules.home,
            moved={} if home else dict(_moved(rules.agents)),
            credentials=[setup.credential for setup in rules.agents if setup.credential],
            toolchains=saved,
            with_tokens=tokens,
            skipped=skip,
            settings=[*git.CONFIGS, *(path for setup in rules.agents for path in setup.settings)],
            owner=os.stat(folder).st_uid if home else None,
        )
        found = [] if only else [*filter(source.is_owners, toolchains.find(folder))]
        self._toolchains = [place for place in found if os.path.realpath(place) not in saved]
        source.toolchains = [*saved, *found]
        parts, self._identity = [setup.agent for setup in self._setups], ChangePerson()
        if not only:
            parts += [tools.PART, git.PART, ssh.PART]
            tools.collect(source)
            settings = git.collect(source, rules.git_keys, is_live=_is_login_home(client, folder))
            self._identity = _git_identity(self._person, settings)
            _compare_identity(source, self._person, self._identity, settings)
            ssh.collect(source)
        _collect_added(source, add)
        for setup in self._setups:
            agents.collect(source, setup)
        for path in sorted(source.named_by_scripts.keys() - {*source.files, *source.unread}):
            if any(is_within(each, path) for each in source.files):
                continue
            script = source.named_by_scripts[path]
            why = f"~/{script} names it, and may not work without it; `home import --add` brings it"
            source.leave_out(f"~/{path}", why)
        self._logins = [] if only else self._find_logins(wanted=logins)
        # Settings that were not read stay as they are, and so must the scripts that they name.
        configs = {git.PART: git.CONFIGS} | {s.agent: (*s.settings,) for s in self._setups}
        parts = [part for part in parts if not any(map(source.is_unread, configs.get(part, ())))]
        files, spare = tuple(source.files.values()), (*source.unread, *source.not_found, *skip)
        # With a variable set otherwise it is another source, and what is missing has not gone.
        origin = os.pathsep.join([folder, *sorted(source.moved.values())])
        self._request = HomeImport(files, origin, tuple(parts), spare, tuple(overwrite))

    def preview(self) -> Outcome:
        files = self._client.home.bring_in(replace(self._request, dry_run=True))
        return self._outcome(files, dry_run=True)

    def apply(self) -> Outcome:
        outcome = self._outcome(self._client.home.bring_in(self._request), dry_run=False)
        people, name = self._client.people, self._person.name
        if outcome.git_identity:
            people.change(name, self._identity)
        shown, signed_in, failed, notes = [], [], [], list(outcome.notes)
        for place in self._toolchains:  # one by one, so that a refusal costs only that one
            try:
                saved = people.get(name).toolchains or ()
                people.change(name, ChangePerson(toolchains=(*saved, place)))
                shown.append(place)
            except AgentdError as error:
                failed.append(LeftOut(place, f"its tools will not run: {error.cause}"))
        for agent in self._logins:
            try:
                notes += import_login(self._client, agent, None, self._home).notices
                signed_in.append(agent)
            except AgentdError as error:
                failed.append(LeftOut(f"the login to {agent}", f"{error.cause}; {error.remedy}"))
        return replace(
            outcome,
            toolchains=shown,
            logins=signed_in,
            left_out=[*outcome.left_out, *failed],
            notes=list(dict.fromkeys(notes)),
        )

    def _find_logins(self, *, wanted: bool) -> list[str]:
        found = []
        for setup in self._setups:
            if setup.credential and os.path.lexists(self._source.place(setup.credential)):
                if wanted:
                    found.append(setup.agent)
                else:
                    why = f"--logins brings it, or sign in with `agentctl login {setup.agent}`"
                    self._source.leave_out(f"the login to {setup.agent}", why)
        return found

    def _outcome(self, files: list[ImportedFile], *, dry_run: bool) -> Outcome:
        changed = {file.path for file in files if file.state in ("added", "updated")}
        notes = [n for each in self._setups for path, n in each.notes.items() if path in changed]
        name, email = self._identity.git_name, self._identity.git_email
        present: set[tuple[str, ...]]
        present = {(file.path,) for file in files if file.state == "unchanged"}
        present |= {(file.path, *keys) for file in files for keys in file.retained}
        left_out = (
            replace(each, why=_STAYS) if unless in present else each
            for each, unless in self._source.left_out.items()
        )
        return Outcome(
            source=self._source.home,
            dry_run=dry_run,
            files=files,
            toolchains=self._toolchains,
            git_identity=f"{name or self._person.git_name} <{email}>" if email else None,
            logins=self._logins,
            left_out=list(dict.fromkeys(left_out)),
            notes=notes,
        )


def has_setup(rules: ImportRules) -> bool:
    """Whether the caller's home has anything of any CLI's."""
    if not os.path.isdir(home := os.path.expanduser("~")):
        return False
    source = Source(home, "", dict(_moved(rules.agents)), (), (), False, ())
    paths = (path for setup in rules.agents for path in (*setup.files, *setup.settings))
    return any(os.path.exists(source.place(path)) for path in paths)


def _collect_added(source: Source, tops: Sequence[str]) -> None:
    references = References(source, "added")
    for top in tops:
        if top == "." or top.split("/")[0] == ".." or not os.path.exists(source.place(top)):
            cause = f"{top} is no file or folder within {source.home}"
            raise Invalid("bad_import", cause, "give --add a path in that home")
        for path in source.walk(top):
            references.bring(path)


def _folder(client: Client, home: str | None) -> str:
    if client.connection.act_as and not home:
        cause = f"that would give your own set-up to {client.connection.act_as}"
        raise Invalid("whose_setup", cause, "name the home to import from, with --from")
    folder = os.path.abspath(home or os.path.expanduser("~"))
    if folder == "/" or not os.path.isdir(folder):
        raise Invalid("bad_import", f"{folder} is not a home folder", "name one with --from")
    return folder


def _moved(setups: Sequence[AgentSetup]) -> Iterator[tuple[str, str]]:
    for setup in setups:
        place = os.environ.get(setup.config_variable or "")
        if not (place and setup.config_folder):
            continue
        for top in {path.partition("/")[0] for path in (*setup.files, *setup.settings)}:
            # Claude keeps ~/.claude.json beside its folder, but in it when the variable is set.
            if top != setup.config_folder and os.path.exists(f"{place}/{top}"):
                yield top, os.path.abspath(f"{place}/{top}")
        if setup.config_folder != ".":
            yield setup.config_folder, os.path.abspath(place)
    if place := os.environ.get("XDG_CONFIG_HOME"):
        yield ".config", os.path.abspath(place)


def _is_login_home(client: Client, folder: str) -> bool:
    with suppress(KeyError, OSError):
        login_home = pwd.getpwuid(os.getuid()).pw_dir
        return not client.connection.act_as and os.path.samefile(login_home, folder)
    return False


def _compare_identity(
    source: Source, person: PersonInfo, change: ChangePerson, settings: dict[str, str]
) -> None:
    name = change.git_name if change.git_email else None  # a name alone is not taken
    inside = {"name": name or person.git_name, "email": change.git_email or person.git_email}
    for key, value in inside.items():
        if (outside := settings.get(f"user.{key}")) and outside != value:
            remedy = shlex.join(["agentctl", "person", "set", person.name, f"--git-{key}", outside])
            why = f"sessions commit as {value}, not {outside}; `{remedy}` changes that"
            source.leave_out(f"git's user.{key}", why)


def _git_identity(person: PersonInfo, settings: dict[str, str]) -> ChangePerson:
    """Only in place of the one that agentd made up."""
    if person.git_email != f"{person.name}@{socket.gethostname()}":
        return ChangePerson()
    return ChangePerson(git_name=settings.get("user.name"), git_email=settings.get("user.email"))
