CREATE TABLE conversations (
    id TEXT PRIMARY KEY,
    uid INTEGER NOT NULL,
    name TEXT NOT NULL,
    session TEXT NOT NULL,  -- its latest
    record TEXT NOT NULL,  -- JSON
    UNIQUE (name, uid)
);
CREATE INDEX conversations_by_session ON conversations (session);

CREATE TABLE turns (
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    number INTEGER NOT NULL,
    state TEXT NOT NULL,
    key TEXT,
    first_event INTEGER NOT NULL,
    session TEXT,
    checkpoint INTEGER,
    message TEXT,  -- JSON, as it was sent and so not masked; NULL once the turn has ended
    PRIMARY KEY (conversation, number),
    UNIQUE (conversation, key)
);
CREATE INDEX open_turns ON turns (conversation, number) WHERE message IS NOT NULL;

CREATE TABLE transcripts (
    id TEXT PRIMARY KEY,  -- of a conversation, or of a session that is in none
    uid INTEGER NOT NULL,
    last INTEGER NOT NULL,  -- the number of its latest event, which may be gone
    size INTEGER NOT NULL,  -- of its events, in bytes
    received INTEGER NOT NULL,  -- how many reports on its latest session the host has delivered
    updated_at REAL NOT NULL
);
CREATE INDEX transcripts_by_uid ON transcripts (uid);

CREATE TABLE transcript_events (
    transcript TEXT NOT NULL,
    number INTEGER NOT NULL,
    time REAL NOT NULL,
    type TEXT NOT NULL,
    event TEXT NOT NULL,  -- JSON, as clients get it
    PRIMARY KEY (transcript, number)
) WITHOUT ROWID;
CREATE INDEX messages ON transcript_events (transcript, number) WHERE type = 'message';
