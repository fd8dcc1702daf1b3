# How many bids does a user make in each session? A session ends after 10 seconds with no bid.
sources:
  bids:
    file: {path: data/bids.jsonl}
processors:
  sessions:
    from: bids
    plugin: window
    partition-by: .bidder
    event-time: {from: .date_time, grace: 4s}
    with: {gap: 10s, values: {bids: count}}
    drop: [late]
  result:
    from: sessions
    plugin: jq
    with: {filter: "{bidder: (.key | tonumber), bids, start, end}"}
sinks:
  print:
    from: result
    file: {path: "-"}
