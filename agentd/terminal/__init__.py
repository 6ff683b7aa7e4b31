"""Terminal sessions: a tmux server for each person keeps the screens, and a relay the ptys."""
