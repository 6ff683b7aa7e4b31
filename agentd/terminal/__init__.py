"""A tmux server for each person, holding the ptys of their terminal sessions."""
