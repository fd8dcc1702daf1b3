# Each pair of an auction and a bidder, once.
pair:
  from: bids
  plugin: jq
  with: {filter: "{auction, bidder}"}
result:
  from: pair
  plugin: dedupe
  partition-by: [.auction, .bidder]
  with: {key: "[.auction, .bidder]", window: 1h}
  drop: [duplicate]
