-- A conversation's turn has an `outcome` too: the tree as the turn left it.
ALTER TABLE checkpoints ADD COLUMN ended_at REAL;  -- when that was taken
ALTER TABLE checkpoints ADD COLUMN last_change REAL;  -- the latest ctime in it
ALTER TABLE checkpoints ADD COLUMN idle_after INTEGER NOT NULL DEFAULT 0;  -- until the next one
