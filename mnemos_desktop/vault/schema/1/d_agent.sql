-- The curator's decisions, so that they can be approved or undone later. Never published.
CREATE TABLE decisions (
    row INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    workspace TEXT NOT NULL,
    conversation TEXT NOT NULL,
    status TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX decisions_conversation ON decisions (conversation);

-- A draft quotes its conversation, so it goes when the transcript does.
CREATE TRIGGER decisions_follow_conversation AFTER DELETE ON records
WHEN old.kind = 'conversation'
BEGIN
    DELETE FROM decisions WHERE conversation = old.id;
END;
