# Which bids are the highest of each 10 seconds?
sources:
  bids:
    file: {path: data/bids.jsonl}
processors:
  highest:
    from: bids
    plugin: window
    partition-by: '"all"'
    event-time: {from: .date_time, grace: 4s}
    with: {size: 10s, values: {price: max(.price)}}
    drop: [late]
  # `top(1; .price)` in `highest` would give one bid. The join gives all that have the highest price.
  winners:
    from: [bids, highest]
    plugin: join
    partition-by:
      bids: [.price, (.date_time / 10000 | floor) * 10]
      highest: [.price, .start | fromdate]
    event-time: {from: {bids: .date_time, highest: $timestamp}, grace: 4s}
    with: {within: 10s}
    drop: [late, unmatched]
  result:
    from: winners
    plugin: jq
    with: {filter: ".bids | {auction, bidder, price, date_time}"}
sinks:
  print:
    from: result
    file: {path: "-"}
