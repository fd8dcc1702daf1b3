-- The tables of headrace.db, but for those that format 2 adds, which are in provisional.rs and sensitive.rs.
-- Times are milliseconds since 1970.

-- One row: where the last run's ids began, and when, in nanoseconds.
CREATE TABLE last_run (first_id INTEGER NOT NULL, started INTEGER NOT NULL);
INSERT INTO last_run VALUES (0, 0);

CREATE TABLE bookmarks (
    node TEXT NOT NULL,
    of_source INTEGER NOT NULL,
    name TEXT NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (node, of_source, name)
) WITHOUT ROWID;

-- One for each node with state. Its files are in state/ID, which exists before this row does.
CREATE TABLE state_trees (
    id INTEGER PRIMARY KEY,
    node TEXT NOT NULL UNIQUE,
    -- The tree's size after expired keys were last removed from all of it, and when that was.
    swept_size INTEGER NOT NULL,
    swept_at INTEGER NOT NULL
);

-- Writes that may not be in their tree's files yet. Applying them twice does no harm.
CREATE TABLE state_writes (id INTEGER PRIMARY KEY, tree INTEGER NOT NULL, writes BLOB NOT NULL);

-- Records that wait for a node. SQLite rewrites a whole row to change a column, so what changes
-- is here, and the records themselves are in queue_bodies, under the same id.
CREATE TABLE queue_entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    node TEXT NOT NULL,
    lane TEXT NOT NULL,
    records INTEGER NOT NULL,
    -- A record whose content is a blob has an entry to itself.
    blob INTEGER,
    histories BLOB NOT NULL
);
CREATE INDEX queue_order ON queue_entries (node, lane, id, records);
CREATE INDEX queue_blobs ON queue_entries (blob) WHERE blob IS NOT NULL;
CREATE TABLE queue_bodies (id INTEGER PRIMARY KEY, body BLOB NOT NULL);

CREATE TABLE failures (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    at INTEGER NOT NULL,
    node TEXT NOT NULL,
    kind TEXT NOT NULL,
    lane TEXT NOT NULL,
    flowfile INTEGER NOT NULL,
    -- What it counts against the limit, its blob included.
    size INTEGER NOT NULL,
    blob INTEGER,
    record BLOB NOT NULL
);
CREATE INDEX failure_blobs ON failures (blob) WHERE blob IS NOT NULL;

-- One row.
CREATE TABLE failure_totals (records INTEGER NOT NULL, size INTEGER NOT NULL);
INSERT INTO failure_totals VALUES (0, 0);
CREATE TRIGGER failure_added AFTER INSERT ON failures BEGIN
    UPDATE failure_totals SET records = records + 1, size = size + new.size;
END;
CREATE TRIGGER failure_removed AFTER DELETE ON failures BEGIN
    UPDATE failure_totals SET records = records - 1, size = size - old.size;
END;
