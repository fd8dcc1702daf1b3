# Each bid, with a value from a table.
enriched:
  from: bids
  plugin: lookup
  allow: {tables: [rows]}
  with: {table: rows, key: .auction % 10000, into: side}
  drop: [unmatched]
result:
  from: enriched
  plugin: jq
  with: {filter: "{auction, bidder, price, value: .side.value}"}
