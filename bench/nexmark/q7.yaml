# The highest bid of each 10 seconds.
highest:
  from: bids
  plugin: window
  partition-by: '"all"'
  event-time: {grace: 4s}
  with: {size: 10s, values: {top: top(1; .price)}}
  drop: [late]
result:
  from: highest
  plugin: jq
  with: {filter: ".top[0] | {auction, bidder, price}"}
