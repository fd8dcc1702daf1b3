# Each bid, with a value from a side input.
sources:
  bids:
    file: {path: data/bids.jsonl}
  side-file:
    file: {path: data/side.csv, format: csv}
tables:
  side: {from: side-file, key: .key}
processors:
  enriched:
    from: bids
    plugin: lookup
    allow: {tables: [side]}
    with: {table: side, key: .auction % 10000, into: side}
    drop: [unmatched]
  result:
    from: enriched
    plugin: jq
    with: {filter: "{auction, bidder, price, date_time, value: .side.value}"}
sinks:
  print:
    from: result
    file: {path: "-"}
