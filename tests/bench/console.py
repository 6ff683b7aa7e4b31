"""The web console, in a real Chromium."""

from functools import partial

from tests.bench.conversations import with_agent
from tests.bench.measure import medians, ratio
from tests.rig.console import Console, Tab, chromium
from tests.rig.scripted import Talk

EVENTS = 10_000
PIECES = "for n in range({}): say('\\n\\n' if n % 20 == 19 else 'a **word** or `two` ')"
TURNS = {
    "100 turns": f"py:\nfor _ in range(3): run('true')\n{PIECES.format(84)}",
    "one reply": f"py:\n{PIECES.format(EVENTS)}",
}
USABLE = """
window.usable = new Promise((resolve) => {
  const look = () => document.querySelector(".turns[aria-busy=false]")
    ? setTimeout(() => resolve(performance.now())) : requestAnimationFrame(look);
  requestAnimationFrame(look);
});
"""
"""From the start of the navigation, until the frame with the transcript's end has been drawn."""


def long_conversation(daemon, project):
    with_agent(daemon)
    empty, long = Talk(daemon, project), {shape: Talk(daemon, project) for shape in TURNS}
    for shape, talk in long.items():
        while talk.info.last_event < EVENTS:
            talk.reply(TURNS[shape])
    with Console(daemon) as console, chromium() as browser, Tab(browser, console, "alice") as tab:
        tab.open("/chat").add_init_script(USABLE)

        def opening(talk):
            tab.page.goto(f"{console.url}/chat/{talk.id}")
            return tab.page.evaluate("window.usable") / 1000

        base, *times = medians(7, *(partial(opening, talk) for talk in (empty, *long.values())))
    for shape, time in zip(long, times, strict=True):
        work = f"opening a conversation of {EVENTS:,} events in {shape}, in the console"
        yield ratio(work, time, "an empty one", base, 2)


BENCHMARKS = (long_conversation,)
