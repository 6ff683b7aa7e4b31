ALTER TABLE checkpoints ADD COLUMN origin TEXT NOT NULL DEFAULT '';  -- the first of resumed sessions
ALTER TABLE checkpoints ADD COLUMN git_dir TEXT;  -- of a linked worktree
UPDATE checkpoints SET origin = session;
CREATE INDEX checkpoints_by_origin ON checkpoints (origin, number);
DROP INDEX checkpoints_by_store;
CREATE INDEX checkpoints_by_place ON checkpoints (project, place, taken_at);

-- When a session's checkout last changed before the session ended.
CREATE TABLE last_changes (
    session TEXT PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
    at REAL NOT NULL
);
