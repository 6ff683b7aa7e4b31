-- What is still to be sent. Each person has a queue for each channel.
CREATE TABLE notifications (
    person INTEGER NOT NULL,  -- a uid, or 0
    channel TEXT NOT NULL,
    id TEXT NOT NULL,
    notification TEXT NOT NULL,  -- JSON: agentd.features.notifications.kinds.Notification
    waiting TEXT,  -- the session whose wait it tells of
    due REAL,  -- NULL once a wait has been told: the row then keeps it from being told again
    attempts INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (person, channel, id)
);
CREATE UNIQUE INDEX notifications_by_wait ON notifications (waiting, channel);

-- How a person's own webhook has fared. Its URL is a secret, and so is kept in a file.
CREATE TABLE webhook_results (
    person INTEGER PRIMARY KEY REFERENCES people,
    sent_at REAL,
    failure TEXT  -- JSON: agentd.protocol.notifications.DeliveryFailure
);
