"""A real Temporal server, and daemons with their workers. `make cluster` runs this file."""

import asyncio
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from temporalio.api.workflowservice.v1 import DescribeActivityExecutionRequest
from temporalio.client import Client

from agentd.features.cluster.keys import PrivateKey
from agentd.protocol.projects import AddProject, Role
from tests.rig import clis, network
from tests.rig.daemon import TIMEOUT, Daemon, Project, eventually, unique
from tests.rig.scratch import scratch_as_root
from tests.rig.scripted import add_scripted_agent

DYNAMIC_CONFIG = (
    "matching.enableFairness=true",
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
)


class Temporal:
    """It keeps all in memory, so a restart loses the queue."""

    def __init__(self, base):
        self.base = base
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port = spare.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"

    def start(self):
        argv = [clis.from_conda("temporalio-cli"), "server", "start-dev", "--headless"]
        argv += ["--ip=127.0.0.1", f"--port={self.port}", "--log-level=error"]
        argv += [f"--dynamic-config-value={value}" for value in DYNAMIC_CONFIG]
        with (self.base / "temporal.log").open("a") as log:
            self.process = subprocess.Popen(
                argv, env={"HOME": str(self.base)}, stdout=subprocess.PIPE, stderr=log, text=True
            )
        assert any(f":{self.port}" in line for line in self.process.stdout), "it did not start"
        return self

    def kill(self):
        self.process.kill()
        self.process.communicate(timeout=TIMEOUT)

    def payloads(self):
        """The input and the result of every activity that it has had."""

        async def read(client):
            found = []
            async for listed in client.list_activities(""):
                request = DescribeActivityExecutionRequest(
                    namespace="default",
                    activity_id=listed.activity_id,
                    include_input=True,
                    include_outcome=True,
                )
                it = await client.workflow_service.describe_activity_execution(request)
                found += [each.data for each in (*it.input.payloads, *it.outcome.result.payloads)]
            return found

        return self._with_client(read)

    def queue(self, queue, ticket):
        """As anybody could who can reach the server. Returns the activity's id."""
        options = {"id": unique("copy"), "schedule_to_close_timeout": timedelta(seconds=TIMEOUT)}
        return self._with_client(
            lambda client: client.start_activity("agentd.run", ticket, task_queue=queue, **options)
        ).id

    def wait(self, activity):
        self._with_client(lambda client: client.get_activity_handle(activity).result())

    def _with_client(self, use):
        async def run():
            return await use(await Client.connect(self.address))

        return asyncio.run(run())


class Host(Daemon):
    worker = None

    def __init__(self, base, name, **options):
        super().__init__(base / name, **options)
        self.name = name
        self.worker_log = self.base / "worker.log"
        self.state.mkdir(0o700)
        self.key = PrivateKey.of_host(self.state)

    def entry(self, people='["*"]'):
        return f'[cluster.hosts.{self.name}]\nkey = "{self.key.public.text}"\npeople = {people}\n'

    def start_worker(self):
        with self.worker_log.open("a") as log:
            self.worker = subprocess.Popen(
                self.command("cluster", "worker"),
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def kill_worker(self):
        if self.worker:
            self.worker.kill()
            self.worker.wait(TIMEOUT)
        self.worker = None

    def await_cluster(self):
        """Until every host that it lists has answered."""

        def problems():
            assert self.worker.poll() is None, self.worker_log.read_text()
            return [host.problem for host in self.client().cluster.hosts() if host.problem]

        eventually(lambda: not problems())

    @contextmanager
    def with_settings(self, old, new):
        """The settings are reloaded with that text replaced."""
        before = self.config.read_text()
        assert old in before
        try:
            self.config.write_text(before.replace(old, new))
            self.ctl("reload")
            yield
        finally:
            self.config.write_text(before)
            self.ctl("reload")

    def adopt(self, project, *, editors=(), path=None):
        """A project of the same name, in a folder of its own unless one is given."""
        project = Project(project.name, path or self.folder())
        self.client().projects.add(AddProject(project.name, str(project.path), "alice"))
        for person in editors:
            self.client().projects.share(project.name, person, Role.EDITOR)
        return project

    def leave(self):
        self.kill_worker()
        self.close()
        log = self.worker_log.read_text() if self.worker_log.exists() else ""
        assert "Traceback" not in log, log[-6000:]


@contextmanager
def cluster(*names, settings="", timeout=30):
    """Yields the server and the hosts, which all list each other for everybody."""
    with scratch_as_root() as base, ExitStack() as cleanup:
        temporal = Temporal(base).start()
        cleanup.callback(temporal.kill)
        hosts = [Host(base, name) for name in names]
        for number, host in enumerate(hosts):
            first = 71000 + 1000 * number  # on one machine, each needs uids of its own
            slots = f"gateway_uid = {first}\nfirst_uid = {first + 1}\nlast_uid = {first + 999}"
            own = f'server = "{temporal.address}"\nhost = "{host.name}"\ntimeout = {timeout}'
            listed = "".join(other.entry() for other in hosts)
            host.config.write_text(f"{settings}\n[slots]\n{slots}\n[cluster]\n{own}\n{listed}")
            cleanup.callback(host.leave)
            add_scripted_agent(host).start().add_people().start_worker()
        for host in hosts:
            host.await_cluster()
        yield temporal, *hosts


def main():
    network.leave_the_host()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with cluster("north", "south", settings="[jobs]\nparallel = 2") as (_, north, south):
        demo = Project("demo", Path())
        north.adopt(demo), south.adopt(demo)
        agentctl = f"sudo {north.bin / 'agentctl'} --socket {north.socket} --as alice"
        print(f"The hosts north and south are up, in {north.base.parent}. In another terminal:\n")
        print(f"  alias north='{agentctl}'")
        print("  north job submit -p demo -p demo -p demo -p demo -- sleep 20")
        print("  north job list\n  north cluster status")
        print(f"  sudo kill {south.worker.pid}  # south's worker: its jobs move to north")
        print("\nCtrl-C ends it all.", flush=True)
        with suppress(KeyboardInterrupt):
            signal.pause()
        for host in (north, south):  # Ctrl-C has reached them too, and they may be half gone
            host.kill(signal.SIGTERM)


if __name__ == "__main__":
    main()
