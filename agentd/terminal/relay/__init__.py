"""The relay: a process for each person that carries what tmux would drop.

tmux draws a program's screen well, but it swallows much else that a terminal understands, and it
rewrites keys. So the relay stands on both sides of it:

    program ── pty ── relay ── pane ── tmux ── client's pty ── relay ── pty ── viewer
                        └──── keys, input modes, queries, clipboard ──────┘

It passes on only sequences that it knows. It runs as the person, can open no file or socket, and
needs only the standard library.
"""
