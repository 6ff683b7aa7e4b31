"""A way back: snapshots of a project's files, and git worktrees.

Nothing here touches a project. Each program is run through a `Shell`, which is a confined one.

manifest   what a snapshot says       survey    listing a folder        store    git's object store
changes    what an undo may take      restore   putting files back      ledger   whose, and when
worktrees  making and removing one
"""
