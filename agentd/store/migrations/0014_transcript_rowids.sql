-- In a table WITHOUT ROWID, each step of a search reads a whole row. So one person's large events
-- slowed down everybody's reads and writes.
CREATE TABLE events_with_rowids (
    transcript TEXT NOT NULL,
    number INTEGER NOT NULL,
    time REAL NOT NULL,
    type TEXT NOT NULL,
    event TEXT NOT NULL,  -- JSON, as clients get it
    PRIMARY KEY (transcript, number)
);
INSERT INTO events_with_rowids SELECT * FROM transcript_events;
DROP TABLE transcript_events;
ALTER TABLE events_with_rowids RENAME TO transcript_events;
CREATE INDEX messages ON transcript_events (transcript, number) WHERE type = 'message';
