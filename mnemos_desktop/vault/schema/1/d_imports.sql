CREATE TABLE imports (id INTEGER PRIMARY KEY AUTOINCREMENT, body TEXT NOT NULL);

-- What each import added. `state` tells whether the user has changed it since.
CREATE TABLE imported (
    row INTEGER PRIMARY KEY,                -- its row in `records`
    import INTEGER NOT NULL,
    state TEXT NOT NULL
);
CREATE INDEX imported_by ON imported (import);

-- Forgotten only because an import was undone, so importing may bring them back.
CREATE TABLE undone (id TEXT PRIMARY KEY) WITHOUT ROWID;
