"""Checkpoints, undo and worktrees in the life of sessions.

workbench   a confined shell for our own commands    snapshots    taking one
shelves     the stores, and their bounds             checkpoints  when one is taken
leased      leaving our own text out                 comparing    which ones a request means
writers     who else could have written              undoing      diff and undo
worktrees   a session's own checkout                 nest         the folder that holds those
setting_up  the project's command for a new one
"""
