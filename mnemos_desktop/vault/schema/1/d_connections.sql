-- The assistants let in on this computer. They are never synced.
CREATE TABLE connections (
    id TEXT PRIMARY KEY,
    token_hash TEXT UNIQUE,                 -- SHA-256; the token itself is shown once
    body TEXT NOT NULL
);

CREATE TRIGGER connections_go_with_their_workspace AFTER DELETE ON records
WHEN old.kind = 'workspace'
BEGIN
    DELETE FROM connections WHERE body ->> 'workspace' = old.id;
END;
