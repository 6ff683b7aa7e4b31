-- The calls from Crew to Crew whose answers have yet to be delivered as messages.
CREATE TABLE guest_calls (
    turn TEXT PRIMARY KEY,  -- the session that answers
    caller TEXT NOT NULL,  -- the id of a conversation, or of a session that is in none
    crew TEXT NOT NULL,
    deadline REAL NOT NULL
);
