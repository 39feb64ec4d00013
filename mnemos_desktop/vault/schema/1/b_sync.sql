-- Each network that has been chosen, and how far sync has followed it.
CREATE TABLE chains (network TEXT PRIMARY KEY, body TEXT NOT NULL) WITHOUT ROWID;

-- An entity that the wallet owns on one network, as a receipt or a query showed it.
CREATE TABLE placements (
    network TEXT NOT NULL,
    id TEXT NOT NULL,                       -- a record's id, or a name for what is no record
    kind TEXT NOT NULL,
    entity_key TEXT,                        -- NULL if it was set aside before it ever had one
    state TEXT,                             -- of the record that it holds
    expires_block INTEGER,
    renew_block INTEGER,                    -- NULL if it is left to lapse
    safe_until INTEGER,                     -- `expires_block` by this computer's clock
    tx TEXT,
    creator TEXT,
    owner TEXT,
    read_only INTEGER NOT NULL DEFAULT 0,
    parent TEXT,                            -- the entity key in its `conversation` attribute
    blob_id TEXT,                           -- the blob that it names
    topic TEXT,                             -- as the ledger spells it, if in the clear
    fingerprint TEXT,                       -- of what is in the clear, which other clients may edit
    removed INTEGER NOT NULL DEFAULT 0,     -- vanished early; waits for the user to settle it
    unread INTEGER NOT NULL DEFAULT 0,      -- holds an edit whose blob has not been read yet
    problem TEXT,                           -- why it is set aside
    retry_at INTEGER,
    arrival TEXT,                           -- what a stranger sent, until the user decides
    PRIMARY KEY (network, id)
) WITHOUT ROWID;
CREATE INDEX placements_key ON placements (entity_key);
CREATE INDEX placements_ending ON placements (network, safe_until);
CREATE INDEX placements_renewing ON placements (network, renew_block);
CREATE INDEX placements_other ON placements (network, kind) WHERE kind != 'memory';
CREATE INDEX placements_public ON placements (network, topic) WHERE topic IS NOT NULL;

-- Which page of the forgotten set holds an id on the ledger.
CREATE TABLE tombstones (
    network TEXT NOT NULL,
    id TEXT NOT NULL,
    page TEXT NOT NULL,
    PRIMARY KEY (network, id, page)
) WITHOUT ROWID;
CREATE INDEX tombstones_page ON tombstones (network, page);

-- The blob that holds a record's present state on one network, once it has been read back.
CREATE TABLE mirrors (
    id TEXT NOT NULL,
    network TEXT NOT NULL,
    blob_id TEXT NOT NULL,
    sha256 TEXT NOT NULL,
    safe_until INTEGER NOT NULL,
    PRIMARY KEY (id, network)
) WITHOUT ROWID;
CREATE INDEX mirrors_ending ON mirrors (network, safe_until);

-- Sealed bytes that are kept alive on Walrus under a name.
CREATE TABLE shelf (
    network TEXT NOT NULL,
    name TEXT NOT NULL,
    blob_id TEXT NOT NULL,
    safe_until INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (network, name)
);

-- Ids whose two sides may differ, so that nothing has to compare the whole vault. It says where to
-- look, never what to do. The triggers add to it, and sync takes out what it finds in step.
CREATE TABLE unsynced (
    network TEXT NOT NULL,
    id TEXT NOT NULL,
    PRIMARY KEY (network, id)
) WITHOUT ROWID;

CREATE TRIGGER sync_network_chosen AFTER INSERT ON chains BEGIN
    INSERT INTO unsynced SELECT new.network, id FROM records
        UNION SELECT new.network, id FROM forgotten;
END;
CREATE TRIGGER sync_record_added AFTER INSERT ON records BEGIN
    INSERT INTO unsynced SELECT network, new.id FROM chains WHERE true ON CONFLICT DO NOTHING;
END;
CREATE TRIGGER sync_record_changed AFTER UPDATE OF state ON records
WHEN new.state != old.state BEGIN
    INSERT INTO unsynced SELECT network, new.id FROM chains WHERE true ON CONFLICT DO NOTHING;
    DELETE FROM mirrors WHERE id = new.id;
    UPDATE placements SET problem = NULL, retry_at = NULL
        WHERE network IN (SELECT network FROM chains) AND id = new.id AND retry_at IS NOT NULL;
END;
CREATE TRIGGER sync_workspace_switched AFTER UPDATE OF local ON records
WHEN new.local != old.local AND new.kind = 'workspace' BEGIN
    INSERT INTO unsynced SELECT network, id FROM records, chains WHERE workspace = new.id
        ON CONFLICT DO NOTHING;
END;
CREATE TRIGGER sync_record_forgotten AFTER INSERT ON forgotten BEGIN
    INSERT INTO unsynced SELECT network, new.id FROM chains WHERE true ON CONFLICT DO NOTHING;
    DELETE FROM mirrors WHERE id = new.id;
    UPDATE placements SET retry_at = NULL
        WHERE network IN (SELECT network FROM chains) AND id = new.id;
END;
CREATE TRIGGER sync_entity_placed AFTER INSERT ON placements BEGIN
    INSERT INTO unsynced SELECT new.network, new.id
        UNION SELECT new.network, id FROM records WHERE conversation = new.id
        ON CONFLICT DO NOTHING;
END;
CREATE TRIGGER sync_entity_gone AFTER DELETE ON placements BEGIN
    INSERT INTO unsynced SELECT old.network, old.id
        UNION SELECT network, id FROM tombstones WHERE network = old.network AND page = old.id
        ON CONFLICT DO NOTHING;
    DELETE FROM tombstones WHERE network = old.network AND page = old.id;
END;
CREATE TRIGGER sync_blob_stored AFTER INSERT ON mirrors BEGIN
    INSERT INTO unsynced VALUES (new.network, new.id) ON CONFLICT DO NOTHING;
END;
CREATE TRIGGER sync_blob_gone AFTER DELETE ON mirrors BEGIN
    INSERT INTO unsynced VALUES (old.network, old.id) ON CONFLICT DO NOTHING;
END;
