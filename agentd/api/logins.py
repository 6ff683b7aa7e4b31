"""Subscription logins and shared accounts."""

from typing import Annotated

from fastapi import APIRouter

from agentd.agents.credentials import login_of
from agentd.api import audit
from agentd.api.peers import TheCaller, ThePeer, provided
from agentd.features.logins.account_usage import UsageViews
from agentd.features.logins.accounts import SharedAccounts
from agentd.features.logins.sign_in import Logins
from agentd.protocol.logins import (
    AccountInfo,
    AccountUsage,
    AddAccount,
    ChangeAccount,
    ImportLogin,
    LoginFiles,
    LoginInfo,
    OpenUsage,
    SignIn,
    SigningIn,
    UsageTerminal,
)

router = APIRouter(tags=["logins"])

TheLogins = Annotated[Logins, provided(Logins)]
TheAccounts = Annotated[SharedAccounts, provided(SharedAccounts)]
TheViews = Annotated[UsageViews, provided(UsageViews)]


@router.get("/logins/{agent}")
@audit.read
async def get_login(caller: TheCaller, logins: TheLogins, agent: str) -> LoginInfo:
    """Show whether the caller is signed in to this agent. No route returns a credential."""
    return logins.own(caller, agent)


@router.get("/logins/{agent}/files")
@audit.read
async def get_login_files(caller: TheCaller, logins: TheLogins, agent: str) -> LoginFiles:
    """Show where this agent's CLI keeps its credential and settings, relative to a home."""
    return logins.files(agent)


@router.put("/logins/{agent}")
@audit.change
async def import_login(
    caller: TheCaller, logins: TheLogins, agent: str, request: ImportLogin
) -> LoginInfo:
    """Replace the login with a credential from elsewhere. Existing settings files are kept."""
    return logins.import_login(caller, agent, request)


@router.post("/logins/{agent}/begin")
@audit.change
async def begin_sign_in(
    caller: TheCaller, peer: ThePeer, logins: TheLogins, agent: str, request: SignIn
) -> SigningIn:
    """Start the CLI's own sign-in, ending any that the caller left open.

    While the CLI runs, the answer carries the master of a pty that shows it (SCM_RIGHTS).
    """
    master = await logins.begin(caller, agent, request)
    peer.enclose([] if master is None else [master])
    return SigningIn(login_of(logins.shared.catalog.get(agent)).callback_port)


@router.post("/logins/{agent}/finish")
@audit.change
async def finish_sign_in(caller: TheCaller, logins: TheLogins, agent: str) -> LoginInfo:
    """End the sign-in and keep its login. Refused if the CLI saved no new login."""
    return await logins.finish(caller, agent)


@router.get("/accounts")
@audit.read
async def list_accounts(caller: TheCaller, shared: TheAccounts) -> list[AccountInfo]:
    """List the shared accounts that the caller may use, or all for an administrator."""
    return [shared.describe(caller, account) for account in shared.visible_to(caller)]


@router.post("/accounts", status_code=201)
@audit.change
async def add_account(caller: TheCaller, shared: TheAccounts, request: AddAccount) -> AccountInfo:
    """Create a shared account for a subscription or for providers' keys. For administrators."""
    return shared.add(caller, request)


@router.get("/accounts/{account}")
@audit.read
async def get_account(caller: TheCaller, shared: TheAccounts, account: str) -> AccountInfo:
    """Show who manages and uses a shared account, and whether it is signed in."""
    return shared.describe(caller, shared.find(caller, account))


@router.patch("/accounts/{account}")
@audit.change
async def change_account(
    caller: TheCaller, shared: TheAccounts, account: str, request: ChangeAccount
) -> AccountInfo:
    """Change who manages or uses the account, and stop the sessions of those who lose access."""
    return await shared.change(caller, account, request)


@router.delete("/accounts/{account}")
@audit.revocation
async def remove_account(caller: TheCaller, shared: TheAccounts, account: str) -> AccountInfo:
    """Delete the account with its login and keys, and stop the sessions that use it."""
    return await shared.remove(caller, account)


@router.get("/accounts/{account}/usage")
@audit.read
async def get_account_usage(caller: TheCaller, views: TheViews, account: str) -> AccountUsage:
    """Show the subscription's usage as its CLI reports it, at most a minute old."""
    return await views.collect(views.shared.find(caller, account))


@router.post("/accounts/{account}/terminal")
@audit.change
async def open_usage_terminal(
    caller: TheCaller, peer: ThePeer, views: TheViews, account: str, request: OpenUsage
) -> UsageTerminal:
    """Open the CLI in a terminal that accepts only its usage commands. For managers.

    The answer carries the master of a pty (SCM_RIGHTS).
    """
    found = views.shared.to_manage(caller, account)
    peer.enclose([await views.open_terminal(found, request, caller.actor)])
    return UsageTerminal(views.commands(found))
