# The bids in each of a bidder's sessions.
result:
  from: bids
  plugin: window
  partition-by: .bidder
  event-time: {grace: 4s}
  with: {gap: 10s, values: {bids: count}}
  drop: [late]
