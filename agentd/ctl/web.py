"""`agentctl web`: serve the console."""

import os
from dataclasses import replace
from typing import Any

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.private import with_daemon
from agentd.errors import Unavailable
from agentd.kernel import systemd
from agentd.protocol.console import ConsoleOptions, ConsoleSetup, parse_listen, parse_origin
from agentd.protocol.locations import TOKEN_SOCKET


@click.command()
@click.option("--listen", metavar="ADDRESS:PORT", help="By default, loopback and a free port.")
@click.option("--url", metavar="URL", help="Where browsers reach it, if not at that address.")
@click.option("--tls-cert", metavar="FILE", help="Serve HTTPS with this certificate chain.")
@click.option("--tls-key", metavar="FILE", help="The certificate's key.")
@click.option("--behind-proxy", is_flag=True, help="A reverse proxy provides TLS, at --url.")
@click.option("--team", is_flag=True, help="Serve as the daemon's settings say, with no link.")
@click.option("--link", is_flag=True, help="Only print a link to the team's console.")
@click.pass_obj
def web(client: Client, /, team: bool, link: bool, **given: Any) -> None:
    """Serve the web console, and print a link that signs you in.

    The link works once, within ten minutes.

    \b
    Examples:
      agentctl web
      agentctl web --link
    """
    if not link:
        _require_extra()
    setup = with_daemon(client, client.daemon.console)
    options = setup.team if team or link else ConsoleOptions("127.0.0.1:0")
    options = replace(options, **{name: value for name, value in given.items() if value})
    options.check()
    if link:
        print(_link(client, _url(options, parse_listen(options.listen)[1])))
    else:
        _serve(client, setup, options, with_link=not team)


def _serve(client: Client, setup: ConsoleSetup, options: ConsoleOptions, with_link: bool) -> None:
    from agentd.console import server
    from agentd.console.app import create_app
    from agentd.console.listener import listen
    from agentd.console.site import Site

    tls = server.load_tls(options.tls_cert, options.tls_key) if options.tls_cert else None
    address, port = parse_listen(options.listen)
    listener = listen(address, (port,) if port else setup.ports, behind_proxy=options.behind_proxy)
    port = listener.getsockname()[1]
    client.daemon.keep_console_port(port)
    url = _url(options, port)
    # By way of a descriptor, since the console's own uid may be unable to walk there.
    folder, name = os.path.split(os.path.join(client.daemon.status().runtime_dir, TOKEN_SOCKET))
    sockets = os.open(folder, os.O_PATH)
    site = Site(url, f"/proc/self/fd/{sockets}/{name}", options.behind_proxy)
    app = create_app(site, browser_libraries())
    greeting = _link(client, url) if with_link else url
    systemd.notify("READY=1")
    server.serve(
        app,
        listener,
        tls,
        uid=setup.uid,
        socket_folder=sockets,
        ready=lambda: print(greeting, flush=True),
    )


def browser_libraries() -> dict[str, bytes]:
    """Only the terminal needs them, so the console serves its other pages without."""
    from agentd.console import libraries

    try:
        return libraries.load()
    except Unavailable as error:
        output.tell(f"the console will have no terminal: {error.cause}", error.remedy)
        return {}


def has_extra() -> bool:
    from importlib.util import find_spec

    return all(map(find_spec, ("authlib", "jinja2", "markdown_it", "nh3", "uvicorn")))


def _require_extra() -> None:
    if not has_extra():
        remedy = "install agentd again with its extra, as in `pip install '.[console]'`"
        raise Unavailable("no_console", "the console's packages are not installed", remedy)


def _url(options: ConsoleOptions, port: int) -> str:
    address, _ = parse_listen(options.listen)
    host = f"[{address}]" if address.version == 6 else address
    return parse_origin(options.url or f"{'https' if options.tls_cert else 'http'}://{host}:{port}")


def _link(client: Client, url: str) -> str:
    return f"{url}/#link={client.tokens.create_link().token}"
