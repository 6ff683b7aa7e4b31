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
    expires_at REAL NOT NULL,
    maker INTEGER REFERENCES people  -- the administrator whose rights it took, unless that is root
);
CREATE INDEX tokens_by_person ON tokens (person);
CREATE INDEX tokens_by_parent ON tokens (parent);

ALTER TABLE turns ADD COLUMN token TEXT;  -- the id of the one that sent it

-- Earlier sessions did not note what they got of the host. A default or an address may have been
-- one that a token could have too, but the record does not say.
UPDATE sessions SET record = json_set(record, '$.notes.host_access', json('true'))
WHERE json_type(record, '$.notes.grants') IS NOT NULL
    OR json_type(record, '$.notes.added_forwards') IS NOT NULL
    OR json_array_length(record, '$.request.list')
    OR json_array_length(record, '$.request.read')
    OR json_array_length(record, '$.request.write')
    OR EXISTS (
        SELECT 1 FROM json_each(record, '$.notes.network.sources')
        WHERE value = 'request' AND key GLOB '[[0-9]*'
    );
