# What each bidder has bid in each minute.
result:
  from: bids
  plugin: window
  partition-by: .bidder
  event-time: {grace: 4s}
  with: {size: 1m, values: {total: sum(.price)}}
  drop: [late]
