"""Suggestions: who may make, see and decide them, and carrying one out."""

import os
from dataclasses import dataclass, field, replace
from importlib import resources
from typing import Any

from agentd.errors import Conflict, Forbidden, Invalid, NotFound, TooLarge
from agentd.features.admin.projects import ProjectService
from agentd.features.network.egress import Egress
from agentd.features.start import Pipeline
from agentd.features.workspace import crews
from agentd.features.workspace.live_grants import LiveGrants
from agentd.people.callers import Caller
from agentd.projects.registry import Project
from agentd.projects.settings import checked_prompt
from agentd.projects.suggestions import Proposal, Suggestion, SuggestionBox
from agentd.protocol.grants import AddGrant
from agentd.protocol.hosts import Rule
from agentd.protocol.projects import Kind
from agentd.protocol.sessions import StartSession
from agentd.protocol.sharing import Mode
from agentd.protocol.suggestions import MAX_PATCH, MAX_TEXT, Standing, Suggest, SuggestionInfo, Wish
from agentd.sessions.capture import capture

_APPLY = resources.files(__package__).joinpath("apply.bash").read_text()


def prompt_subject(mode: Mode | None) -> str:
    """The subject of a change whose text is a new prompt."""
    return f"{mode} prompt" if mode else "prompt"


_PROMPTS = {prompt_subject(mode): mode for mode in (None, *Mode)}


@dataclass(frozen=True)
class Suggestions:
    box: SuggestionBox
    project_service: ProjectService
    pipeline: Pipeline
    network: Egress
    grants: LiveGrants
    _applying: set[int] = field(default_factory=set)

    def listed(
        self, caller: Caller, project_name: str | None, *, decided_too: bool
    ) -> list[SuggestionInfo]:
        project_service = self.project_service
        named = project_name and [project_service.find(caller, project_name)]
        found = [
            _describe(project, suggestion, with_patch=False)
            for project in named or project_service.projects.all()
            for suggestion in self.box.of(project.id, decided_too=decided_too)
            if _may_see(caller, project, suggestion)
        ]
        return sorted(found, key=lambda info: info.id)

    def get(self, caller: Caller, number: int) -> SuggestionInfo:
        return _describe(*self._find(caller, number))

    def suggest(self, caller: Caller, request: Suggest) -> SuggestionInfo:
        person, project = (
            caller.require_person(),
            self.project_service.find(caller, request.project),
        )
        about = project.id, person.uid, person.name, None
        return self.submit(Proposal(*about, Wish.CHANGE, request.text, patch=request.patch))

    def submit(self, proposal: Proposal) -> SuggestionInfo:
        """Store a proposal. Check first that its author is a member or a guest of the project."""
        project = self.project_service.projects.by_id(proposal.project)
        assert project
        if proposal.kind is Wish.CHANGE and proposal.subject:
            _check_prompt(project, proposal)
        else:
            _check(proposal)
        suggestion, is_new = self.box.add(proposal)
        if is_new:
            self._announce("suggestion.added", project, suggestion)
        return _describe(project, suggestion)

    async def apply(self, caller: Caller, number: int) -> SuggestionInfo:
        project, suggestion = self._find_open(caller, number)
        proposal = suggestion.proposal
        self._applying.add(number)
        try:
            if proposal.kind is not Wish.CHANGE:
                await self._allow_or_grant(caller, project, proposal)
            else:
                self.project_service.owned(caller, project.name)
                if proposal.subject:
                    mode = _PROMPTS[proposal.subject]
                    self.project_service.set_prompt(project, proposal.text, mode)
                elif proposal.patch:
                    await self._patch(caller, project, number, proposal.patch)
        finally:
            self._applying.remove(number)
        return self._decide(caller, project, suggestion, Standing.APPLIED)

    def dismiss(self, caller: Caller, number: int) -> SuggestionInfo:
        return self._decide(caller, *self._find_open(caller, number), Standing.DISMISSED)

    async def _allow_or_grant(self, caller: Caller, project: Project, proposal: Proposal) -> None:
        assert proposal.subject
        session = self.project_service.sessions.live.get(proposal.session or "")
        if session is None:
            remedy = f"dismiss it, and start the next with --{proposal.kind} PATH"
            if proposal.kind is Wish.HOST:
                remedy = f"dismiss it, or use `agentctl allow -p {project.name} {proposal.subject}`"
            raise Conflict("session_ended", "the session that asked has ended", remedy)
        if proposal.kind is Wish.HOST:
            await self.network.allow(caller, session, [proposal.subject])
        else:
            grant = AddGrant(proposal.subject, write=proposal.kind is Wish.WRITE)
            await self.grants.add(caller, session, grant)

    async def _patch(self, caller: Caller, project: Project, number: int, patch: str) -> None:
        """Apply it in an ordinary session of the caller's, so that guards hold and `undo` works."""
        if project.role_of(caller.uid) is None:
            cause = f"a patch is applied by a session, and you have no role in {project.name}"
            raise Forbidden("no_role", cause, "act as its owner, with `agentctl --as PERSON`")
        request = StartSession(
            project=project.name,
            name=f"suggestion-{number}",
            argv=(
                "/bin/bash",
                "-c",
                _APPLY,
                "apply",
                crews.PROJECT if project.kind is Kind.CREW else ".",
            ),
            terminal=False,
            checkpoint=self.project_service.config.settings.checkpoints.enabled,
        )
        started = await self.pipeline.start(caller, request)
        result = await capture(started, _as_git_wrote_it(patch).encode(), most=1000)
        if result.exit_code != 0:
            words = "; ".join(result.stderr.decode(errors="replace").strip().splitlines())
            remedy = f"merge it by hand, from `agentctl suggestions show {number} --patch`"
            raise Conflict("patch_failed", f"the patch does not apply: {words}", remedy)

    def _decide(
        self, caller: Caller, project: Project, suggestion: Suggestion, state: Standing
    ) -> SuggestionInfo:
        self.box.decide(suggestion, state, caller.actor)
        self._announce(f"suggestion.{state}", project, suggestion)
        return _describe(project, replace(suggestion, state=state, decided_by=caller.actor))

    def _announce(self, type: str, project: Project, suggestion: Suggestion) -> None:
        owner, proposal = self.project_service.people.by_uid(project.owner), suggestion.proposal
        facts: dict[str, Any] = {
            "suggestion": suggestion.id,
            "kind": proposal.kind.value,
            "by": proposal.person,
        }
        self.project_service.events.publish(
            type, person=owner.name if owner else None, project=project.name, **facts
        )

    def _find(self, caller: Caller, number: int) -> tuple[Project, Suggestion]:
        suggestion = self.box.get(number)
        project = suggestion and self.project_service.projects.by_id(suggestion.proposal.project)
        if suggestion and project and _may_see(caller, project, suggestion):
            return project, suggestion
        cause = f"there is no suggestion {number} of yours, or for you"
        raise NotFound("no_such_suggestion", cause, "see `agentctl suggestions --all`")

    def _find_open(self, caller: Caller, number: int) -> tuple[Project, Suggestion]:
        project, suggestion = self._find(caller, number)
        if suggestion.state is not Standing.OPEN or number in self._applying:
            state = "being applied" if number in self._applying else suggestion.state
            cause = f"suggestion {number} is already {state}"
            raise Conflict("suggestion_decided", cause, "see `agentctl suggestions --all`")
        return project, suggestion


def _may_see(caller: Caller, project: Project, suggestion: Suggestion) -> bool:
    if not caller.reaches(project.id):
        return False
    if caller.admin or caller.uid == project.owner:
        return True
    return caller.uid == suggestion.proposal.author and project.role_of(caller.uid) is not None


def _as_git_wrote_it(patch: str) -> str:
    """Undo an editor's CRLFs. git never ends a header with CRLF, even for a CRLF file."""
    if patch.partition("\n")[0].endswith("\r"):
        patch = patch.replace("\r\n", "\n")
    return patch.removeprefix("\ufeff").removesuffix("\n") + "\n"


def _check_prompt(project: Project, proposal: Proposal) -> None:
    checked_prompt(proposal.text)
    if proposal.subject != prompt_subject(None) and project.kind is not Kind.CREW:
        raise Invalid("bad_mode", "only a Crew has a prompt for each mode", "leave the mode out")


def _check(proposal: Proposal) -> None:
    if not proposal.text.strip():
        raise Invalid("empty_suggestion", "the suggestion has no text", "say what and why")
    for name, text, most in (
        ("text", proposal.text, MAX_TEXT),
        ("patch", proposal.patch, MAX_PATCH),
    ):
        if len(text or "") > most:
            raise TooLarge("too_large", f"the {name} is over {most} characters", "split it")
    subject = proposal.subject or ""
    if proposal.kind is Wish.HOST:
        Rule.parse(subject)
    elif proposal.kind is not Wish.CHANGE and not (
        os.path.isabs(subject) and subject.isprintable()
    ):
        raise Invalid("bad_path", f"{subject[:200]!r} is not an absolute path", "start it with /")


def _describe(
    project: Project, suggestion: Suggestion, *, with_patch: bool = True
) -> SuggestionInfo:
    proposal = suggestion.proposal
    return SuggestionInfo(
        id=suggestion.id,
        project=project.name,
        person=proposal.person,
        session=proposal.session,
        kind=proposal.kind,
        text=proposal.text,
        subject=proposal.subject,
        has_patch=bool(proposal.patch),
        patch=proposal.patch if with_patch else None,
        state=suggestion.state,
        created_at=suggestion.created_at,
        decided_by=suggestion.decided_by,
    )
