CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE slots (name TEXT PRIMARY KEY, value TEXT NOT NULL);

-- Workspaces, memories, conversations and profiles. `body` is the record; the other columns
-- repeat what lists and sync ask about. Times are milliseconds; labels are case-folded.
CREATE TABLE records (
    row INTEGER PRIMARY KEY AUTOINCREMENT,  -- never reused, so an index may key on it
    id TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    workspace TEXT NOT NULL,                -- a workspace's own id
    state TEXT NOT NULL,
    changed INTEGER NOT NULL,               -- the `records` counter at the last write
    local INTEGER NOT NULL DEFAULT 0,       -- stays on this computer, whatever its workspace does
    created_at INTEGER NOT NULL,
    expires_at INTEGER,
    type TEXT,
    topic TEXT,
    tags TEXT,                              -- each between line feeds
    agent TEXT,
    importance INTEGER,
    confidence REAL,
    conversation TEXT,
    public INTEGER,
    superseded INTEGER,
    body TEXT NOT NULL
);
CREATE INDEX records_changed ON records (changed);
CREATE INDEX records_other ON records (kind, workspace) WHERE kind != 'memory';
CREATE INDEX records_expiring ON records (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX records_conversation ON records (conversation) WHERE conversation IS NOT NULL;
-- Holds every column that a filter tests, so that filtering decrypts no bodies.
CREATE INDEX memories_listed ON records (
    workspace, created_at, row, topic, importance, type, tags, agent, public, superseded, expires_at
) WHERE kind = 'memory';

-- Grows only, and beats any edit.
CREATE TABLE forgotten (
    id TEXT PRIMARY KEY,
    row INTEGER,                            -- what it was in `records`, if it was ever there
    changed INTEGER NOT NULL,
    local INTEGER NOT NULL                  -- no network ever needs to hear of it
) WITHOUT ROWID;
CREATE INDEX forgotten_changed ON forgotten (changed);

CREATE TABLE trash (
    id TEXT PRIMARY KEY,
    workspace TEXT NOT NULL,
    forgotten_at INTEGER NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX trash_age ON trash (forgotten_at);

CREATE TABLE messages (
    row INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    conversation TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX messages_conversation ON messages (conversation);

CREATE TABLE feed (
    row INTEGER PRIMARY KEY AUTOINCREMENT,
    workspace TEXT,
    turn TEXT,
    body TEXT NOT NULL
);
