ALTER TABLE usage RENAME TO released_usage;

-- Usage outlives a session's record, its project and its account, so it holds their names too.
-- A row with no run holds what the broker does not count: the time for which the session ran on
-- that day, and what its agent reported.
CREATE TABLE usage (
    session TEXT NOT NULL,
    day TEXT NOT NULL,  -- UTC
    run TEXT NOT NULL DEFAULT '',
    provider TEXT NOT NULL DEFAULT '',
    model TEXT NOT NULL DEFAULT '',
    held_by TEXT NOT NULL DEFAULT '',  -- whose key paid: 'person', 'project' or 'account'
    uid INTEGER NOT NULL,
    person TEXT NOT NULL,
    project_id INTEGER,
    project TEXT NOT NULL,
    account_id INTEGER,
    account TEXT,
    unmetered INTEGER NOT NULL DEFAULT 0,  -- whether it ran an agent without a brokered key
    seconds REAL NOT NULL DEFAULT 0,
    calls INTEGER NOT NULL DEFAULT 0,
    estimated INTEGER NOT NULL DEFAULT 0,
    priced INTEGER NOT NULL DEFAULT 0,
    input INTEGER NOT NULL DEFAULT 0,
    cached INTEGER NOT NULL DEFAULT 0,
    output INTEGER NOT NULL DEFAULT 0,
    cache_write INTEGER NOT NULL DEFAULT 0,
    reasoning INTEGER NOT NULL DEFAULT 0,
    cost REAL NOT NULL DEFAULT 0,  -- US dollars, of the calls that are priced
    reported_tokens INTEGER,
    reported_cost REAL,
    PRIMARY KEY (session, day, run, provider, model, held_by)
) WITHOUT ROWID;

INSERT INTO usage (
    session, day, run, provider, uid, person, project, seconds, calls, estimated, input, cached,
    output, project_id, account, account_id
)
SELECT old.*, json_extract(record, '$.project_id'), json_extract(record, '$.request.account'),
    accounts.id
FROM released_usage AS old
LEFT JOIN sessions ON sessions.id = old.session
LEFT JOIN accounts ON accounts.name = json_extract(record, '$.request.account');

DROP TABLE released_usage;
CREATE INDEX usage_by_day ON usage (day, uid);

-- The same figures, summed for each person, project and account, so that checking a budget reads
-- a row a day however many sessions there were.
CREATE TABLE daily_spend (
    scope TEXT NOT NULL,
    holder INTEGER NOT NULL,
    day TEXT NOT NULL,
    tokens REAL NOT NULL,  -- a sum of integers could overflow, and raise
    cost REAL NOT NULL,
    unpriced INTEGER NOT NULL,
    PRIMARY KEY (scope, holder, day)
) WITHOUT ROWID;

INSERT INTO daily_spend
SELECT scope, holder, day, total(input + cached + output), 0, sum(calls)
FROM (
    SELECT 'person' AS scope, uid AS holder, * FROM usage
    UNION ALL SELECT 'project', project_id, * FROM usage
    UNION ALL SELECT 'account', account_id, * FROM usage
)
WHERE holder IS NOT NULL AND calls > 0 GROUP BY scope, holder, day;

CREATE TABLE budgets (
    scope TEXT NOT NULL,
    holder INTEGER NOT NULL,  -- a uid, or the id of a project or an account; none is used twice
    period TEXT NOT NULL,
    unit TEXT NOT NULL,
    amount REAL NOT NULL,
    locked INTEGER NOT NULL,  -- an administrator set it, and only one may change it
    PRIMARY KEY (scope, holder, period, unit)
) WITHOUT ROWID;
