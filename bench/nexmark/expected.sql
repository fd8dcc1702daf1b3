-- What each query must write, as `line`. A row that is not `due` may be missing: either its window is still open at the
-- end of the input, or it ties with another row.

CREATE VIEW persons AS FROM 'events/data/persons.jsonl';
CREATE VIEW auctions AS FROM 'events/data/auctions.jsonl';
CREATE VIEW bids AS FROM 'events/data/bids.jsonl';
CREATE VIEW side AS FROM 'events/data/side.csv';
CREATE MACRO round_down(t, step) AS t // step * step;
CREATE MACRO rfc3339(t) AS replace(strftime(epoch_ms(t), '%Y-%m-%dT%H:%M:%S.%gZ'), '.000', '');
-- `closing_ms` is how long after its end a window must have closed, which depends on the contender's grace.
CREATE MACRO has_closed(finish) AS finish < (SELECT max(date_time) FROM bids) - getvariable('closing_ms');

CREATE VIEW q0 AS
SELECT line, true AS due FROM read_csv('events/data/bids.jsonl', columns = {line: 'VARCHAR'}, delim = e'\t', quote = '', header = false);

CREATE VIEW q2 AS
SELECT to_json({auction: auction, price: price}) AS line, true AS due FROM bids WHERE auction % 123 = 0;

CREATE VIEW sum AS
SELECT to_json({key: bidder::VARCHAR, start: rfc3339(start), "end": rfc3339(start + 60000), total: sum(price)::BIGINT}) AS line,
       has_closed(start + 60000) AS due
FROM (SELECT *, round_down(date_time, 60000) AS start FROM bids) GROUP BY bidder, start;

CREATE VIEW q5 AS
WITH counts AS (
    SELECT auction, finish, count(*) AS bids
    FROM (SELECT auction, round_down(date_time, 2000) + 2000 * step AS finish FROM bids, range(1, 6) AS steps(step))
    GROUP BY auction, finish
    QUALIFY count(*) = max(count(*)) OVER (PARTITION BY finish)
)
SELECT to_json({key: auction::VARCHAR, "end": rfc3339(finish), bids: bids}) AS line,
       has_closed(finish) AND count(*) OVER (PARTITION BY finish) = 1 AS due
FROM counts;

CREATE VIEW q7 AS
WITH highest AS (
    SELECT auction, bidder, price, round_down(date_time, 10000) + 10000 AS finish FROM bids
    QUALIFY price = max(price) OVER (PARTITION BY round_down(date_time, 10000))
)
SELECT to_json({auction: auction, bidder: bidder, price: price}) AS line,
       has_closed(finish) AND count(*) OVER (PARTITION BY finish) = 1 AS due
FROM highest;

CREATE VIEW q8 AS
SELECT to_json({id: persons.id, name: name, reserve: reserve}) AS line, true AS due
FROM persons JOIN auctions ON seller = persons.id WHERE abs(persons.date_time - auctions.date_time) <= 10000;

CREATE VIEW q11 AS
WITH spaced AS (
    SELECT bidder, date_time, date_time - lag(date_time) OVER (PARTITION BY bidder ORDER BY date_time) AS pause FROM bids
), numbered AS (
    SELECT *, count(*) FILTER (pause >= 10000) OVER (PARTITION BY bidder ORDER BY date_time) AS session FROM spaced
)
SELECT to_json({key: bidder::VARCHAR, start: rfc3339(min(date_time)), "end": rfc3339(max(date_time) + 10000), bids: count(*)}) AS line,
       has_closed(max(date_time) + 10000) AS due
FROM numbered GROUP BY bidder, session;

CREATE VIEW q13 AS
SELECT to_json({auction: auction, bidder: bidder, price: price, value: value}) AS line, true AS due
FROM bids JOIN side ON auction % 10000 = key;

CREATE VIEW dedupe AS
SELECT to_json({auction: auction, bidder: bidder}) AS line, true AS due FROM bids GROUP BY auction, bidder;
