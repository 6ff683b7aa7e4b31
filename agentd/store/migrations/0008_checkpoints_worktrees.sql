-- No foreign keys: a row names objects on disk, which have to be cleared away before it goes.
CREATE TABLE checkpoints (
    session TEXT NOT NULL,
    number INTEGER NOT NULL,
    project INTEGER NOT NULL,
    person INTEGER NOT NULL,
    place TEXT NOT NULL,
    occasion TEXT NOT NULL,
    began_at REAL NOT NULL,
    taken_at REAL NOT NULL,
    files INTEGER NOT NULL,
    tree TEXT NOT NULL,
    outcome TEXT,  -- of an undo: the tree with just its own changes made
    PRIMARY KEY (session, number)
);
CREATE INDEX checkpoints_by_store ON checkpoints (project, person);

CREATE TABLE worktrees (
    project INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    branch TEXT NOT NULL,
    folder TEXT NOT NULL,  -- from the project's top
    made_branch INTEGER NOT NULL,
    set_up BLOB,  -- the ignored paths that the set-up command left; NULL until it has succeeded
    PRIMARY KEY (project, branch)
);

CREATE TABLE worktree_setups (
    project INTEGER PRIMARY KEY REFERENCES projects ON DELETE CASCADE,
    command TEXT NOT NULL
);
