-- What stands in the cluster's queue for each job that was submitted and released here.
CREATE TABLE cluster_tickets (
    id TEXT PRIMARY KEY,
    job TEXT UNIQUE,  -- null once the job has ended, until the ticket is withdrawn
    uid INTEGER NOT NULL,
    due REAL NOT NULL DEFAULT 0,  -- when the worker is next told of it
    cancelled TEXT  -- JSON: why its running job is to stop
);
CREATE INDEX cluster_tickets_due ON cluster_tickets (uid, due);

-- It has a row while this host takes no new jobs.
CREATE TABLE cluster_draining (since REAL NOT NULL);

-- For the jobs in a project that only other hosts have.
CREATE INDEX jobs_by_project_name ON jobs (project, project_id, state);
