"""Which routes a token may call, by their operation ids. Any other is refused."""

from dataclasses import replace

from agentd.errors import Forbidden
from agentd.people.callers import Caller
from agentd.protocol.tokens import TokenKind, TokenScope

_ROUTES = {
    TokenScope.READ: """
        get_status stream_events get_metrics get_load get_usage list_budgets list_audit get_disk
        list_people get_person list_groups get_group list_accounts get_account list_agents
        list_projects get_project list_project_defaults list_project_hosts list_guests
        list_sessions get_session wait_for_session get_screen get_logs get_approval
        list_conversations get_conversation list_turns get_turn get_turn_diff
        stream_conversation get_transcript stream_transcript
        list_checkpoints get_diff list_worktrees get_worktree_setup list_leases
        list_denials list_session_denials list_session_hosts list_forwards list_grants
        list_suggestions get_suggestion list_secrets list_tokens list_home_changes
    """,
    TokenScope.CHAT: """
        start_conversation send_turn cancel_turns answer_request sleep_conversation
        ask wait_for_answer add_suggestion
    """,
    TokenScope.FULL: """
        start_session run_command get_policy stop_session signal_session resume_session
        attach press_keys send_message approve deny run_in_session open_shell copy_files
        remove_conversation open_conversation_terminal undo undo_turn review_trust
        merge_worktree discard_worktree remove_worktree set_worktree_setup
        change_project change_project_roles share_project unshare_project add_guest remove_guest
        allow_session_hosts revoke_session_hosts allow_project_hosts revoke_project_hosts
        apply_suggestion dismiss_suggestion accept_home_changes revert_home_changes
        set_secret remove_secret set_budget remove_budget suspend_person
        create_token revoke_token
    """,
}
SCOPES = {route: scope for scope, routes in _ROUTES.items() for route in routes.split()}

OVERSIGHT = {
    *_ROUTES[TokenScope.READ].split(),
    *("stop_session", "cancel_turns", "suspend_person", "revoke_token"),
    *("set_budget", "remove_budget"),
}
"""Only in these is an administrator's token an administrator's."""


def for_route(caller: Caller, route: str) -> Caller:
    """The caller with the rights that their token has in this route. Raises if it has none."""
    token, person = caller.token, caller.require_person()
    assert token
    if token.kind is TokenKind.LINK:
        if route == "redeem_link":
            return caller
        raise Forbidden("token_scope", "a link's token only signs in", "open it in a browser")
    if (needed := SCOPES.get(route)) is None:
        raise Forbidden("not_by_token", "no token may do that", "use agentctl on the daemon's host")
    if not token.scope.includes(needed):
        cause = f"that needs a token with the scope {needed}, and this one has {token.scope}"
        raise Forbidden("token_scope", cause, f"use `agentctl token create --scope {needed}`")
    return replace(caller, admin=person.admin and route in OVERSIGHT)
