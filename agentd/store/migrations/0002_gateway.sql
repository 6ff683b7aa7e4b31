CREATE TABLE project_hosts (
    project INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    rule TEXT NOT NULL,
    PRIMARY KEY (project, rule)
);

-- `run` names one life of the gateway, whose totals each start from nothing.
CREATE TABLE tries (
    session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
    destination TEXT NOT NULL,
    verdict TEXT NOT NULL,
    run TEXT NOT NULL,
    wanted TEXT NOT NULL,
    count INTEGER NOT NULL,
    last REAL NOT NULL,
    PRIMARY KEY (session, destination, verdict, run)
) WITHOUT ROWID;

-- Usage outlives a session's record, so it holds the names too. A row with no run and no
-- provider holds the time for which the session ran on that day.
CREATE TABLE usage (
    session TEXT NOT NULL,
    day TEXT NOT NULL,  -- UTC
    run TEXT NOT NULL,
    provider TEXT NOT NULL,
    uid INTEGER NOT NULL,
    person TEXT NOT NULL,
    project TEXT NOT NULL,
    seconds REAL NOT NULL,
    calls INTEGER NOT NULL,
    estimated INTEGER NOT NULL,
    input INTEGER NOT NULL,
    cached INTEGER NOT NULL,
    output INTEGER NOT NULL,
    PRIMARY KEY (session, day, run, provider)
) WITHOUT ROWID;
CREATE INDEX usage_by_day ON usage (day, uid);
