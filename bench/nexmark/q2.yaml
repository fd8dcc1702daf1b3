# The bids for some auctions.
result:
  from: bids
  plugin: jq
  with: {filter: "select(.auction % 123 == 0) | {auction, price}"}
