"""What a request by token may be: its route, by operation id, and its fields.

Which projects and whose work it then finds is for the services to say, by `Caller.reaches`.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any, get_args, get_type_hints

from agentd.errors import Forbidden
from agentd.people.callers import Caller, not_by_token
from agentd.people.tokens import Token
from agentd.protocol.messages import Resume
from agentd.protocol.policy import AskPolicy
from agentd.protocol.projects import ChangeProject
from agentd.protocol.sessions import StartSession
from agentd.protocol.terminal import Attach
from agentd.protocol.tokens import TokenKind, TokenScope
from agentd.sessions.host_access import HOST_OPTIONS


def _set(names: str) -> frozenset[str]:
    return frozenset(names.split())


ROUTES = {
    TokenScope.READ: _set("""
        get_status stream_events get_metrics get_load get_usage list_budgets list_audit verify_audit
        list_people get_person list_groups get_group list_accounts get_account list_agents
        list_projects get_project list_project_defaults list_project_hosts list_guests
        list_sessions get_session wait_for_session get_screen get_logs get_approval
        get_session_policy
        list_conversations get_conversation list_turns get_turn get_turn_diff
        stream_conversation get_transcript stream_transcript
        list_checkpoints get_diff list_worktrees get_worktree_setup list_leases list_held
        list_denials list_session_denials list_session_hosts list_forwards list_grants
        list_suggestions get_suggestion list_secrets list_providers list_tokens list_home_changes
        get_disk get_webhook list_cluster_hosts get_cluster_host
        list_jobs count_jobs find_jobs wait_for_jobs get_job get_job_artifact
        list_schedules get_schedule
    """),
    TokenScope.CHAT: _set("""
        start_conversation send_turn cancel_turns answer_request sleep_conversation
        ask wait_for_answer add_suggestion
    """),
    TokenScope.FULL: _set("""
        start_session run_command get_policy stop_session signal_session resume_session
        attach press_keys send_message approve deny run_in_session open_shell copy_files
        remove_conversation open_conversation_terminal undo undo_turn review_trust
        list_held_changes
        merge_worktree discard_worktree remove_worktree set_worktree_setup
        change_project change_project_roles share_project unshare_project add_guest remove_guest
        allow_session_hosts revoke_session_hosts allow_project_hosts revoke_project_hosts
        dismiss_denials apply_suggestion dismiss_suggestion accept_home_changes revert_home_changes
        set_secret remove_secret set_budget remove_budget suspend_person
        create_token revoke_token set_webhook remove_webhook test_webhook
        submit_jobs cancel_jobs retry_jobs remove_jobs apply_job
        add_schedule pause_schedule resume_schedule accept_schedule run_schedule remove_schedule
        add_trigger remove_trigger
    """),
}
"""By the least scope that may call them. A route that is in none is refused."""

LINK_ROUTES = _set("redeem_link")

HOST_ROUTES = _set("""
    add_project remove_project set_project_defaults adopt_conversation
    add_grant revoke_grant add_forward remove_forward
    get_import_rules begin_home_import finish_home_import
    get_login get_login_files import_login begin_sign_in finish_sign_in
    add_account change_account remove_account get_account_usage open_usage_terminal
    add_person change_person remove_person unsuspend_person add_group change_group remove_group
    check_agent install_agent remove_agent export_team apply_team dry_run_team
    run_doctor reload_settings make_backup restore_backup shut_down create_link get_console
    get_cluster_key set_draining get_worker_setup
    keep_console_port
""")
"""Refused on purpose. They are listed so that a test finds a route that nobody has thought of."""

OVERSIGHT = ROUTES[TokenScope.READ] | _set(
    "stop_session cancel_turns cancel_jobs pause_schedule suspend_person set_budget remove_budget"
)
"""Only in these is an administrator's token an administrator's."""

BEYOND_PROJECTS = _set("""
    get_metrics get_disk list_audit verify_audit suspend_person
    list_home_changes accept_home_changes revert_home_changes
    get_webhook set_webhook remove_webhook test_webhook
""")
"""They concern every project, and so are closed to a token that is limited to some."""

STEERING = _set("""
    attach press_keys send_message approve run_in_session open_shell copy_files resume_session
    send_turn answer_request open_conversation_terminal allow_session_hosts
""")
"""They put a session to work, and so would lend the token whatever that has of the host."""

BOT_ROUTES = _set("""
    get_status list_projects ask wait_for_answer
    start_conversation list_conversations get_conversation sleep_conversation
    send_turn list_turns get_turn cancel_turns answer_request
    stream_conversation get_transcript stream_transcript
""")
BOT_OPTIONS = _set("project agent name")
"""Any other would let a bot choose among a person's secrets, accounts and rights."""

HOST_FIELDS: Mapping[type, frozenset[str]] = {
    StartSession: frozenset((*HOST_OPTIONS, "search_path")),
    Resume: _set("search_path ssh_agent"),
    Attach: _set("ssh_agent"),
    AskPolicy: _set("path"),
    ChangeProject: _set("path skills unprotect"),
}
"""They name a path, a port or an ssh-agent of the host, or lift a guard that protects the host."""
HOST_PARAMETERS = _set("search_path")


def in_route(caller: Caller, route: str) -> Caller:
    """The caller with the rights that their token has in this route."""
    oversees = route in OVERSIGHT and not caller.is_bot
    return replace(caller, admin=oversees and caller.require_person().admin)


def require_route(token: Token, route: str) -> None:
    if token.kind is TokenKind.LINK:
        if route not in LINK_ROUTES:
            raise Forbidden("token_scope", "a link's token only signs in", "open it in a browser")
        return
    needed = next((scope for scope, routes in ROUTES.items() if route in routes), None)
    if needed is None:
        raise not_by_token("do that")
    if token.kind is TokenKind.BOT and route not in BOT_ROUTES:
        raise Forbidden("channel_only", "a bot's token is for channel turns", "use a person's own")
    if not token.scope.includes(needed):
        cause = f"that needs a token with the scope {needed}, and this one has {token.scope}"
        raise Forbidden("token_scope", cause, f"use `agentctl token create --scope {needed}`")
    if route in BEYOND_PROJECTS:
        token.require_all_projects("do that")


def require_fields(token: Token, hint: Any, body: object) -> None:
    """`body` is JSON that has yet to be validated as `hint`."""
    for kind, name in _given(hint, body):
        if name in HOST_FIELDS.get(kind, ()):
            raise _of_the_host(name)
        if token.kind is TokenKind.BOT and kind is StartSession and name not in BOT_OPTIONS:
            remedy = "leave it out; the project's defaults apply"
            raise Forbidden("channel_only", f"a bot's token may not give `{name}`", remedy)


def require_parameters(names: Iterable[str]) -> None:
    if named := HOST_PARAMETERS.intersection(names):
        raise _of_the_host(min(named))


def _of_the_host(name: str) -> Forbidden:
    return not_by_token(f"give `{name}`, which reaches into the daemon's host")


def _given(hint: Any, body: object) -> Iterator[tuple[type, str]]:
    """The fields that are neither empty nor at their defaults, at any depth."""
    kinds = (each for each in (hint, *get_args(hint)) if is_dataclass(each))
    if isinstance(body, dict) and isinstance(kind := next(kinds, None), type):
        for field in fields(kind):
            if body.get(field.name) not in (None, [], {}, field.default):
                yield kind, field.name
                yield from _given(hints_of(kind)[field.name], body[field.name])


@cache
def hints_of(annotated: Any) -> dict[str, Any]:
    return get_type_hints(annotated)
