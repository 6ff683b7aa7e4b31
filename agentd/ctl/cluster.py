"""`agentctl cluster`: jobs on many hosts."""

import signal
import time
from importlib.util import find_spec

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.private import with_daemon
from agentd.errors import Unavailable
from agentd.protocol.cluster import HostInfo

_POLL_INTERVAL = 0.5


@click.group()
def cluster() -> None:
    """Run jobs on many hosts, through a Temporal server.

    \b
    Example:
      agentctl cluster status
    """


@cluster.command()
@output.json_option
@click.pass_obj
def key(client: Client, /, as_json: bool) -> None:
    """Print this host's entry for the other hosts' settings, with its public key.

    \b
    Example:
      sudo agentctl cluster key
    """
    found = with_daemon(client, client.cluster.key)
    if as_json:
        return output.print_json(found)
    print(f'[cluster.hosts.{found.host}]\nkey = "{found.key}"')
    print('people = []  # for whom it may submit and run jobs: "NAME", "@GROUP" or "*"')


@cluster.command()
@output.json_option
@click.pass_obj
def status(client: Client, /, as_json: bool) -> None:
    """Ask each host whether it takes jobs, and how many it has.

    \b
    Example:
      agentctl cluster status
    """
    hosts = client.cluster.hosts()
    if as_json:
        return output.print_json(hosts)
    rows = ((it.name, _state(it), it.running, it.parallel, it.version) for it in hosts)
    output.table(("host", "state", "jobs", "places", "version"), rows)
    output.tell(*dict.fromkeys(host.problem for host in hosts if host.problem))


@cluster.command()
@click.option("--wait", is_flag=True, help="Wait until its jobs have ended and been delivered.")
@output.json_option
@click.pass_obj
def drain(client: Client, /, wait: bool, as_json: bool) -> None:
    """Have this host take no new jobs, until `cluster resume`. Those that it has go on.

    \b
    Example:
      sudo agentctl cluster drain --wait && sudo reboot
    """
    host = client.cluster.set_draining(True)
    with output.progress("waiting for this host's jobs"):
        while wait and host.running:
            time.sleep(_POLL_INTERVAL)
            host = client.cluster.this_host()
    _print(host, as_json)


@cluster.command()
@output.json_option
@click.pass_obj
def resume(client: Client, /, as_json: bool) -> None:
    """Have this host take jobs again.

    \b
    Example:
      sudo agentctl cluster resume
    """
    _print(client.cluster.set_draining(False), as_json)


@cluster.command()
@click.pass_obj
def worker(client: Client, /) -> None:
    """Run this host's worker in the foreground, as agentd-worker.service does.

    \b
    Example:
      sudo agentctl cluster worker
    """
    setup = client.cluster.worker_setup()
    if not find_spec("temporalio"):
        remedy = "install agentd again with its extra, as in `pip install '.[cluster]'`"
        raise Unavailable("no_worker", "the worker's packages are not installed", remedy)
    from agentd.cluster.process import serve
    from agentd.ctl import names  # noqa: F401 (an error needs it, and a confined process can't import)

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # it has nothing to put away
    greeting = f"{setup.host} is connected to {setup.server}"
    serve(client.connection.socket_path, setup, lambda: print(greeting, flush=True))


def _state(host: HostInfo) -> str:
    if host.problem:
        return "silent"
    return ("draining" if host.running else "drained") if host.draining else "ready"


def _print(host: HostInfo, as_json: bool) -> None:
    if as_json:
        return output.print_json(host)
    print(f"{host.name} is {_state(host)}; jobs on it: {host.running}")
