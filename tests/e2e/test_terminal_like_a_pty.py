"""What a program can do on a plain pty, it can do through `attach`: on an old tmux and a new."""

import base64
import itertools
import os
import re
import signal
import time
from contextlib import ExitStack, contextmanager

import pytest

from tests.rig import clis
from tests.rig.agents import new_bench
from tests.rig.daemon import Daemon, eventually
from tests.rig.emulator import Emulator
from tests.rig.provider import say
from tests.rig.scratch import scratch_as_root

# Writes to its terminal whatever comes through the FIFO, and records whatever it is sent.
PROGRAM = """
import os, select, tty
tty.setraw(0)
say, got = os.open("say", os.O_RDWR), open("got", "ab", 0)
while True:
    for source in select.select([0, say], [], [])[0]:
        data = os.read(source, 65536)
        got.write(data) if source == 0 else open(1, "wb", closefd=False).write(data)
"""
ARGV = ("python3", "-c", PROGRAM)
KEYS = ("a", "enter", "shift+enter", "ctrl+enter", "ctrl+c", "alt+b", "ctrl+i", "up", "shift+up")
WHEEL_UP = "\x1b[<64;10;10M"
ST = "\x1b\\"


class Program:
    def __init__(self, folder):
        self.folder, self.terminal = folder, None
        os.mkfifo(folder / "say")
        (folder / "say").chmod(0o666)
        self._marks, self._seen = itertools.count(), 0

    def write(self, text):
        with open(self.folder / "say", "wb") as fifo:
            fifo.write(text.encode())

    def say(self, text=""):
        """Returns once the terminal has got all of it."""
        mark = f"<mark{next(self._marks)}>"
        self.write(f"{text}\r\n{mark}\r\n")
        self.terminal.expect(mark)

    def got(self, end=None):
        """All that it has been sent since the last time, up to a match or a key of our own."""
        if end is None:
            self.terminal.type(end := "§")
        found = eventually(lambda: re.search(end, self._unseen()))
        self._seen += found.end()
        return found.string[: found.end()].removesuffix("§")

    def _unseen(self):
        got = self.folder / "got"
        return got.read_bytes().decode(errors="replace")[self._seen :] if got.exists() else ""


@pytest.fixture(
    scope="module",
    params=["Debian's tmux", pytest.param("the newest tmux", marks=pytest.mark.variant)],
)
def tmux(request):
    return "/usr/bin/tmux" if "Debian" in request.param else clis.from_conda("tmux")


@pytest.fixture(scope="module")
def daemon(tmux):
    with scratch_as_root() as path:
        daemon = Daemon(path, f'[terminal]\ntmux = "{tmux}"').start().add_people()
        yield daemon
        daemon.close()


def attach(daemon, session, *flags, **options):
    command = daemon.command("attach", *flags, session, person="alice")
    return Emulator(command, daemon.env, **options)


@contextmanager
def detached(daemon):
    project = daemon.add_project()
    program = Program(project.path)
    program.session = daemon.run("alice", project, *ARGV)
    try:
        yield program
    finally:
        daemon.client().sessions.stop(program.session, grace=0)


@contextmanager
def attached(daemon, **options):
    with detached(daemon) as program, attach(daemon, program.session, **options) as terminal:
        program.terminal = terminal
        program.say()
        yield program


@pytest.fixture
def program(daemon):
    with attached(daemon) as made:
        yield made


@pytest.fixture
def compare(daemon, scratch):
    """Runs a scenario on a plain pty and through `attach`, and returns what both gave."""

    def both(scenario, **options):
        plain = Program(scratch)
        with Emulator(ARGV, daemon.env, cwd=scratch, **options) as plain.terminal:
            plain.say()
            expected = list(scenario(plain))
        with attached(daemon, **options) as inside:
            assert list(scenario(inside)) == expected
        return expected

    return both


def copy(text):
    return f"\x1b]52;c;{base64.b64encode(text.encode()).decode()}\x07"


def select(terminal, text):
    """Drag the mouse over text at the top left."""
    end = len(text) + 1
    terminal.type(f"\x1b[<0;1;1M\x1b[<32;2;1M\x1b[<32;{end};1M")
    terminal.expect("[0/")
    terminal.type(f"\x1b[<0;{end};1m")
    eventually(lambda: terminal.clipboard == text, 10)


@pytest.mark.representative
def test_keys_arrive_in_the_encoding_that_the_program_has_asked_for(compare):
    requests = (
        *("", "\x1b[?1h\x1b=", "\x1b[?1l\x1b>\x1b[>4;2m", "\x1b[>4m\x1b[>1u", "\x1b[>15u"),
        *("\x1b[?1049h", "\x1b[=3u", "\x1b[?1049l", "\x1b[<u", "\x1b[<u"),
    )

    def scenario(program):
        for request in requests:
            program.say(request)
            program.terminal.press(*KEYS, "escape")
            yield program.got(), program.terminal.keypad

    got = [keys for keys, _ in compare(scenario, num_lock=True)]
    assert "\x1bOA" in got[1]
    assert "\x1b[27;2;13~" in got[2]
    assert "\x1b[13;130u" in got[3]
    assert "\x1b[97;129:3u" in got[4]
    assert got[0] == got[5] == got[-1]


@pytest.mark.representative
def test_pastes_focus_and_the_mouse_arrive_as_they_were_sent(compare):
    awkward = "one\rtwo\x1d\x1b[5~\x1b[?1u漢字\x1b]" + "x" * 100_000

    def scenario(program):
        program.terminal.paste("no\rbrackets")
        yield program.got()
        program.say("\x1b[?2004;1004h\x1b[?1002h\x1b[?1006h\x1b[?2031h\x1b[?1049h")
        yield program.terminal.modes[0]
        program.terminal.paste(awkward)
        program.terminal.type(f"\x1b[O\x1b[I\x1b[<0;3;4Mk\x1b[<0;3;4m{WHEEL_UP}\x1b[5~\x1b[?997;2n")
        yield program.got()

    assert f"\x1b[200~{awkward}\x1b[201~\x1b[O" in compare(scenario)[2]


def test_a_program_gets_only_the_mouse_events_that_it_asked_for(program):
    press, drag, release = "\x1b[<0;1;1M", "\x1b[<32;2;1M", "\x1b[<0;2;1m"
    for mode, expected in ((1000, press + release), (1002, press + drag + release)):
        program.say(f"\x1b[?{mode};1006h")
        program.terminal.type(press + drag + release)
        assert program.got() == expected


def test_the_wheel_presses_arrows_in_a_full_screen_program(program):
    for request, up in (("\x1b[?1049h", "\x1b[A"), ("\x1b[?1h", "\x1bOA"), ("\x1b[?1007l", "")):
        program.say(request)
        program.terminal.type(WHEEL_UP)
        assert program.got() == up * 3


def test_a_script_can_press_shift_enter_whichever_protocol_the_program_uses(daemon, program):
    for request in ("\x1b[>1u", "\x1b[>4;1m\x1b[>4m", "\x1b[<u\x1b[>4;1m"):
        program.say(request)
        daemon.ctl("keys", program.session, "S-Enter", "Enter")
        assert program.got("\r") == "\x1b[13;2u\r"


@pytest.mark.parametrize("kitty", [True, False])
@pytest.mark.representative
def test_queries_get_the_terminals_answers_in_the_order_asked(compare, kitty):
    questions = (
        "\x1b[?u\x1b[c",
        f"\x1b[H\x1b[6n\x1b]10;?{ST}\x1b]11;?\x07\x1b[>5u\x1b[?u\x1b[6n\x1b[5n\x1b[c",
        "\x1b]4;1;?\x07\x1b[14t\x1b[16t\x1b[?996n\x1b[?2004h\x1b[?2004$p\x1b[?2026$p\x1b[c",
        "\x1b[18t\x1b]10;?;?\x07\x1b[?1000h\x1b[?1000$p\x1b[?1006$p\x1b[?1049$p\x1b[c",
    )

    def scenario(program):
        for question in questions:
            program.say(question)
            # The device attributes describe what draws the screen, and that is tmux.
            yield re.sub(r"\x1b\[\?[\d;]+c", "<attributes>", program.got(r"\x1b\[\?[\d;]+c"))

    answers = compare(scenario, kitty=kitty)
    assert answers[0] == "\x1b[?0u" * kitty + "<attributes>"
    assert "\x1b]11;rgb:1212/3434/5656\x07" in answers[1]
    assert answers[3].startswith("\x1b[8;24;80t\x1b]10;rgb:")


@pytest.mark.representative
def test_links_the_title_notifications_and_the_clipboard_reach_the_terminal(compare):
    notifications = ["9;done ✓", "9;4;1;50", "777;notify;Claude;needs you", "99;i=1;built"]

    def scenario(program):
        terminal = program.terminal
        program.say(
            f"\x1b]8;;https://example.org/a?b=1;2{ST}one\x1b[1mbold\x1b[0mplain\x1b]8;;{ST}not"
            f"\x1b]8;id=x;file:///b\x07two\x1b]8;;\x07not\x1b]0;a #{{title}} ✓\x07\x07"
            + "".join(f"\x1b]{text}\x07" for text in notifications)
            + copy("漢字\n" * 1000)
            + f"\x1b_Gi=31,a=q;AAAA{ST}"
        )
        eventually(lambda: "title" in (terminal.title or "") and "\x07" in terminal.text)
        # tmux may draw a line more than once.
        yield {link: re.match(r"(.+?)\1*$", text)[1] for link, text in terminal.linked.items()}
        yield from (terminal.title, terminal.notifications, terminal.clipboard)

    assert compare(scenario) == [
        {"https://example.org/a?b=1;2": "oneboldplain", "file:///b": "two"},
        "a #{title} ✓",
        notifications,
        "漢字\n" * 1000,
    ]


def test_nothing_that_is_typed_or_pasted_in_the_scrollback_is_lost(program):
    terminal = program.terminal
    program.say("\x1b[?2004h" + "line\r\n" * 100)
    for scroll, typed in itertools.product(
        (WHEEL_UP * 2, "\x1b[5~"), ("q", "\x1b[200~rm\rls\x1b[201~", "\x1b[A")
    ):
        terminal.text = ""
        terminal.type(scroll)
        eventually(lambda: re.search(r"\[[1-9]\d*/\d+\]", terminal.text))
        terminal.type(typed)
        assert program.got() == typed
        program.say()  # which is shown only once the scrollback has been left


@pytest.mark.representative
def test_a_later_viewer_gets_the_modes_and_links_and_leaves_with_none(daemon):
    with detached(daemon) as program:
        link = f"\x1b]8;;https://example.org{ST}docs\x1b]8;;{ST}"
        program.write(f"\x1b[?1;2004h\x1b[>7u\x1b[>4;2m{link}\x1b[?u\x1b[c")
        assert program.got("c").startswith("\x1b[?7u\x1b[?")
        for kitty in (True, False):
            with attach(daemon, program.session, kitty=kitty, num_lock=True) as program.terminal:
                program.say()
                assert program.terminal.linked["https://example.org"].startswith("docs")
                assert program.terminal.modes == ({1, 2004}, False, 2, [0, 7 * kitty])
                program.terminal.press("ctrl+]")
                assert program.terminal.finish() == 0
                assert program.terminal.modes == (set(), False, 0, [0, 0])


def test_a_terminal_of_any_kind_gets_its_title_back(daemon):
    with detached(daemon) as program:
        program.write("\x1b]2;the program's\x07")
        command = daemon.command("attach", program.session, person="alice")
        with Emulator(["env", "TERM=screen", *command], daemon.env) as terminal:
            eventually(lambda: terminal.title == "the program's")
            terminal.press("ctrl+]")
            assert (terminal.finish(), terminal.title) == (0, None)


def test_what_a_program_writes_as_it_ends_arrives(daemon):
    script = f"echo up; read go; printf '{copy('last')}\x1b]9;done\x07'"
    session = daemon.run("alice", daemon.add_project(), "sh", "-c", script)
    with attach(daemon, session) as terminal:
        terminal.expect("up")
        terminal.press("enter")
        assert terminal.finish() == 0
    assert (terminal.clipboard, terminal.notifications) == ("last", ["9;done"])


def test_a_viewer_that_is_terminated_restores_the_terminal(program):
    program.say("\x1b[?1;1004;2004h\x1b=\x1b[>7u\x1b[>4;2m")
    program.terminal.process.terminate()
    program.terminal.finish()
    assert program.terminal.modes == (set(), False, 0, [0, 0])


def test_a_program_that_asks_at_once_is_answered_by_the_terminal_that_runs_it(daemon):
    script = r"stty raw -echo; printf '\033]11;?\007'; head -c 23 | tail -c 18; sleep 60"
    project = daemon.add_project()
    command = daemon.command("run", "-p", project.name, "--", "sh", "-c", script, person="alice")
    with Emulator(command, daemon.env) as terminal:
        terminal.expect("rgb:1212/3434/5656")


def test_a_terminal_that_never_answers_holds_up_no_other_answer(program):
    os.kill(program.terminal.process.pid, signal.SIGSTOP)
    program.write("\x1b]11;?\x07\x1b[H\x1b[6n")
    assert program.got("R") == "\x1b[1;1R"
    os.kill(program.terminal.process.pid, signal.SIGCONT)
    program.say()
    assert program.got() == ""


@pytest.mark.representative
def test_a_program_can_read_neither_the_clipboard_nor_tmuxs_buffers(program):
    terminal = program.terminal
    program.say("\x1b[2J\x1b[Hselected words")
    select(terminal, "selected")
    asks = ("\x1b]52;c;?\x07", f"\x1b]52;;?{ST}", "\x1b]052;c;?\x07")
    program.say("".join(asks) + f"\x1bPtmux;\x1b\x1b]52;c;?\x07{ST}\x1b[5n")
    terminal.type("\x1b]52;c;dW5hc2tlZA==\x07")
    assert program.got() == "\x1b[0n"
    assert not [string for string in terminal.strings if string.endswith("?")]


@pytest.mark.representative
def test_only_known_sequences_get_past_tmux(program):
    unknown = ("1337;SetUserVar=a=Yg==", "9;7;calc.exe", "50;font", "9;C1 \x9c", "5522;type=read")
    wrapped = ("\x1b]9;wrapped\x07", copy("wrapped"), "\x1b]2;wrapped\x07")
    program.say(
        "".join(f"\x1b]{text}\x07" for text in (*unknown, "9;known"))
        + "".join(f"\x1bPtmux;\x1b{sequence}{ST}" for sequence in wrapped)
    )
    others = [text for text in program.terminal.strings if not text.startswith(("0;", "112"))]
    assert others == ["9;known"]


@pytest.mark.representative
def test_no_c1_control_reaches_the_terminal(program):
    program.say("\x1b]2;title\x9c\x9d52;c;bmV3\x9c\x07a\x9db\x9bc")
    program.say("\x1b]2;next\x07")
    eventually(lambda: program.terminal.title == "next")
    text = program.terminal.text.encode("latin-1").decode()
    assert not re.search("[\x80-\x9f]", text + "".join(program.terminal.strings))


def test_a_write_to_the_clipboard_is_bounded(program):
    program.say(copy("x" * 2**20))
    assert program.terminal.clipboard == "x" * 2**20
    for size in (2**20 + 1, 2**22):
        program.terminal.text = ""
        program.say(copy("y" * size))
        assert program.terminal.clipboard == "x" * 2**20
        assert "\x07" in program.terminal.text
        assert "eXl5" not in program.terminal.text


def test_the_clipboard_can_be_turned_off(make_daemon, tmux):
    daemon = make_daemon(f'[terminal]\ntmux = "{tmux}"\nclipboard = false').start().add_people()
    with attached(daemon) as program:
        program.say(copy("new") + "\x1b]9;after\x07")
        assert program.terminal.notifications == ["9;after"]
        assert program.terminal.clipboard == "the person's password"


def test_the_clipboard_is_the_last_typists_and_a_watcher_gets_only_the_screen(daemon, program):
    with ExitStack() as stack:
        typist = program.terminal
        other, watcher = (
            stack.enter_context(attach(daemon, program.session, *flags))
            for flags in ((), ("--watch",))
        )
        for terminal in (other, watcher):
            terminal.expect("mark0")
        watcher.type("w\x1b[13;2u\x1b[I\x1b[200~pasted\x1b[201~\x1b[?997;1n\x1b[?1;2c")
        assert program.got() == ""
        program.say(f"\x1b[2J\x1b[Hwords\x1b[>1u{copy('new')}\x1b]9;done\x07\x1b]11;?\x07")
        assert typist.clipboard == "new"
        select(typist, "word")
        program.say("the end")
        for terminal in (other, watcher):
            terminal.expect("the end")
            assert terminal.clipboard == "the person's password"
            assert "11;?" not in terminal.strings
        assert (other.notifications, other.kitty) == (["9;done"], 1)
        assert (watcher.notifications, watcher.kitty) == ([], 0)


def test_a_viewer_stays_attached_while_the_daemon_restarts(daemon, program):
    program.say("\x1b[>1u")
    daemon.kill()
    program.terminal.press("shift+enter")
    assert program.got() == "\x1b[13;2u"
    daemon.start()
    with attach(daemon, program.session) as program.terminal:
        program.say()
        program.terminal.press("shift+enter")
        assert program.got() == "\x1b[13;2u"


@pytest.fixture(scope="module")
def bench(tmux):
    with new_bench(f'[terminal]\ntmux = "{tmux}"') as made:
        yield made


@pytest.mark.timeout(600)
@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_shift_enter_makes_a_new_line_in_a_real_agent_and_copy_works(bench, agent):
    daemon = bench.daemon
    session = bench.run(agent, daemon.add_project())
    with attach(daemon, session) as terminal:
        eventually(lambda: terminal.kitty and terminal.text)

        def enter(text, key):
            terminal.type(text)
            daemon.screen_with(session, text)
            time.sleep(0.5)  # or it takes the key for part of a paste
            terminal.press(key)

        enter(f"first-{agent}", "shift+enter")
        enter(say("second"), "enter")
        bench.provider.wait_for(f"first-{agent}\\n{say('second')}")
        daemon.screen_with(session, "second")
        bench.wait(session, "idle")
        enter("/copy", "enter")
        if agent == "codex":
            daemon.screen_with(session, "Copy whole response")
            terminal.press("enter")
        eventually(lambda: terminal.clipboard == "second")
        terminal.press("ctrl+]")
        assert terminal.finish() == 0
    bench.stop(session)
