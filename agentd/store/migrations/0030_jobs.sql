-- What was submitted on this host.
CREATE TABLE job_batches (
    id TEXT PRIMARY KEY,
    uid INTEGER NOT NULL REFERENCES people,
    actor TEXT NOT NULL,
    is_limited INTEGER NOT NULL,  -- it was submitted with a token that is limited to projects
    key TEXT,
    name TEXT,
    summary TEXT NOT NULL,
    parallel INTEGER,
    after_any INTEGER NOT NULL,
    submitted_at REAL NOT NULL,
    spec TEXT NOT NULL,  -- JSON: a JobSpec
    UNIQUE (uid, key)
);

CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    batch TEXT NOT NULL REFERENCES job_batches,
    uid INTEGER NOT NULL,
    project_id INTEGER,
    project TEXT,
    repo TEXT,
    token TEXT,  -- the id of the token that submitted it, or else of one that retried it
    needed_token TEXT,  -- it starts only while this one lasts
    waiting REAL NOT NULL,  -- its share of a waiting batch's jobs and of those that it waits for
    state TEXT NOT NULL DEFAULT 'queued',
    due REAL,  -- when it may start; null while it waits for other jobs, or for its batch's turn
    attempts INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,  -- since it was last queued by a person
    host TEXT,
    started_at REAL,
    ended_at REAL,
    size INTEGER NOT NULL,  -- bytes: its artifacts, and its share of the batch's row
    fault TEXT NOT NULL DEFAULT 'null',  -- JSON
    results TEXT NOT NULL DEFAULT '[]'  -- JSON: an AttemptResult for each
);
CREATE INDEX jobs_by_batch ON jobs (batch, state, due);
CREATE INDEX jobs_by_person ON jobs (uid, state);
CREATE INDEX jobs_by_project ON jobs (project_id, state);
CREATE INDEX jobs_by_person_in_project ON jobs (uid, project_id, state);
CREATE INDEX jobs_by_state ON jobs (state);
CREATE INDEX jobs_due ON jobs (uid, due) WHERE state = 'queued' AND due IS NOT NULL;
CREATE INDEX jobs_waiting ON jobs (uid, waiting) WHERE state = 'queued' AND waiting > 0;
CREATE INDEX jobs_ended ON jobs (ended_at) WHERE ended_at IS NOT NULL;

CREATE TABLE job_needs (
    batch TEXT NOT NULL REFERENCES job_batches ON DELETE CASCADE,
    job TEXT NOT NULL,
    UNIQUE (batch, job)
);
CREATE INDEX job_needs_by_job ON job_needs (job);

-- So that a limit is checked, and a total is shown, without counting a long queue.
CREATE TABLE job_totals (
    uid INTEGER NOT NULL,
    project_id INTEGER NOT NULL,  -- 0 for jobs in no project of this host
    state TEXT NOT NULL,
    jobs INTEGER NOT NULL,
    size INTEGER NOT NULL,
    PRIMARY KEY (uid, project_id, state)
) WITHOUT ROWID;
CREATE INDEX job_totals_queued ON job_totals (uid) WHERE state = 'queued' AND jobs > 0;
CREATE TRIGGER job_added AFTER INSERT ON jobs BEGIN
    INSERT INTO job_totals VALUES (new.uid, coalesce(new.project_id, 0), new.state, 1, new.size)
    ON CONFLICT DO UPDATE SET jobs = jobs + 1, size = size + new.size;
END;
CREATE TRIGGER job_changed AFTER UPDATE OF project_id, state, size ON jobs BEGIN
    UPDATE job_totals SET jobs = jobs - 1, size = size - old.size
    WHERE uid = old.uid AND project_id = coalesce(old.project_id, 0) AND state = old.state;
    INSERT INTO job_totals VALUES (new.uid, coalesce(new.project_id, 0), new.state, 1, new.size)
    ON CONFLICT DO UPDATE SET jobs = jobs + 1, size = size + new.size;
END;
CREATE TRIGGER job_removed AFTER DELETE ON jobs BEGIN
    UPDATE job_totals SET jobs = jobs - 1, size = size - old.size
    WHERE uid = old.uid AND project_id = coalesce(old.project_id, 0) AND state = old.state;
END;

-- What runs on this host, until its engine has taken the result.
CREATE TABLE job_attempts (
    job TEXT NOT NULL,
    number INTEGER NOT NULL,
    attempt TEXT NOT NULL,  -- JSON
    PRIMARY KEY (job, number)
);
