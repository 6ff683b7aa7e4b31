ALTER TABLE people ADD COLUMN suspended INTEGER NOT NULL DEFAULT 0;
ALTER TABLE people ADD COLUMN unsuspended_at REAL;  -- when their latest suspension ended
CREATE INDEX sessions_by_person ON sessions (uid, ended_at);

-- While the owner may read the project's sessions: since when this owner has been able to.
ALTER TABLE project_customs ADD COLUMN owner_reads_since REAL;

-- A project's owner lists its sessions and conversations.
CREATE INDEX sessions_by_project ON sessions (json_extract(record, '$.project_id'), ended_at);
CREATE INDEX conversations_by_project ON conversations (json_extract(record, '$.project_id'));

-- The people whom `apply` has suspended. A file lifts no other suspension unless it says so.
CREATE TABLE file_suspensions (person INTEGER PRIMARY KEY REFERENCES people);
