-- Every snapshot that this vault has taken, or seen a head point to.
CREATE TABLE snapshots (
    network TEXT NOT NULL,
    blob_id TEXT NOT NULL,
    heard_at INTEGER NOT NULL,
    retry_at INTEGER DEFAULT 0,             -- NULL once it has been merged
    kept TEXT,                              -- its parts, if this vault has taken on their renewal
    PRIMARY KEY (network, blob_id)
) WITHOUT ROWID;

-- What each segment on the shelf holds.
CREATE TABLE segment_lines (
    network TEXT NOT NULL,
    id TEXT NOT NULL,
    segment INTEGER NOT NULL,
    changed INTEGER NOT NULL,               -- as in `records`; 0 if older; -1 for a forgotten id
    vector INTEGER NOT NULL,
    PRIMARY KEY (network, id, segment, changed)
) WITHOUT ROWID;
CREATE INDEX segment_lines_segment ON segment_lines (segment);

CREATE TABLE segments (
    segment INTEGER PRIMARY KEY AUTOINCREMENT,
    network TEXT NOT NULL,
    sha256 TEXT NOT NULL,
    size INTEGER NOT NULL,
    UNIQUE (network, sha256)
);
