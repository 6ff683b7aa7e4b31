"""Calling as a person does. Root acting as one would pay for an audit record on every call."""

import os

from agentd.client import Client
from agentd.client.connection import Connection
from tests.rig.daemon import LOGINS


class _FromLogin(Connection):
    def _connect(self):
        os.seteuid(LOGINS["alice"])
        try:
            return super()._connect()
        finally:
            os.seteuid(0)


def alice(daemon):
    client = Client(str(daemon.socket))
    client.connection = _FromLogin(str(daemon.socket))
    return client
