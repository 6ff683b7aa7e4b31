"""A way back: snapshots of a project's files, and git worktrees.

Only `glance` looks at a project itself. All else runs programs in a `Shell`, which is confined.

manifest   what a snapshot says       survey    taking stock anew       store    git's object store
listing    what find says             ignoring  what git ignores        glance   is it unchanged?
changes    what an undo may take      restore   putting files back      ledger   whose, and when
worktrees  making and removing one
"""
