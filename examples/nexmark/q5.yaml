# Which auctions have had the most bids in the last 10 seconds? The answer comes every 2 seconds.
sources:
  bids:
    file: {path: data/bids.jsonl}
processors:
  counts:
    from: bids
    plugin: window
    partition-by: .auction
    event-time: {from: .date_time, grace: 4s}
    with: {size: 10s, step: 2s, values: {bids: count}}
    drop: [late]
  # A count's timestamp is just before its window's end, so each of these windows has the counts of one end.
  most:
    from: counts
    plugin: window
    partition-by: .end
    with: {size: 2s, values: {bids: max(.bids)}}
    drop: [late]
  # `top(1; .bids)` in `most` would give one auction. The join gives all that have the most bids.
  hottest:
    from: [counts, most]
    plugin: join
    partition-by: [.end, .bids]
    with: {within: 1s}
    drop: [late, unmatched]
  result:
    from: hottest
    plugin: jq
    with: {filter: ".counts | {auction: (.key | tonumber), bids, end}"}
sinks:
  print:
    from: result
    file: {path: "-"}
