-- The tables of both the source and its copy.
CREATE EXTENSION hstore;
CREATE EXTENSION ltree;
CREATE TYPE mood AS ENUM ('glad', 'sad');

CREATE TABLE kinds (
    id bigint PRIMARY KEY,
    day date, days date[], clock time, clock3 time(3), zoned_clock timetz,
    moment timestamp, moment3 timestamp(3), zoned timestamptz, span interval,
    price numeric(30, 4), prices numeric(10, 2)[], amount numeric, cash money, ratio float8,
    doc jsonb, docs jsonb[], pairs hstore, scan bytea, scans bytea[],
    name text, tag uuid, path ltree, feeling mood, place point, ok boolean
);

-- Large values are kept out of line, so an update that leaves them alone does not carry them.
CREATE TABLE large (
    id int PRIMARY KEY, views int,
    body text NOT NULL, doc jsonb, scan bytea, pairs hstore,
    tags text[], docs jsonb[], scans bytea[], counts int[], totals bigint[], days date[], ids uuid[]
) WITH (toast_tuple_target = 128);

CREATE TABLE dated (id date PRIMARY KEY);
