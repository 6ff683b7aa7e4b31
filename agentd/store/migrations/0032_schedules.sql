CREATE TABLE schedules (
    id TEXT PRIMARY KEY,
    uid INTEGER NOT NULL REFERENCES people,
    name TEXT NOT NULL,
    authority TEXT NOT NULL,  -- JSON: who last put it into effect, and with which token
    projects TEXT NOT NULL,  -- JSON: an array of ids, some of which may have been removed since
    repos TEXT NOT NULL,  -- JSON
    cron TEXT,
    timezone TEXT NOT NULL,
    overlap TEXT NOT NULL,
    catch_up INTEGER NOT NULL,
    state TEXT NOT NULL,
    note TEXT,
    summary TEXT NOT NULL,
    created_at REAL NOT NULL,
    due REAL,  -- its first time that has not been dealt with; null unless it is active
    planned_at REAL,  -- when that was worked out
    last_batch TEXT,  -- of its latest run that no trigger began
    jobs TEXT NOT NULL,  -- JSON: a SubmitJobs, without projects and repositories
    UNIQUE (uid, name)
);
CREATE INDEX schedules_due ON schedules (due) WHERE due IS NOT NULL;
CREATE INDEX schedules_planned ON schedules (planned_at);

CREATE TABLE schedule_runs (
    number INTEGER PRIMARY KEY,
    schedule TEXT NOT NULL REFERENCES schedules ON DELETE CASCADE,
    run TEXT NOT NULL  -- JSON: a RunInfo
);
CREATE INDEX schedule_runs_by_schedule ON schedule_runs (schedule);

CREATE TABLE triggers (
    schedule TEXT PRIMARY KEY REFERENCES schedules ON DELETE CASCADE,
    secret TEXT NOT NULL,
    writable INTEGER NOT NULL,
    authority TEXT NOT NULL,  -- JSON: who got the secret
    undated INTEGER NOT NULL DEFAULT 0  -- how many of its deliveries never expire
);

CREATE TABLE trigger_deliveries (
    schedule TEXT NOT NULL REFERENCES triggers ON DELETE CASCADE,
    digest BLOB NOT NULL,
    expires_at REAL,  -- null if its signature covers no time
    PRIMARY KEY (schedule, digest)
) WITHOUT ROWID;
CREATE INDEX trigger_deliveries_expiring ON trigger_deliveries (expires_at)
WHERE expires_at IS NOT NULL;
