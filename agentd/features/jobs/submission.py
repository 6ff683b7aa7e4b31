"""Whether a batch makes sense, and may be submitted. All of it is checked again at each start."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os.path import isabs, normpath

from agentd.agents import escape
from agentd.errors import Invalid, NotFound, TooLarge, TooMany
from agentd.features.conversations.ask import AskService
from agentd.features.jobs.orders import require_disk_room
from agentd.features.jobs.progress import Engine
from agentd.features.jobs.remotes import MAX_BRANCH, Remote
from agentd.features.jobs.store import JobStore, Selection, Target
from agentd.gateway.git_scope import is_branch
from agentd.people.callers import Caller
from agentd.projects.registry import Project
from agentd.protocol.jobs import MAX_JOBS, MAX_RETRIES, JobSpec, JobState, SubmitJobs
from agentd.protocol.sessions import StartSession
from agentd.protocol.text import one_line
from agentd.sessions import admission
from agentd.sessions.host_access import HOST_OPTIONS
from agentd.settings import Config

MAX_WAITING = 5000
"""For each person. One job's end looks at all that waits for it, and may fail it, in one step."""

_MAX_KEY = 200
_MAX_SUMMARY = 200


@dataclass(frozen=True)
class Submissions:
    config: Config
    store: JobStore
    asks: AskService
    engine: Engine

    async def check(self, caller: Caller, request: SubmitJobs) -> list[Target]:
        """Returns where each job is to work."""
        check_form(request)
        spec, pipeline = request.job, self.asks.pipeline
        names = request.projects or (() if request.repos else (spec.session.project,))
        self.require_room(caller.require_person().uid, len(names) + len(request.repos))
        projects = await self._find(caller, names, spec.session)
        here = [target for target in projects.values() if target.project_id]
        for first in here[:1]:  # a wrong option is wrong for all
            options = replace(spec.session, project=first.project, name=None, terminal=False)
            if spec.text is not None:
                options = pipeline.defaults.with_agent(caller, options)
                self.asks.require_agent(options.agent)
            await pipeline.policy(caller, options, None)
        if request.repos:
            self._check_clones(caller, request)
        return [projects[name] for name in names] + [Target(repo=url) for url in request.repos]

    async def _find(
        self, caller: Caller, names: Sequence[str | None], options: StartSession
    ) -> dict[str | None, Target]:
        """A project that only other hosts have has no id."""
        found, missing = {}, {}
        for name in dict.fromkeys(names):
            try:
                project = self._project(caller, name, options.cwd)
                found[name] = Target(project.id, project.name)
            except NotFound as error:
                if not name or isabs(name) or needs_this_host(options) or not caller.reaches(None):
                    raise
                if self.asks.pipeline.worktrees.projects.named(name):  # it takes a role here too
                    raise
                missing[name] = error
        for name in await self.engine.find_elsewhere(caller, missing) if missing else ():
            found[name] = Target(project=name)
            del missing[name]
        for refusal in missing.values():
            raise refusal
        return found

    def _project(self, caller: Caller, name: str | None, cwd: str | None) -> Project:
        """A folder is found as a working directory is, so a private daemon registers it."""
        find = self.asks.pipeline.starter.admission.project
        if not name or not isabs(name):
            return find(caller, name, cwd)
        project = find(caller, None, name)
        if project.path != normpath(name):
            cause = f"{name} is only a part of the project {project.name}, at {project.path}"
            remedy = f"name {project.name}, or register the part with `agentctl project add`"
            raise Invalid("not_a_project", cause, remedy)
        return project

    def _check_clones(self, caller: Caller, request: SubmitJobs) -> None:
        caller.require_all_projects("run a job in a clone")
        for url in request.repos:
            Remote.parse(url)
        if request.job.text is not None:
            options = replace(request.job.session, defaults=False)
            self.asks.require_agent(self.asks.pipeline.defaults.with_agent(caller, options).agent)

    def require_room(self, uid: int, more: int) -> None:
        settings, totals = self.config.settings.jobs, self.store.totals(Selection(uid))
        if totals[JobState.QUEUED].jobs + more > settings.max_queued:
            cause = f"a person may have {settings.max_queued} jobs queued (jobs.max_queued)"
            raise TooMany("too_many_jobs", cause, "wait for some, or use `agentctl job cancel`")
        require_disk_room(totals, settings.max_size)

    def require_room_to_wait(self, uid: int, more: float) -> None:
        if round(self.store.waiting(uid) + more) > MAX_WAITING:
            cause = f"a person may have {MAX_WAITING} jobs that wait for others or are waited for"
            raise TooMany("too_many_jobs", cause, "wait for some, or use `agentctl job cancel`")

    def summary(self, caller: Caller, spec: JobSpec) -> str:
        words = spec.command if spec.text is None else spec.text
        [redacted] = self.asks.pipeline.secrets.redacted(caller, None, [words])
        return one_line(redacted[:_MAX_SUMMARY])


def needs_this_host(options: StartSession) -> bool:
    return any(getattr(options, name) for name in HOST_OPTIONS)


def check_form(request: SubmitJobs) -> None:
    spec, options = request.job, request.job.session
    if len(request.projects) + len(request.repos) > MAX_JOBS:
        cause = f"one request may submit {MAX_JOBS} jobs"
        raise TooLarge("too_many_jobs", cause, "submit them in several")
    admission.check_request(options)
    admission.check_command(("sh", spec.check or ""), {})
    is_command = spec.text is None
    if spec.text is not None:
        escape.cleaned(spec.text)
    for is_wrong, cause, remedy in (
        (
            is_command and (not options.argv or options.agent != StartSession.agent),
            "a job needs a prompt or a command",
            "give `-a AGENT TEXT`, or `-- ARGV`",
        ),
        (
            is_command and spec.input is not None and request.after,
            "a command that waits for jobs gets their replies on stdin",
            "give it its other input in a file or a variable",
        ),
        (
            request.after_any and not request.after,
            "--after-any needs jobs to wait for",
            "name them with --after",
        ),
        (
            options.ssh_agent,
            "a job outlives its caller, and so cannot borrow an ssh-agent",
            "give git a token with `agentctl secret set NAME --repo URL`",
        ),
        (
            request.repos and options.worktree is not None,
            "a clone is removed after its job, and a worktree in it would be too",
            "leave out --worktree; `URL#BRANCH` starts from a branch, and --push keeps the work",
        ),
        (
            spec.push is not None and (len(spec.push) > MAX_BRANCH or not is_branch(spec.push)),
            f"{(spec.push or '')[:80]!r} cannot be the name of a branch",
            "choose one like agent/fix, without refs/",
        ),
        (
            spec.push and (options.plan or spec.channel or options.worktree is not None),
            "only a job that writes in a worktree or clone of its own has work to push",
            "leave out --push, or else --plan, --channel and --worktree",
        ),
        (
            not 0 <= spec.retries <= MAX_RETRIES,
            f"a job cannot be retried {spec.retries} times",
            f"choose a number from 0 to {MAX_RETRIES}",
        ),
        (
            request.parallel is not None and not 1 <= request.parallel <= MAX_JOBS,
            f"parallel cannot be {request.parallel}",
            f"choose a number from 1 to {MAX_JOBS}",
        ),
        (
            len(request.key or "") > _MAX_KEY,
            "the key is too long",
            f"use at most {_MAX_KEY} characters",
        ),
    ):
        if is_wrong:
            raise Invalid("bad_job", cause, remedy)
