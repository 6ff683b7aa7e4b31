"""The checks on every connection that a session makes, through the proxy or not."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from agentd.errors import Forbidden, TooMany
from agentd.gateway import rules
from agentd.gateway.interfaces import own_addresses
from agentd.gateway.messages import Configure, Decision
from agentd.gateway.process.dialer import Dialer, Route
from agentd.gateway.process.session import MAX_REACHED, GatewaySession
from agentd.gateway.rules import Zone
from agentd.protocol.hosts import Address, Destination


@asynccontextmanager
async def permitted(
    session: GatewaySession, dialer: Dialer, destination: Destination
) -> AsyncIterator[Route]:
    """The way to a destination, for as long as the session may go there."""
    if not isinstance(destination.host, str) and (name := session.names.name_at(destination.host)):
        destination = Destination(name, destination.port)
    if not rules.lists(session.rules, destination):
        session.note(destination, Decision.UNLISTED, destination)
        cause = f"{destination} is not on this session's allowlist"
        raise Forbidden("host_not_allowed", cause, _how_to_ask(session, destination))
    if isinstance(destination.host, str) and not session.may_look_up(destination.host):
        raise _too_many_hosts()
    found = await dialer.find(destination, session.lookups)
    own = own_addresses()

    if _is_console(dialer.settings, found, own):
        cause = f"{destination} is agentd's web console, which no session may reach"
        raise Forbidden("console_port", cause, "ask the user to do that there")

    def may_reach(address: Address) -> bool:
        zone = rules.zone_of(address, own)
        if rules.lists(session.mirrors, destination) and zone not in (
            Zone.LINK_LOCAL,
            Zone.UNUSABLE,
        ):
            return True
        return rules.reaches(session.rules, address, destination.port, zone)

    route, refused = found.limited_to(may_reach)
    if refused:
        wanted = Destination(refused, destination.port)
        session.note(destination, Decision.NOT_PUBLIC, wanted)
        cause = f"{destination} is at {refused} ({rules.zone_of(refused, own)} address)"
        raise Forbidden("address_not_allowed", cause, _how_to_ask(session, wanted))
    if session.policy.public and not session.note(destination, Decision.REACHED, destination):
        raise _too_many_hosts()
    session.touch()
    with session.cancel_unless(
        lambda: rules.lists(session.rules, destination) and all(map(may_reach, route.addresses))
    ):
        yield route


def _is_console(settings: Configure, route: Route, own: Collection[Address]) -> bool:
    zones = {rules.zone_of(address, own) for address in route.addresses}
    is_here = not zones.isdisjoint((Zone.LOOPBACK, Zone.THIS_HOST))
    by_port = is_here and route.destination.port in settings.console_ports
    return by_port or str(route.destination) == settings.console


def _too_many_hosts() -> TooMany:
    cause = f"this session has tried {MAX_REACHED} hosts, and no more can be logged"
    return TooMany("too_many_hosts", cause, "start a new session")


def _how_to_ask(session: GatewaySession, wanted: Destination) -> str:
    return f"ask the user to run, outside the session: agentctl allow {session.id} {wanted}"
