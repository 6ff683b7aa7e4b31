-- Who a person is at the OpenID Connect provider.
CREATE TABLE identities (
    person INTEGER PRIMARY KEY REFERENCES people,
    email TEXT UNIQUE COLLATE NOCASE,  -- the invitation
    issuer TEXT,  -- NULL, with subject, until the invitation is used
    subject TEXT,
    UNIQUE (issuer, subject)
);
