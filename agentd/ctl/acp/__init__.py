"""`agentctl acp`. Its parts are imported when it runs, so that help and completion stay quick."""

import os
from typing import Any

import click

from agentd.client import Client
from agentd.ctl import output
from agentd.ctl.options import conversation_options


@click.command()
@conversation_options
@click.pass_obj
def acp(client: Client, /, **options: Any) -> None:
    """Be an agent for an editor, over the Agent Client Protocol on stdin and stdout.

    Each of the editor's threads is a conversation, with these options. Without -p, its project is
    the one that holds the editor's folder.

    \b
    Examples:
      agentctl acp -a claude
      agentctl --host ssh://build acp -p shop
    """
    from agentd.ctl.acp.agent import Agent
    from agentd.ctl.acp.rpc import Peer
    from agentd.ctl.chat import opening

    if os.isatty(0):
        output.tell("this waits for an editor's messages; to type your own, use `agentctl chat`")
    # Whatever else is printed, as by an install, must stay out of the protocol's stream.
    peer = Peer(os.dup(1))
    os.dup2(2, 1)
    with open(0, "rb", closefd=False) as lines:
        peer.serve(lines, Agent(client, peer, opening.request_from(client, options)).handle)
