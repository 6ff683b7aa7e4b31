"""The relay's parts, on streams that are cut anywhere and hold anything."""

import errno
import fcntl
import os
import socket
import time
import tty
from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentd.kernel import privileges, seccomp
from agentd.kernel.seccomp_rules import for_helper
from agentd.kernel.syscall import prctl
from agentd.terminal.relay import keys, links
from agentd.terminal.relay.ends import End
from agentd.terminal.relay.sequences import CSI, OSC, Splitter
from agentd.terminal.relay.terminal import Terminal
from agentd.terminal.relay.viewer import Options

WHOLE = [b"text", "漢🙂".encode(), b"\x1b[>1u", b"\x1b]9;hi\x07", b"\x1b]8;;a\x1b\\", b"\x1b(B"]
FRAGMENTS = [
    *b"\x1b \x1b[ \x1b] \x1b_ \x1bP \x1b\\ \x07 ; : ? > < = 0 4 5 8 9 52 200 1049".split(b" "),
    *b"u m n h l t ~ $p c M \xff \xc2 \x1b]52;c; \x1b]8;; \x1b[58:2:: \x1b[27; \x1b[5n".split(b" "),
    b"9" * 60,
]
streams = st.lists(st.sampled_from(FRAGMENTS + WHOLE), max_size=40).map(b"".join)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(WHOLE), max_size=12), st.integers(1, 9))
def test_sequences_and_characters_stay_whole_wherever_the_stream_is_cut(parts, size):
    splitter, stream = Splitter(rb"\x1b(?:%b|%b)" % (CSI, OSC)), b"".join(parts)
    cuts = (stream[start : start + size] for start in range(0, len(stream), size))
    pieces = [piece for cut in cuts for piece in splitter.feed(cut)]
    assert "".join(piece.decode() for piece, _ in pieces).encode() == stream
    assert [piece for piece, wanted in pieces if wanted] == [p for p in parts if p in WHOLE[2:5]]


def test_a_string_that_never_ends_takes_bounded_memory():
    splitter = Splitter(rb"\x1b" + OSC, limit=10_000)
    splitter.feed(b"\x1b]52;c;")
    for _ in range(1000):
        assert splitter.feed(b"A" * 4096) == []
    assert len(splitter.unfinished) < 15_000


@pytest.mark.parametrize(
    ("name", "encodings"),
    [
        ("C-]", b"\x1d \x1b[93;5u \x1b[93;133:1u \x1b[1098::93;5u \x1b[27;5;93~"),
        ("C-A", b"\x01 \x1b[97;5u"),
        ("M-d", b"\x1bd \x1b[100;3u \x1b[27;3;100~"),
        ("M-D", b"\x1bD \x1b[100:68;4u \x1b[27;4;68~"),
        ("F1", b"\x1bOP \x1b[P \x1b[1;129P \x1b[11~"),
        ("F3", b"\x1bOR \x1b[13~"),
        ("F12", b"\x1b[24~ \x1b[24;129~"),
    ],
)
def test_the_detach_key_is_known_in_every_encoding(name, encodings):
    assert {keys.plain(encoding) for encoding in encodings.split(b" ")} == {keys.named(name)}
    for other in (b"\x1b[93;5:3u", b"\x1b[93;7u", b"\x1b[93u", b"\x1b[24;2~", b"\x1b[1;2P"):
        assert keys.plain(other) != keys.named(name)


def test_only_the_latest_links_are_kept_and_an_old_one_leads_nowhere_else():
    table = links.Links()

    def colour_of(number):
        return table.to_colour(b"\x1b]8;;https://example.org/%d\x07" % number).replace(b";", b":")

    first, *_, last = map(colour_of, range(links.MAX_LINKS + 1))
    assert table.from_colour(first) == links.END
    assert table.from_colour(last).endswith(b"/%d\x1b\\" % links.MAX_LINKS)
    assert table.from_colour(b"\x1b[58:2::255:0:0m") is None


@settings(derandomize=True, deadline=None, max_examples=300)
@given(streams, streams, streams)
def test_no_bytes_crash_the_relay_or_let_a_watcher_type(written, drawn, typed):
    with ExitStack() as opened:

        def pty():
            ours, theirs = os.openpty()
            tty.setraw(theirs)
            for descriptor in (ours, theirs):
                opened.callback(os.close, descriptor)
            return End(ours), End(theirs)

        (program, slave), (pane, _) = pty(), pty()
        terminal = Terminal(program, pane, slave, viewer_expected=False)

        def attach_and_feed(*, watch):
            (viewer, person), (client, tmux) = pty(), pty()
            terminal.attach(viewer, client, Options(watch, True, "C-]"), 0)
            for end, data in ((person, typed), (tmux, drawn), (slave, b"" if watch else written)):
                os.write(end.descriptor, data)
            for end, read, _ in list(terminal.ends()):
                if end is not slave:
                    read(time.monotonic())
            terminal.advance(time.monotonic() + 60)

        attach_and_feed(watch=True)
        assert slave.read() == b""
        attach_and_feed(watch=False)


def test_the_relays_filter_lets_it_make_no_socket_and_start_no_program():
    attempts = (socket.socket, os.fork, lambda: os.kill(0, 0), lambda: os.execl("/bin/true", "t"))
    attempts += (lambda: fcntl.fcntl(writer, fcntl.F_SETOWN, os.getpid()),)
    program, (reader, writer) = for_helper(), os.pipe()
    if (child := os.fork()) == 0:
        try:
            prctl(privileges.PR_SET_NO_NEW_PRIVS, 1)
            seccomp.load(program)
            for attempt in attempts:
                try:
                    attempt()
                except OSError as error:
                    os.write(writer, bytes([error.errno]))
        finally:
            os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    with open(reader, "rb") as errors:
        assert list(errors.read()) == [errno.ENOSYS] * len(attempts)
