CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    digest BLOB NOT NULL UNIQUE,  -- SHA-256 of the token, which has 256 random bits
    person INTEGER NOT NULL REFERENCES people,
    name TEXT NOT NULL,
    kind TEXT NOT NULL,
    scope TEXT NOT NULL,
    projects TEXT NOT NULL,  -- JSON: an array of ids, or null for all of the person's
    speaks_for TEXT NOT NULL,  -- JSON: a bot's array of uids
    parent TEXT REFERENCES tokens ON DELETE CASCADE,  -- the token with which it was made
    created_at REAL NOT NULL,
    expires_at REAL NOT NULL
);
CREATE INDEX tokens_by_person ON tokens (person);
CREATE INDEX tokens_by_parent ON tokens (parent);
