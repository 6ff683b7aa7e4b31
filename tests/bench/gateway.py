"""What the gateway's death costs a running session."""

from agentd.client.network import NetworkCalls
from tests.bench.measure import Result, medians, ms
from tests.rig import gated, web

ROUNDS = 7
# A gateway that has only just started is not restarted at once.
REST = 1.0
MOST = 2.0


def gateway_restart(daemon, project):
    with web.Server(web.mirror) as server, gated.Shell(daemon, "alice", project) as shell:
        place = f"127.0.0.1:{server.port}"
        NetworkCalls(daemon.client().connection).allow(shell.id, [place])

        def outage():
            gated.kill_gateway(daemon)
            assert "GET /" in shell.run(f"{gated.CURL} http://{place}/")

        [taken] = medians(ROUNDS, outage, pause=REST)
    work = "from SIGKILL of the gateway to a session's next reply"
    yield Result(work, ms(taken), "", "", f"under {MOST:g} s", taken < MOST)


BENCHMARKS = [gateway_restart]
