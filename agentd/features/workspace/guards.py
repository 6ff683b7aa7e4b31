"""Guards, hiding, trust and private views: set up at the start, and kept while a session runs."""

import os
import sqlite3
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

from agentd.agents.catalog import Catalog
from agentd.agents.instructions import Prompt
from agentd.agents.managed import ManagedInstalls
from agentd.agents.profile import Profile
from agentd.confine.plan import Access, Bind, Guard, Redirect
from agentd.errors import AgentdError, Conflict, Forbidden, Unavailable
from agentd.features.workspace import (
    crews,
    guard_rules,
    held_paths,
    installed_agents,
    nested_worktrees,
    private_files,
    skill_mounts,
)
from agentd.features.workspace.checkout import Checkout
from agentd.features.workspace.config_alerts import POINTERS, ConfigAlerts
from agentd.features.workspace.git_filter import GitFilter
from agentd.features.workspace.guard_monitor import GuardMonitor, GuardState
from agentd.features.workspace.held_changes import HeldChanges
from agentd.features.workspace.held_paths import Holding
from agentd.features.workspace.leases import SessionLeases
from agentd.features.workspace.scanner import GuardScanner
from agentd.projects import guard_mounts, prompt_files, tree, trust
from agentd.projects.folders import within
from agentd.projects.guard_mounts import Rules
from agentd.projects.leases import LeaseKind
from agentd.projects.registry import Projects
from agentd.projects.settings import ProjectSettings
from agentd.projects.skills import Skills
from agentd.protocol.sharing import Mode
from agentd.protocol.text import one_line
from agentd.sessions.audience import Audience
from agentd.sessions.hooks import SessionHooks
from agentd.sessions.records import Purpose
from agentd.sessions.session import Session
from agentd.sessions.start import Command, SandboxSpec, StartContext, Workspace

COMMON_SKILLS = ".agents/skills/"


@dataclass(frozen=True)
class Guards(SessionHooks):
    database: sqlite3.Connection
    projects: Projects
    catalog: Catalog
    copies: ManagedInstalls
    leases: SessionLeases
    git_filter: GitFilter
    alerts: ConfigAlerts
    guard_monitor: GuardMonitor
    held: HeldChanges
    scanner: GuardScanner

    async def apply(
        self, ctx: StartContext, ws: Workspace, spec: SandboxSpec, command: Command, prompt: Prompt
    ) -> None:
        folder, project = ws.folder, ws.project
        saved = self.projects.settings.of(project.id)
        if not ctx.namespaces:
            _do_without_mounts(spec, command, saved)
            self.git_filter.introduce(ctx, ws, (), ())
            return
        accepted = trust.Acceptances(self.database, project.id, ctx.person.uid)
        changed = await self.held.folders_with_changes(project.id, folder.path)
        hidden = guard_rules.hidden_in_session(ctx, ws, self.projects)
        async with self.held.applying[project.id]:
            git = await guard_rules.of_git(ctx, ws, saved, spec.notices)
        wanted = guard_rules.for_start(ctx, ws, self.catalog.all(), saved, hidden, git, changed)
        listed = await self.scanner.with_secrets_listed(ctx.person.uid, folder.descriptor, wanted)
        _refuse_ways_round(ws, spec, listed)

        # Nothing awaits from here until the leases are held, so no release can come between.
        if mode := crews.mode_of(ctx):
            _require_existing(ctx, ws, wanted)
            skill_mounts.crew_runtime(
                ctx,
                ws,
                spec,
                command,
                prompt,
                self._skills(saved, mode),
                self._skill_folders(ctx, ws),
                self.catalog.all(),
            )
        else:
            self._hold_placeholders(ctx, ws, spec, wanted, changed)
            composed, kept = self._own_files(ctx, ws, spec, command, listed, accepted)
            wanted = replace(wanted, composed=composed, kept=kept)
            wanted = self._with_skills(ctx, ws, spec, wanted, saved)
        holding = None
        if ctx.audience is Audience.WRITER:
            wanted, holding = await self._hold(ctx, ws, spec, wanted, accepted)
        scan = await self.scanner.scan(ctx.person.uid, folder.descriptor, wanted, accepted)
        _tell(ctx, ws, spec, wanted, scan)
        unguarded = _unguarded(self.catalog.all())
        spec.notices += await nested_worktrees.check(
            self.scanner, ctx, folder.descriptor, wanted, unguarded, accepted
        )
        if not ctx.read_only and (stale := sorted(changed - wanted.held_folders.keys())):
            spec.notices.append(
                f"changes to {one_line(', '.join(stale))} are held, and this session sees the"
                " stale files: `git commit -a` would revert whatever of them has been committed"
            )
        if ctx.live and not ctx.read_only:
            POINTERS.set(ctx.live.session.record, guard_rules.watched_pointers(git, wanted))
            self.alerts.admit(Checkout.of(ws), folder.descriptor, ctx.live.session)

        lasting = _from_now_on(folder.descriptor, wanted, scan)
        state = GuardState(ws.target, lasting, *_repository_guards(spec))
        # First, so that a grant which narrows the same path is mounted over ours.
        spec.steps[:0] = await self.guard_monitor.first_steps(ctx, ws, spec, state, scan.mounts)
        fixed = () if ctx.read_only else [one.path for one in scan.mounts if not one.is_writable]
        masked = [mount.path for mount in scan.mounts if mount.alters_content]
        self.git_filter.introduce(ctx, ws, fixed, masked)
        if ctx.live and holding:
            self.held.introduce(ctx.live.session)

    async def is_untrusted(self, ctx: StartContext, ws: Workspace) -> bool:
        """Whether the CLI's own switch for an untrusted project is to be used."""
        switch = ctx.profile.untrusted
        if not (switch and ctx.namespaces) or crews.mode_of(ctx):
            return False
        hidden = guard_rules.hidden_in_session(ctx, ws, self.projects)
        rules = guard_rules.for_trust(
            hidden, [ctx.profile], [], guard_rules.bases(ws.target, ws.cwd)
        )
        items = await self.scanner.needing_trust(ctx.person.uid, ws.folder.descriptor, rules)
        accepted = trust.Acceptances(self.database, ws.project.id, ctx.person.uid)
        return bool(items or switch.by_default) and not any(map(accepted.includes, items))

    async def monitor(self, session: Session) -> None:
        await self.guard_monitor.monitor(session)

    async def adopted(self, session: Session) -> None:
        if not session.record.read_only and (checkout := Checkout.used_by(session.record)):
            with ExitStack() as opened:
                self.alerts.admit(
                    checkout, checkout.open(self.projects, opened).descriptor, session
                )

    async def ended(self, session: Session) -> None:
        self.guard_monitor.forget(session)
        self.git_filter.forget(session)
        if checkout := Checkout.used_by(session.record):
            with ExitStack() as opened, suppress(AgentdError):
                self.alerts.check(checkout, checkout.open(self.projects, opened).descriptor)
            self.alerts.dismiss(checkout, session)

    async def _hold(
        self,
        ctx: StartContext,
        ws: Workspace,
        spec: SandboxSpec,
        wanted: Rules,
        accepted: trust.Acceptances,
    ) -> tuple[Rules, Holding]:
        """Give the session the person's copy of each guarded path that can have one."""
        root, store = ws.folder.descriptor, self.held.store(ws.project.id, ctx.person)
        shown = {s.target for s in spec.steps if isinstance(s, Bind) and s not in spec.grants}
        holding = held_paths.choose(ws.folder, ws.target, wanted, shown, store)
        if ctx.live:
            rules = held_paths.in_rules(wanted, holding, store)
            scan = await self.scanner.scan(ctx.person.uid, root, rules, accepted)
            holding = holding.with_mounts(root, wanted, scan, _unguarded(self.catalog.all()))
            for_agent = bool(ctx.profile.command)
            failed = await self.held.prepare(ctx.live.session, holding, for_agent=for_agent)
            holding = holding.without(failed)
            spec.notices += [
                f"{one_line(guarded.path)} is read-only, as no copy of it can be kept: {cause}."
                f" `agentctl trust --discard -p {ws.project.name}` drops what sessions put there"
                for guarded, cause in failed.items()
            ]
        access = Access.READ if ctx.read_only else Access.WRITE
        steps = list(held_paths.steps(holding, store, access, spec.resources))
        targets = {step.target for step in steps}
        kept = (s for s in spec.steps if not (isinstance(s, Guard) and s.target in targets))
        spec.steps[:] = [*steps, *kept]
        return held_paths.in_rules(wanted, holding, store), holding

    def _installed(self, ctx: StartContext, ws: Workspace) -> list[Profile]:
        return installed_agents.agents(ctx, ws, self.catalog.all(), self.copies)

    def _hold_placeholders(
        self, ctx: StartContext, ws: Workspace, spec: SandboxSpec, wanted: Rules, changed: set[str]
    ) -> None:
        """A guard needs a folder to stand on. One that is there may be another session's lease."""
        root = ws.folder.descriptor
        if ctx.profile.project.needs_git:
            self.leases.hold_folder(ctx, ws, ".git")
        if ctx.read_only:
            return
        installed = self._installed(ctx, ws)
        expected = {path for profile in installed for path in profile.project.guard}
        expected |= {f"{path}/" for path in changed}
        for name, why in wanted.protect.items():
            is_expected = name in expected or why in (guard_rules.NAMED, guard_rules.GIT)
            if not (name.endswith("/") and (is_expected or tree.possible(root, [name]))):
                continue
            path = tree.resolve(root, name).path
            if path is None or any(tree.under(path, inner) for inner in wanted.inner_projects):
                continue
            if is_expected or tree.status(root, path):
                self.leases.hold_folder(ctx, ws, path)
                if not ctx.live and not tree.status(root, path):
                    reason = f"{why} (a wall, on a leased empty folder)"
                    spec.steps.append(Guard(f"{ws.target}/{path}", reason))
        unused = tuple({*_unguarded(self.catalog.all())} - {*_unguarded(installed)})
        for name in wanted.unprotect:
            path = tree.resolve(root, name).path
            is_inside = any(name != top and name.startswith(top) for top in wanted.protect)
            if path and is_inside and name.endswith("/"):
                if tree.status(root, path) or not name.endswith(unused):
                    self.leases.hold_folder(ctx, ws, path)
            elif path and is_inside and not tree.status(root, path):
                spec.notices.append(f"{name} does not exist; {name}/ opens a folder")

    def _own_files(
        self,
        ctx: StartContext,
        ws: Workspace,
        spec: SandboxSpec,
        command: Command,
        wanted: Rules,
        accepted: trust.Acceptances,
    ) -> tuple[dict[str, str], dict[str, str]]:
        root = ws.folder.descriptor

        def theirs(name: str) -> bytes | None:
            for item in guard_mounts.needing_trust(
                root, replace(wanted, trust=(name,), dotenv_files=())
            ):
                if name not in wanted.trust or accepted.includes(item):
                    return item.files.get(item.path)
            return None

        composed = private_files.composed(command.project_files, theirs, spec.notices)
        saves = (name for name in ctx.profile.project.saves if not wanted.lifts(name))
        kept = {
            name: str(copy) for name in saves if (copy := private_files.kept(ctx, ws, name, theirs))
        }
        for name in (*composed, *kept):
            top, slash, _ = name.partition("/")
            if slash and (path := tree.resolve(root, top).path):
                self.leases.hold_folder(ctx, ws, path, LeaseKind.FOLDER)
            if ctx.live:
                self.leases.of(ws).acquire_config(ctx.live.session.id, name)
        return composed, kept

    def _with_skills(
        self,
        ctx: StartContext,
        ws: Workspace,
        spec: SandboxSpec,
        wanted: Rules,
        saved: ProjectSettings,
    ) -> Rules:
        skills = self._skills(saved, None)
        if skills is None or ctx.purpose is Purpose.EXEC:
            return wanted
        paths = skill_mounts.project_skills(
            ctx, ws, spec, skills, self._skill_folders(ctx, ws), self.leases
        )
        return replace(wanted, skills=skills, skill_paths=tuple(paths))

    def _skills(self, saved: ProjectSettings, mode: Mode | None) -> Skills | None:
        """Naming the folder above it as skills is no way into somebody's project."""
        if (skills := saved.skills_for(mode)) is None:
            return None
        inner = (
            os.path.relpath(one.path, skills.path) for one in self.projects.beneath(skills.path)
        )
        return replace(skills, excluded=tuple(path.partition("/")[0] for path in inner))

    def _skill_folders(self, ctx: StartContext, ws: Workspace) -> list[str]:
        """A shell gets the common folder, and those of the agents that it could start."""
        if ctx.profile.command:
            return list(filter(None, [ctx.profile.project.skills]))
        folders = (profile.project.skills for profile in self._installed(ctx, ws))
        return list(dict.fromkeys([COMMON_SKILLS, *filter(None, folders)]))


def _unguarded(profiles: Iterable[Profile]) -> tuple[str, ...]:
    return tuple(path for profile in profiles for path in profile.project.unguarded)


def _do_without_mounts(spec: SandboxSpec, command: Command, saved: ProjectSettings) -> None:
    """What the owner asked for is not dropped silently."""
    if saved.protect or saved.hide:
        cause = (
            'the project has --protect or --hide saved, and this daemon has isolation = "landlock"'
        )
        raise Unavailable(
            "needs_namespaces", cause, "have its owner clear them, or use another host"
        )
    if left_out := [*command.project_files, *(["the project's skills"] if saved.skills else [])]:
        spec.notices.append(f"left out, as they need a mount: {', '.join(left_out)}")


def _refuse_ways_round(ws: Workspace, spec: SandboxSpec, wanted: Rules) -> None:
    """A grant is mounted over whatever is at its path, a guard or a mask included."""
    folder = ws.folder
    inside = [s for s in spec.steps if isinstance(s, Bind) and within(s.source.path, folder.path)]
    for bind in inside:
        path = bind.source.path.removeprefix(folder.path + "/")
        closed = [
            *map(prompt_files.folder_of, wanted.trust),
            *(name for name, _ in guard_mounts.hidden(folder.descriptor, wanted)),
        ]
        closed += wanted.protect if bind.access is Access.WRITE else []
        for name in closed:
            if (real := tree.resolve(folder.descriptor, name).path) and tree.under(path, real):
                cause = f"{bind.source.path} is guarded or hidden in this project, as {name}"
                raise Forbidden("guarded", cause, "leave the grant out; the owner has --unprotect")


def _require_existing(ctx: StartContext, ws: Workspace, wanted: Rules) -> None:
    for name, why in () if ctx.read_only else wanted.protect.items():
        path = tree.resolve(ws.folder.descriptor, name).path
        missing = path and not tree.status(ws.folder.descriptor, path)
        if why == guard_rules.NAMED and name.endswith("/") and missing:
            cause = f"{name} does not exist, and agentd makes nothing in a Crew's folder"
            raise Conflict("cannot_guard", cause, "make the folder first")


def _tell(
    ctx: StartContext,
    ws: Workspace,
    spec: SandboxSpec,
    wanted: Rules,
    scan: guard_mounts.GuardScan,
) -> None:
    root, project = ws.folder.descriptor, ws.project.name
    if names := ", ".join(item.name for item in scan.held_back):
        spec.notices.append(
            f"held back until you accept it with `agentctl trust -p {project}`: {names}"
        )
    for name, why in () if ctx.read_only else wanted.protect.items():
        if why == guard_rules.NAMED and not name.endswith("/") and not tree.status(root, name):
            spec.notices.append(
                f"{name} does not exist, so it can be created; {name}/ guards a folder"
            )
    spec.policy_notes["guards"] = (
        "a folder's is a wall; one file's is best effort, as a rename from outside the session "
        "knocks it off until agentd has put it back"
    )


def _from_now_on(root: int, wanted: Rules, scan: guard_mounts.GuardScan) -> Rules:
    """What a session may write stays writable: its own `git init` must not be guarded midway."""
    held = {item.name for item in scan.held_back}
    still_masked = sorted(held.difference(wanted.dotenv_files))
    present = {name for name in tree.possible(root, wanted.protect) if _exists(root, name)}
    return replace(
        wanted,
        protect={
            n: why for n, why in wanted.protect.items() if n in present or why == guard_rules.NAMED
        },
        trust=(*(name for name in wanted.trust if not wanted.lifts(name)), *still_masked),
        dotenv_files=tuple(name for name in wanted.dotenv_files if name in held),
    )


def _repository_guards(spec: SandboxSpec) -> tuple[tuple[str, ...], dict[str, str]]:
    """Those of a linked worktree's repository that are on files which git replaces by rename."""
    redirects = {step.target: step.to for step in spec.steps if isinstance(step, Redirect)}
    targets = (step.target for step in spec.steps if isinstance(step, Guard))
    configs = (path for path in targets if path.endswith(("/config", "/config.worktree")))
    return (*configs, *redirects), redirects


def _exists(root: int, name: str) -> bool:
    where = tree.resolve(root, name)
    return bool(where.links or (where.path and tree.status(root, where.path)))
