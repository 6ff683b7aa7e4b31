"""The worker's process: it reads its credentials, gives up its privileges, and then connects."""

import asyncio
import importlib
import logging
import os
import pkgutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from temporalio.client import Client, TLSConfig
from temporalio.runtime import Runtime, TelemetryConfig

from agentd.client.cluster import ClusterCalls
from agentd.client.connection import Connection
from agentd.cluster.worker import Carrier
from agentd.errors import Invalid, Unavailable
from agentd.kernel.confinement import drop_privileges
from agentd.protocol.cluster import WorkerSetup

_MAX_THREADS = 11_000
"""One for each call to the daemon that is waiting. They are made as they are needed."""
# A confined process can import nothing, and these are imported only at their first use.
_LATE_PACKAGES = ("temporalio.bridge", "temporalio.client", "temporalio.worker")
_LATE_IMPORTS = ("encodings.idna", "encodings.latin_1")


def serve(socket_path: str, setup: WorkerSetup, ready: Callable[[], None]) -> None:
    """Root becomes `setup.uid`. It ends only by a signal or an error: the daemon has all state."""
    tls = _tls(setup)
    api_key = _api_key(setup.api_key_file) if setup.api_key_file else None
    # By way of a descriptor, since the worker's own uid may be unable to walk there.
    folder, name = os.path.split(os.path.realpath(socket_path))
    sockets = os.open(folder, os.O_PATH)
    daemon = ClusterCalls(Connection(f"/proc/self/fd/{sockets}/{name}"))
    logging.basicConfig(format="%(message)s")
    _import_the_rest()

    async def confined() -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_MAX_THREADS))
        uid = setup.uid if os.geteuid() == 0 else None
        drop_privileges(uid, network=True, socket_folder=sockets)
        try:
            temporal = await Client.connect(
                setup.server,
                namespace=setup.namespace,
                tls=tls,
                api_key=api_key,
                identity=f"agentd@{setup.host}",
                # Its own reports on the worker's load would need /proc.
                runtime=Runtime(telemetry=TelemetryConfig(), worker_heartbeat_interval=None),
            )
            ready()
            await Carrier(daemon, temporal, setup).run()
        except* RuntimeError as errors:
            cause = f"cannot work with Temporal at {setup.server}: {errors.exceptions[0]}"
            remedy = "check that it runs, and the settings under [cluster]"
            raise Unavailable("no_temporal", cause, remedy) from None

    asyncio.run(confined())


def _tls(setup: WorkerSetup) -> TLSConfig | bool:
    paths = setup.tls_ca, setup.tls_cert, setup.tls_key
    authority, certificate, key = (_read(path) if path else None for path in paths)
    return setup.tls and TLSConfig(
        server_root_ca_cert=authority, client_cert=certificate, client_private_key=key
    )


def _api_key(path: str) -> str:
    key = _read(path).decode(errors="replace").strip()
    if not (key and key.isascii() and key.isprintable()):
        cause = f"{path} does not hold an API key"
        raise Invalid("bad_api_key", cause, "put the key in it, on one line, and save it as UTF-8")
    return key


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        cause = f"cannot read {path}: {error.strerror}"
        raise Invalid("bad_settings", cause, "correct its path under [cluster]") from None


def _import_the_rest() -> None:
    for module in _LATE_IMPORTS:
        importlib.import_module(module)
    for package in _LATE_PACKAGES:
        for found in pkgutil.iter_modules(importlib.import_module(package).__path__):
            importlib.import_module(f"{package}.{found.name}")
