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

-- Not WITHOUT ROWID: there each step of a search reads a whole row, and some events are large.
CREATE TABLE transcript_events (
    transcript TEXT NOT NULL,
    number INTEGER NOT NULL,
    time REAL NOT NULL,
    type TEXT NOT NULL,
    event TEXT NOT NULL,  -- JSON, as clients get it
    PRIMARY KEY (transcript, number)
);
CREATE INDEX messages ON transcript_events (transcript, number) WHERE type = 'message';

-- A conversation's turn has an `outcome` too: the tree as the turn left it.
ALTER TABLE checkpoints ADD COLUMN ended_at REAL;  -- when that was taken
ALTER TABLE checkpoints ADD COLUMN last_change REAL;  -- the latest ctime in it
ALTER TABLE checkpoints ADD COLUMN idle_after INTEGER NOT NULL DEFAULT 0;  -- until the next one

-- The calls from Crew to Crew whose answers have yet to be delivered as messages.
CREATE TABLE guest_calls (
    turn TEXT PRIMARY KEY,  -- the session that answers
    caller TEXT NOT NULL,  -- the id of a conversation, or of a session that is in none
    crew TEXT NOT NULL,
    deadline REAL NOT NULL
);
