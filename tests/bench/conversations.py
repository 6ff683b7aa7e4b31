"""What a conversation's stream costs. Each piece of a reply holds the time of its writing."""

import json
import multiprocessing
import selectors
import socket
import statistics
import subprocess
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice

from agentd.protocol.people import AddPerson
from agentd.protocol.projects import Role
from tests.bench.measure import Result, cpu_seconds, medians, ms, ratio
from tests.rig.scripted import Talk, add_scripted_agent, host_of

RATE = 20
SECONDS = 20
PEOPLE, EACH = 20, 10
FLOODS = {
    "short pieces of text": "for _ in range(20_000): say('word ')",
    "lines of 8 MiB": "for _ in range(5): say('word ' * (2**23 // 5))",
}


def ticking(count, start="time.time()"):
    return f"""py:
start = {start}
for n in range({count}):
    time.sleep(max(start + n / {RATE} - time.time(), 0))
    say(f"{{n}} {{time.time()}} ")"""


def delay_of(text):
    return time.time() - float(text.split()[1])


def delays(talk, count=40):
    events = talk.calls.follow(talk.send(ticking(count)))
    # The first may be written before the client listens.
    return [delay_of(event.text) for event in events if event.type == "text"][2:]


def p99(samples):
    return statistics.quantiles(samples, n=100, method="inclusive")[-1]


def with_agent(daemon):
    daemon.kill()
    add_scripted_agent(daemon).start()


@contextmanager
def direct_agent(daemon):
    """The same agent on a pipe of ours. Yields what `delays` is for a conversation."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    program, home = daemon.programs / "scripted-agent", {"HOME": str(daemon.folder())}
    with subprocess.Popen([program], env=home, **pipes) as agent:

        def call(method, **params):
            request = {"id": 1, "method": method, "params": params}
            agent.stdin.write(f"{json.dumps(request)}\n".encode())
            agent.stdin.flush()
            while "id" not in (message := json.loads(agent.stdout.readline())):
                yield delay_of(message["params"]["update"]["content"]["text"])

        list(call("session/new"))
        yield lambda: list(call("session/prompt", prompt=[{"text": ticking(40)}]))[2:]


def stream_delay(daemon, project):
    with_agent(daemon)
    talk, median = Talk(daemon, project), statistics.median
    with direct_agent(daemon) as direct:
        ours, theirs = medians(5, lambda: median(delays(talk)), lambda: median(direct()))
    work, more = "from an agent's write to the client's read", ours - theirs
    yield Result(
        work, ms(ours), f"a pipe {ms(theirs)}", f"+{ms(more)}", "at most +5 ms", more <= 0.005
    )

    for what, script in FLOODS.items():
        idle = delays(talk, 200)
        with flooding(Talk(daemon, project, "bob"), script):
            busy = delays(talk, 200)
        for name, figure in (("median", statistics.median), ("p99", p99)):
            ours, theirs = figure(busy), figure(idle)
            work = f"its {name}, while a neighbour's agent floods with {what}"
            yield Result(
                work, ms(ours), f"idle {ms(theirs)}", f"{(ours - theirs) * 1000:+.2f} ms", "", None
            )


@contextmanager
def flooding(talk, script):
    def flood():
        while True:
            turn = talk.send(f"py: {script}")
            while talk.calls.turns(talk.id)[turn.number - 1].state in ("queued", "running"):
                time.sleep(0.05)

    other = multiprocessing.get_context("fork").Process(target=flood)
    other.start()
    try:
        yield
        assert other.is_alive()
    finally:
        other.kill()
        other.join()
    assert talk.calls.turns(talk.id)[0].state == "completed"
    talk.calls.remove(talk.id)


class Reader:
    """One conversation's stream. Two hundred of the real client would take the agents' cores."""

    def __init__(self, daemon, talk, after, until):
        self.link = until.enter_context(socket.socket(socket.AF_UNIX))
        self.link.connect(str(daemon.socket))
        path = f"/v1/conversations/{talk.id}/events?after={after}"
        self.link.sendall(f"GET {path} HTTP/1.0\r\nAgentd-As: {talk.info.person}\r\n\r\n".encode())
        self.ticks, self.delays, self.has_ended = [], [], False
        self._last, self._rest = after, b""

    def read(self, turn):
        data = self.link.recv(2**20)
        assert data, "the stream was closed"
        *lines, self._rest = (self._rest + data).split(b"\n")
        for event in (json.loads(line[6:]) for line in lines if line.startswith(b"data: ")):
            assert event["number"] == self._last + 1
            self._last += 1
            if event["turn"] == turn.number and event["type"] == "text":
                self.ticks.append(int(event["text"].split()[0]))
                self.delays.append(delay_of(event["text"]))
            self.has_ended |= event["turn"] == turn.number and event["type"] == "turn_ended"


def many_streams(daemon, project):
    with_agent(daemon)
    talks, count = [], RATE * SECONDS
    for name in (f"person{number}" for number in range(PEOPLE)):
        daemon.client().people.add(AddPerson(name, login=""))
        daemon.client().projects.share(project.name, name, Role.EDITOR)
        talks += (Talk(daemon, project, name) for _ in range(EACH))
    talks[0].reply("py: for _ in range(40): say('word ' * 20_000)")  # more than a socket holds
    with ExitStack() as links, selectors.DefaultSelector() as selector:
        slow = talks[0].calls.events(talks[0].id)
        first = next(slow)  # and no more until all is over
        readers = [Reader(daemon, talk, talk.info.last_event, links) for talk in talks]
        start = time.time() + 20
        turns = [
            talk.send(ticking(count, start + number / len(talks) / RATE))
            for number, talk in enumerate(talks)
        ]
        for reader, turn in zip(readers, turns, strict=True):
            selector.register(reader.link, selectors.EVENT_READ, (reader, turn))
        time.sleep(start - time.time())
        servers = daemon.process.pid, host_of(daemon)
        before = [cpu_seconds([pid]) for pid in servers]
        while selector.get_map():
            for key, _ in selector.select():
                reader, turn = key.data
                reader.read(turn)
                if reader.has_ended:
                    selector.unregister(reader.link)
        took = time.time() - start
        shares = [(cpu_seconds([p]) - used) / took for p, used in zip(servers, before, strict=True)]
    last = talks[0].info.last_event
    is_slow_whole = [first, *islice(slow, last - 1)] == talks[0].calls.transcript(talks[0].id)
    work = f"{len(talks)} conversations at {RATE} events a second, for {SECONDS} s"
    whole = sum(reader.ticks == list(range(count)) for reader in readers) + is_slow_whole
    streams = len(readers) + 1
    yield Result(work, f"{whole} of {streams} streams whole", "", "", "none lost", whole == streams)
    every = [delay for reader in readers for delay in reader.delays]
    median = statistics.median(every)
    yield Result("their delay: median, p99", f"{ms(median)}, {ms(p99(every))}", "", "", "", None)
    beside_slow = statistics.median(readers[0].delays)
    yield ratio("the median where another reader has stalled", beside_slow, "all", median, 2)
    used = ", ".join(f"{share:.0%}" for share in shares)
    yield Result("CPU meanwhile: supervisor, host", f"{used} of a core", "", "", "", None)


def long_transcript(daemon, project):
    with_agent(daemon)
    long, short = Talk(daemon, project), Talk(daemon, project)
    for talk, count in ((long, 100_000), (short, 100)):
        talk.reply(f"py: for _ in range({count}): say('word ')")
        assert talk.info.last_event > count

    def open_end(talk):
        last = talk.info.last_event
        assert talk.calls.transcript(talk.id, last=100)[-1].number == last
        assert next(talk.calls.events(talk.id, after=last - 1)).number == last

    ours, theirs = medians(50, partial(open_end, long), partial(open_end, short))
    yield ratio("opening the last 100 of 100,000 events", ours, "of 100:", theirs, 2)


BENCHMARKS = [stream_delay, many_streams, long_transcript]
