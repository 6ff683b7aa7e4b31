"""Subscription logins and shared accounts."""

from typing import Annotated

from fastapi import APIRouter

from agentd.agents.credentials import login_of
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
async def get_login(caller: TheCaller, logins: TheLogins, agent: str) -> LoginInfo:
    """The caller's own. No route returns a credential."""
    return logins.own(caller, agent)


@router.get("/logins/{agent}/files")
async def get_login_files(caller: TheCaller, logins: TheLogins, agent: str) -> LoginFiles:
    return logins.files(agent)


@router.put("/logins/{agent}")
async def import_login(
    caller: TheCaller, logins: TheLogins, agent: str, request: ImportLogin
) -> LoginInfo:
    """Replaces the login. Settings that the home already has are left as they are."""
    return logins.bring_in(caller, agent, request)


@router.post("/logins/{agent}/begin")
async def begin_sign_in(
    caller: TheCaller, peer: ThePeer, logins: TheLogins, agent: str, request: SignIn
) -> SigningIn:
    """Start the CLI's own sign-in, in place of any that the caller has left open.

    Unless it has already ended, the master of a pty that shows it comes with the answer.
    """
    master = await logins.begin(caller, agent, request)
    peer.enclose([] if master is None else [master])
    return SigningIn(login_of(logins.shared.catalog.get(agent)).callback_port)


@router.post("/logins/{agent}/finish")
async def finish_sign_in(caller: TheCaller, logins: TheLogins, agent: str) -> LoginInfo:
    """End the CLI if it still runs. Refused if it has saved no new login."""
    return await logins.finish(caller, agent)


@router.get("/accounts")
async def list_accounts(caller: TheCaller, shared: TheAccounts) -> list[AccountInfo]:
    return [shared.describe(caller, account) for account in shared.visible_to(caller)]


@router.post("/accounts", status_code=201)
async def add_account(caller: TheCaller, shared: TheAccounts, request: AddAccount) -> AccountInfo:
    return shared.add(caller, request)


@router.get("/accounts/{account}")
async def get_account(caller: TheCaller, shared: TheAccounts, account: str) -> AccountInfo:
    return shared.describe(caller, shared.find(caller, account))


@router.patch("/accounts/{account}")
async def change_account(
    caller: TheCaller, shared: TheAccounts, account: str, request: ChangeAccount
) -> AccountInfo:
    """Ends the sessions of those who may no longer use it."""
    return await shared.change(caller, account, request)


@router.delete("/accounts/{account}")
async def remove_account(caller: TheCaller, shared: TheAccounts, account: str) -> AccountInfo:
    """Forgets its login and its keys, and ends the sessions that use it."""
    return await shared.remove(caller, account)


@router.get("/accounts/{account}/usage")
async def get_account_usage(caller: TheCaller, views: TheViews, account: str) -> AccountUsage:
    """What its CLI shows of its usage, at most a minute old."""
    return await views.collect(views.shared.find(caller, account))


@router.post("/accounts/{account}/terminal")
async def open_usage_terminal(
    caller: TheCaller, peer: ThePeer, views: TheViews, account: str, request: OpenUsage
) -> UsageTerminal:
    """For managers. The answer comes with a descriptor (SCM_RIGHTS): the master of a pty."""
    found = views.shared.to_manage(caller, account)
    peer.enclose([await views.open_terminal(found, request)])
    return UsageTerminal(views.commands(found))
