-- What the nodes in processors.yaml must give for input.jsonl, by the rules in docs/streams.md.
-- All times are milliseconds since 1970.

SET TimeZone = 'UTC';
CREATE MACRO minutes(n) AS n::BIGINT * 60000;
CREATE MACRO round_down(t, step) AS t // step * step;
CREATE MACRO rfc3339(t) AS replace(strftime(epoch_ms(t), '%Y-%m-%dT%H:%M:%S.%gZ'), '.000', '');
CREATE MACRO time_of(text) AS coalesce(try_cast(text AS BIGINT), epoch_ms(try_cast(text AS TIMESTAMPTZ)));

-- A record's rank is its place among all origins.
CREATE TABLE input AS
SELECT lane, position, row_number() OVER (ORDER BY lane, position) AS rank, content::JSON AS content
FROM read_json('input.jsonl', columns = {lane: 'INTEGER', position: 'INTEGER', content: 'VARCHAR'});

CREATE TABLE orders AS
SELECT *,
    time_of(content ->> 'at') AS t,
    content ->> 'shop' AS shop,
    (content ->> 'stars')::INTEGER AS stars,
    try_cast(content ->> 'price' AS DECIMAL(12, 2)) AS price,
    -- DuckDB's JSON functions would read this number as a double.
    try_cast(regexp_extract(content::VARCHAR, '"long":([-0-9.]+)', 1) AS DECIMAL(38, 6)) AS long
FROM input WHERE (content ->> 'kind') = 'order';

-- Each record that is sent to a node, with its partition value and its time there.
CREATE TABLE sent AS
SELECT node, 'orders' AS entry, lane, position, rank, content, shop AS key, t
FROM orders, unnest(['hours', 'hops', 'sessions']) AS nodes(node)
UNION ALL
SELECT 'days', 'orders', lane, position, rank, content, json_array(shop, coalesce(stars > 2, false))::VARCHAR, t
FROM orders
UNION ALL
SELECT 'trips', 'parcels', lane, position, rank,
    json_object('id', content -> 'id', 'user', content -> 'user', 'at', t), content ->> 'user', t
FROM (SELECT * EXCLUDE (t), unnest((content -> 'parcels')::BIGINT[]) AS t FROM orders)
UNION ALL
SELECT 'openers', 'orders', lane, position, rank, content, coalesce(content ->> 'note', content ->> 'id'), t FROM orders
UNION ALL
SELECT 'paid', 'orders', lane, position, rank, content, content ->> 'basket', t FROM orders
UNION ALL
SELECT 'paid', 'payments', lane, position, rank, content, content ->> 'pays', time_of(content ->> 'when')
FROM input WHERE (content ->> 'kind') = 'payment';

-- A record with no partition value, or no time between 1973 and an hour from now, never arrives.
CREATE MACRO arrives(key, t) AS
    key IS NOT NULL AND coalesce(t BETWEEN epoch_ms(TIMESTAMP '1973-01-01') AND epoch_ms(now()) + minutes(60), false);

-- Its mark is the highest time among the earlier source records of its lane, less the grace.
CREATE TABLE arrived AS
SELECT *, coalesce(max(t) OVER earlier - minutes(30), 0) AS mark
FROM sent WHERE arrives(key, t)
WINDOW earlier AS (PARTITION BY node, lane ORDER BY position RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING);

-- A price that is no number moves the mark as any record does, and then fails in the nodes that sum it.
CREATE MACRO is_summable(node, content) AS
    node IN ('trips', 'paid', 'openers') OR (content ->> 'price') IS DISTINCT FROM 'free';
CREATE TABLE failed AS
SELECT node, content FROM sent WHERE NOT arrives(key, t) OR NOT is_summable(node, content);
DELETE FROM arrived WHERE NOT is_summable(node, content);

-- Each record with each of the fixed windows that its time is in.
CREATE MACRO berlin_midnight(t, days) AS epoch_ms(
    (date_trunc('day', epoch_ms(t)::TIMESTAMPTZ AT TIME ZONE 'Europe/Berlin')::TIMESTAMP + to_days(days))
    AT TIME ZONE 'Europe/Berlin');
CREATE TABLE placed AS
SELECT *, round_down(t, minutes(60)) AS start, start + minutes(60) AS finish FROM arrived WHERE node = 'hours'
UNION ALL
SELECT arrived.*, round_down(t, minutes(40)) - minutes(40) * back AS start, start + minutes(100) AS finish
FROM arrived, range(5) AS steps(back) WHERE node = 'hops' AND t < finish
UNION ALL
SELECT *, berlin_midnight(t, 0), berlin_midnight(t, 1) FROM arrived WHERE node = 'days';

CREATE TABLE late AS
SELECT DISTINCT node, rank, t, content FROM placed WHERE finish <= mark
UNION ALL
SELECT node, rank, t, content FROM arrived WHERE node IN ('sessions', 'trips', 'paid', 'openers') AND t < mark;

-- Each record that counts, with each window or session that it counts in.
CREATE TABLE counted AS
WITH spaced AS (
    SELECT *, CASE node WHEN 'sessions' THEN minutes(15) ELSE minutes(120) END AS gap,
        t - lag(t) OVER (PARTITION BY node, key ORDER BY t) AS pause
    FROM arrived WHERE node IN ('sessions', 'trips') AND t >= mark
), numbered AS (
    SELECT *, count(*) FILTER (pause >= gap) OVER (PARTITION BY node, key ORDER BY t) AS session FROM spaced
)
SELECT node, key, rank, t, min(t) OVER whole AS start, max(t) OVER whole + gap AS finish
FROM numbered WINDOW whole AS (PARTITION BY node, key, session)
UNION ALL
SELECT node, key, rank, t, start, finish FROM placed ANTI JOIN late USING (node, rank);

CREATE TABLE windows AS
SELECT node, key, start, finish,
    count(*) AS n,
    count(price) AS priced,
    sum(price) AS total,
    sum(long) AS long,
    min(price) AS lowest,
    max(price) AS highest,
    -- Both integers are exact as doubles, so their quotient is the nearest double.
    sum((price * 100)::BIGINT)::DOUBLE / nullif(count(price) * 100, 0)::DOUBLE AS mean,
    first(content ->> 'note' ORDER BY counted.t, rank) FILTER ((content ->> 'note') IS NOT NULL) AS earliest,
    last(content ->> 'note' ORDER BY counted.t, rank) FILTER ((content ->> 'note') IS NOT NULL) AS latest,
    count(DISTINCT content ->> 'user') AS users,
    coalesce((list(content::VARCHAR ORDER BY stars DESC, counted.t, rank) FILTER (stars IS NOT NULL))[:2], []) AS top,
    sum((content ->> 'id')::BIGINT) AS ids
FROM counted JOIN orders USING (rank)
GROUP BY ALL;

CREATE TABLE joined AS
WITH timely AS (SELECT * FROM arrived WHERE node = 'paid' AND t >= mark)
SELECT coalesce(o.key, p.key) AS key, greatest(o.t, p.t) AS t, o.content AS orders, p.content AS payments,
    o.key IS NOT NULL AND p.key IS NOT NULL AS is_pair
FROM (SELECT * FROM timely WHERE entry = 'orders') AS o
FULL JOIN (SELECT * FROM timely WHERE entry = 'payments') AS p ON o.key = p.key AND abs(o.t - p.t) <= minutes(45);

-- JSON is put together as text, since DuckDB's own functions would round the long numbers in a record.
CREATE MACRO window_json(key, start, finish, members) AS
    rtrim(json_object('key', key, 'start', rfc3339(start), 'end', rfc3339(finish)), '}') || ',' || members || '}';
CREATE MACRO member(name, value) AS '"' || name || '":' || coalesce(value::VARCHAR, 'null');

-- `due` is the source lanes' mark at which a record comes out, or 0 if it waits for none.
CREATE TABLE expected AS
SELECT node AS output, finish AS due, key, finish - 1 AS timestamp, window_json(key, start, finish, concat_ws(',',
    member('n', n), member('priced', priced), member('sum', total), member('long', long), member('min', lowest),
    member('max', highest), member('mean', mean), member('first', to_json(earliest)), member('last', to_json(latest)),
    member('users', users), member('top', '[' || coalesce(array_to_string(top, ','), '') || ']'))) AS content
FROM windows WHERE node <> 'trips'
UNION ALL
SELECT node, finish, key, finish - 1, window_json(key, start, finish, concat_ws(',', member('n', n), member('ids', ids)))
FROM windows WHERE node = 'trips'
UNION ALL
-- Windows have no origin, so of two with the same time, the one with the lower value is the first.
SELECT 'shifts', shift + minutes(480), letters, shift + minutes(480) - 1,
    window_json(letters, shift, shift + minutes(480), concat_ws(',',
        member('hours', count(*)), member('n', sum(n)), member('long', sum(long)), member('most', max(n)),
        member('opener', to_json(first(key ORDER BY finish, key)))))
FROM (SELECT *, length(key)::VARCHAR AS letters, round_down(finish - 1, minutes(480)) AS shift FROM windows)
WHERE node = 'hours' GROUP BY letters, shift
UNION ALL
SELECT if(is_pair, 'paid', 'paid.unmatched'), if(is_pair, 0, t + minutes(45) + 1), key, t,
    '{' || member('orders', orders) || ',' || member('payments', payments) || '}'
FROM joined
UNION ALL
SELECT 'outcomes', hour + minutes(60 + 45), shop, hour + minutes(60) - 1,
    window_json(shop, hour, hour + minutes(60), concat_ws(',',
        member('n', count(*)), member('orders', count(orders)), member('payments', count(payments))))
FROM (SELECT *, coalesce(orders ->> 'shop', 'none') AS shop, round_down(t, minutes(60)) AS hour FROM joined)
GROUP BY shop, hour
UNION ALL
SELECT node || '.late', 0, NULL, NULL, content::VARCHAR FROM late
UNION ALL
SELECT node || '.failure', 0, NULL, NULL, content::VARCHAR FROM failed;

INSERT INTO expected
SELECT 'openers', due, arrived.key, greatest(t, timestamp),
    '{' || member('orders', arrived.content) || ',' || member('hours', expected.content) || '}'
FROM arrived JOIN expected ON arrived.key = (expected.content ->> 'first') AND abs(t - timestamp) <= minutes(55)
WHERE node = 'openers' AND t >= mark AND output = 'hours';

SELECT to_json(expected) FROM expected;
