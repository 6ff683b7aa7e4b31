CREATE TABLE default_accounts (
    person INTEGER REFERENCES people,  -- NULL for the daemon's default
    account INTEGER REFERENCES accounts ON DELETE CASCADE  -- NULL if the person has opted out
);
CREATE UNIQUE INDEX default_accounts_by_person ON default_accounts (coalesce(person, -1));
