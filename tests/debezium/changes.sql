-- What happened at the source while Debezium 3.3.1 read it, with its default settings, into events.jsonl.zst.
INSERT INTO kinds VALUES (
    9007199254740993,
    '2024-02-29', '{1969-12-31,NULL,2024-02-29}', '13:04:05.000006', '00:00:00.007', '13:04:05.25+00',
    '2024-02-29 13:04:05.000006', '2024-02-29 13:04:05.07', '2024-02-29 13:04:05.000006+02', '1 hour',
    12345678901234567890123456.7891, '{0.05,NULL,-1.28}', 0.000000000000000000001, 1234.56, 0.1,
    '{"n": 12345678901234567890.10}', ARRAY['[1, 2]', '"a \"b\""', NULL, 'null']::jsonb[],
    'a=>"b \"c\"", d=>NULL', '\x0102ff', ARRAY['\x00', NULL, '']::bytea[],
    'Zoë', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'a.b', 'glad', '(1.5,-2)', true
);
INSERT INTO kinds (id, day, clock, moment, moment3, span, price, amount, cash, doc, scan, name, pairs, path) VALUES
    (2, '1969-12-31', '24:00', '1969-12-31 23:59:59.999999', '1900-01-01 00:00:00.001', '-0.000001 s',
     -0.0001, -32768, -0.01, 'null', '', '', '', ''),
    (3, '9999-12-31', '00:00', '9999-12-31 23:59:59.999999', '1970-01-01', '1000:00:00.5',
     0, 100000000000000000000000000000000000000000, 0, '"{\"a\": 1}"', NULL, NULL, NULL, NULL);
INSERT INTO kinds (id, day, moment, moment3, zoned, doc) VALUES
    (4, 'infinity', 'infinity', 'infinity', 'infinity', '42'),
    (5, '-infinity', '-infinity', '-infinity', '-infinity', '"text"'),
    (6, '0044-03-15 BC', '0044-03-15 10:00 BC', '1500-01-01', '0044-03-15 10:00+00 BC', '[]');

INSERT INTO large
SELECT 1, 1, string_agg(word, ''), jsonb_agg(word), decode(string_agg(word, ''), 'hex'), hstore(array_agg(word), array_agg(word)),
       array_agg(word), array_agg(to_jsonb(word)), array_agg(decode(word, 'hex')), array_agg(n), array_agg(n::bigint),
       array_agg(date '2000-01-01' + n), array_agg(word::uuid)
FROM generate_series(1, 40) AS n, md5(n::text) AS word;
UPDATE large SET views = 2;

INSERT INTO dated VALUES ('2024-02-28'), ('2024-02-29');
DELETE FROM dated WHERE id = '2024-02-28';
