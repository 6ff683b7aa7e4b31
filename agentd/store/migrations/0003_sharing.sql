-- What of ours may be in a project's folder. No foreign keys: a row here is a debt, and it
-- has to outlive the session that ran it up.
CREATE TABLE lease_journal (
    project TEXT NOT NULL,
    path TEXT NOT NULL,
    is_folder INTEGER NOT NULL,
    format INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (project, path, is_folder)
);

CREATE TABLE lease_holds (
    token TEXT NOT NULL,
    session TEXT NOT NULL,
    project TEXT NOT NULL,
    path TEXT NOT NULL,
    kind TEXT NOT NULL,
    PRIMARY KEY (token, path, kind)
);

CREATE INDEX lease_holds_by_project ON lease_holds (project);

CREATE TABLE project_customs (
    project INTEGER PRIMARY KEY REFERENCES projects ON DELETE CASCADE,
    record TEXT NOT NULL  -- JSON: agentd.projects.customs.Customs
);

-- The content that a person last accepted under each name.
CREATE TABLE trust (
    project INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    person INTEGER NOT NULL REFERENCES people,
    name TEXT NOT NULL,
    digest TEXT NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (project, person, name)
);
