-- The tables of provenance.db, but for the one in departures.rs.

-- The steps of a fraction of a second, compressed. Their order is the order of events.
CREATE TABLE chunks (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    -- Of the last step, in milliseconds since 1970.
    at INTEGER NOT NULL,
    -- The lowest and the highest id of the steps' inputs.
    low INTEGER NOT NULL,
    high INTEGER NOT NULL,
    steps BLOB NOT NULL
);

-- Which chunks have the records that came from where: a topic, a partition and offsets; a file's
-- name, its folder and lines; or a node that was given ticks.
CREATE TABLE origins (
    chunk INTEGER NOT NULL,
    kind INTEGER NOT NULL,
    name TEXT NOT NULL,
    part TEXT NOT NULL,
    low INTEGER NOT NULL,
    high INTEGER NOT NULL,
    PRIMARY KEY (chunk, kind, name, part)
) WITHOUT ROWID;
