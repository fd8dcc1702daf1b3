# The auction with the most bids in the last 10 seconds, every 2 seconds.
counts:
  from: bids
  plugin: window
  partition-by: .auction
  event-time: {grace: 4s}
  with: {size: 10s, step: 2s, values: {bids: count}}
  drop: [late]
hottest:
  from: counts
  plugin: window
  partition-by: .end
  with: {size: 2s, values: {top: top(1; .bids)}}
  drop: [late]
result:
  from: hottest
  plugin: jq
  with: {filter: ".top[0] | {key, end, bids}"}
