-- AUTOINCREMENT: an account's files and secrets go by its id, which must never be given again.
CREATE TABLE accounts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    agent TEXT,  -- NULL if it holds only providers' keys
    everyone INTEGER NOT NULL,  -- whether it is open to those who are not its members
    keeper INTEGER REFERENCES people,  -- who signed it in; NULL until somebody has
    search_path TEXT NOT NULL DEFAULT '[]'  -- JSON: where the keeper's install of the CLI is
);

CREATE TABLE account_members (
    account INTEGER NOT NULL REFERENCES accounts ON DELETE CASCADE,
    person INTEGER NOT NULL REFERENCES people,
    manager INTEGER NOT NULL,
    PRIMARY KEY (account, person)
);

CREATE TABLE suggestions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    project INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    author INTEGER NOT NULL REFERENCES people,
    person TEXT NOT NULL,  -- the author's name, which outlasts their slot
    session TEXT,
    kind TEXT NOT NULL,
    text TEXT NOT NULL,
    subject TEXT,
    patch TEXT,
    state TEXT NOT NULL,
    created_at REAL NOT NULL,
    decided_by TEXT
);
CREATE INDEX suggestions_by_project ON suggestions (project, state);

CREATE TABLE guests (
    crew INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    guest INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    PRIMARY KEY (crew, guest)
);
