-- A removed person's row stays, so that the uid is never given out again.
CREATE TABLE people (
    uid INTEGER PRIMARY KEY,
    gid INTEGER NOT NULL,
    name TEXT NOT NULL,
    login TEXT,
    login_uid INTEGER,
    admin INTEGER NOT NULL,
    git_name TEXT NOT NULL,
    git_email TEXT NOT NULL,
    toolchains TEXT,  -- JSON array; NULL until the person has chosen
    removed_at REAL
);
CREATE UNIQUE INDEX people_by_name ON people (name) WHERE removed_at IS NULL;
CREATE UNIQUE INDEX people_by_login ON people (login_uid) WHERE removed_at IS NULL;

CREATE TABLE projects (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    owner INTEGER NOT NULL REFERENCES people,
    path TEXT NOT NULL UNIQUE,
    folder_inode TEXT NOT NULL,  -- text, as an inode number may not fit a signed integer
    folder_uid INTEGER NOT NULL
);

CREATE TABLE members (
    project INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    person INTEGER NOT NULL REFERENCES people,
    role TEXT NOT NULL,
    PRIMARY KEY (project, person)
);

-- A record outlives its project, so it holds the names as well as the keys.
CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    uid INTEGER NOT NULL REFERENCES people,
    started_at REAL NOT NULL,
    ended_at REAL,
    record TEXT NOT NULL  -- JSON: agentd.sessions.records.Record
);
CREATE INDEX sessions_by_name ON sessions (name, started_at);
CREATE INDEX sessions_by_end ON sessions (ended_at);
