-- Recall's index. Memories and messages each have a view of their texts, a table of words and a
-- table of vectors, with the same columns. All of it can be rebuilt from the texts.

CREATE VIEW memory_texts AS
SELECT row, changed, id, workspace, conversation, topic, created_at, expires_at, importance,
    confidence, superseded, type, tags, body ->> 'summary' AS summary, body ->> 'content' AS content
FROM records WHERE +kind = 'memory';

-- Messages never change, so their row serves as their change counter.
CREATE VIEW message_texts AS
SELECT m.row, m.row AS changed, m.id, r.workspace, m.conversation, '' AS topic, m.created_at,
    NULL AS expires_at, 50 AS importance, 1.0 AS confidence, 0 AS superseded, 'message' AS type,
    '' AS tags, '' AS summary, m.body ->> 'text' AS content
FROM messages m CROSS JOIN records r ON r.id = m.conversation;

-- Every text up to the highest `changed` here has its row.
CREATE TABLE memory_words (
    changed INTEGER, row INTEGER, entry BLOB NOT NULL, terms BLOB NOT NULL,
    PRIMARY KEY (changed, row)
) WITHOUT ROWID;
CREATE TABLE message_words (
    changed INTEGER, row INTEGER, entry BLOB NOT NULL, terms BLOB NOT NULL,
    PRIMARY KEY (changed, row)
) WITHOUT ROWID;

CREATE TABLE memory_vectors (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,  -- lets a running process pick up new vectors
    row INTEGER NOT NULL UNIQUE,
    model TEXT NOT NULL,
    vector BLOB NOT NULL                    -- a signed byte for each dimension
);
CREATE TABLE message_vectors (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    row INTEGER NOT NULL UNIQUE,
    model TEXT NOT NULL,
    vector BLOB NOT NULL
);
CREATE INDEX memory_vectors_model ON memory_vectors (model, row);
CREATE INDEX message_vectors_model ON message_vectors (model, row);

CREATE TRIGGER memory_edited AFTER UPDATE ON records WHEN old.kind = 'memory' BEGIN
    DELETE FROM memory_words WHERE changed = old.changed AND row = old.row;
    DELETE FROM memory_vectors WHERE row = old.row AND (
        old.body ->> 'content' != new.body ->> 'content'
        OR old.body ->> 'summary' != new.body ->> 'summary'
    );
END;

CREATE TRIGGER memory_removed AFTER DELETE ON records WHEN old.kind = 'memory' BEGIN
    DELETE FROM memory_words WHERE changed = old.changed AND row = old.row;
    DELETE FROM memory_vectors WHERE row = old.row;
END;

CREATE TRIGGER message_removed AFTER DELETE ON messages BEGIN
    DELETE FROM message_words WHERE changed = old.row AND row = old.row;
    DELETE FROM message_vectors WHERE row = old.row;
END;
