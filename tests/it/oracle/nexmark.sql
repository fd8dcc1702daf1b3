-- Nexmark's queries in plain SQL, over the files that examples/nexmark/generate writes.

CREATE TABLE persons AS FROM 'data/persons.jsonl';
CREATE TABLE auctions AS FROM 'data/auctions.jsonl';
CREATE TABLE bids AS FROM 'data/bids.jsonl';
CREATE TABLE side AS FROM 'data/side.csv';
CREATE MACRO round_down(t, step) AS t // step * step;
CREATE MACRO rfc3339(t) AS replace(strftime(epoch_ms(t), '%Y-%m-%dT%H:%M:%S.%gZ'), '.000', '');

CREATE VIEW q3 AS
SELECT name, city, state, auctions.id AS auction
FROM auctions JOIN persons ON seller = persons.id
WHERE category = 10 AND state IN ('or', 'id', 'ca');

CREATE VIEW q5 AS
SELECT auction, count(*) AS bids, rfc3339(finish) AS "end"
FROM (SELECT auction, round_down(date_time, 2000) + 2000 * step AS finish FROM bids, range(1, 6) AS steps(step))
GROUP BY auction, finish
QUALIFY count(*) = max(count(*)) OVER (PARTITION BY finish);

CREATE VIEW q7 AS
SELECT auction, bidder, price, date_time FROM bids
QUALIFY price = max(price) OVER (PARTITION BY round_down(date_time, 10000));

CREATE VIEW q8 AS
SELECT id, name, rfc3339(round_down(date_time, 10000)) AS start FROM persons
WHERE EXISTS (
    FROM auctions
    WHERE seller = persons.id AND round_down(auctions.date_time, 10000) = round_down(persons.date_time, 10000));

CREATE VIEW q11 AS
WITH spaced AS (
    SELECT bidder, date_time, date_time - lag(date_time) OVER (PARTITION BY bidder ORDER BY date_time) AS pause FROM bids
), numbered AS (
    SELECT *, count(*) FILTER (pause >= 10000) OVER (PARTITION BY bidder ORDER BY date_time) AS session FROM spaced
)
SELECT bidder, count(*) AS bids, rfc3339(min(date_time)) AS start, rfc3339(max(date_time) + 10000) AS "end"
FROM numbered GROUP BY bidder, session;

CREATE VIEW q13 AS
SELECT auction, bidder, price, date_time, value FROM bids JOIN side ON auction % 10000 = key;

CREATE MACRO output(name, content) AS json_object('output', name, 'due', 0, 'content', to_json(content)::VARCHAR);
SELECT output('q3', q3) FROM q3
UNION ALL SELECT output('q5', q5) FROM q5
UNION ALL SELECT output('q7', q7) FROM q7
UNION ALL SELECT output('q8', q8) FROM q8
UNION ALL SELECT output('q11', q11) FROM q11
UNION ALL SELECT output('q13', q13) FROM q13;
