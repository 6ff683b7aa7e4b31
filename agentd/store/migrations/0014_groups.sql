CREATE TABLE groups (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    limits TEXT NOT NULL DEFAULT '{}'  -- JSON: agentd.settings.schema.OwnLimits
);

CREATE TABLE group_members (
    group_id INTEGER NOT NULL REFERENCES groups ON DELETE CASCADE,
    person INTEGER NOT NULL REFERENCES people,
    PRIMARY KEY (group_id, person)
);
CREATE INDEX group_members_by_person ON group_members (person);

-- A removed person's row stays, so there is no deletion to cascade from.
CREATE TRIGGER removed_people_leave_groups AFTER UPDATE OF removed_at ON people
WHEN new.removed_at IS NOT NULL
BEGIN
    DELETE FROM group_members WHERE person = new.uid;
END;

CREATE TABLE group_roles (
    project INTEGER NOT NULL REFERENCES projects ON DELETE CASCADE,
    group_id INTEGER NOT NULL REFERENCES groups ON DELETE CASCADE,
    role TEXT NOT NULL,
    PRIMARY KEY (project, group_id)
);

CREATE TABLE account_groups (
    account INTEGER NOT NULL REFERENCES accounts ON DELETE CASCADE,
    group_id INTEGER NOT NULL REFERENCES groups ON DELETE CASCADE,
    PRIMARY KEY (account, group_id)
);

CREATE TABLE person_limits (
    person INTEGER PRIMARY KEY REFERENCES people,
    limits TEXT NOT NULL  -- JSON, as for a group
);
