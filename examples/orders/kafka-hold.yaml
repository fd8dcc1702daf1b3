# Orders from Kafka. One that fails stays queued and is tried after each penalty, and its
# partition's offset is not committed past it. Fix the flow while it runs, and it goes through.

defaults:
  penalty: 5s
  hold: all

sources:
  orders:
    kafka: {brokers: "${BROKERS:-127.0.0.1:19092}", topics: [orders], group: orders-held}

processors:
  decode:
    from: orders
    plugin: jq
    with:
      filter: '{id, placed, customer: .customer.name, items, coupon}'
  fresh:
    from: decode
    plugin: dedupe
    # The topic is keyed by id, so duplicates share a partition. If they did not, this would be `.id`.
    partition-by: lane
    with: {key: .id, window: 1h}
    drop: [duplicate]
  # Stands for your own plugin, with a bug that one order sets off.
  discount:
    from: fresh
    plugin: fault
    with: {action: trap, match: POISON}
  convert:
    from: discount
    plugin: jq
    with:
      filter: '{id, customer, placed: (.placed | todate), cents: (.items | map(.count * .cents) | add)}'
  # Only an order that is in the database gets here.
  message:
    from: persist
    plugin: jq
    with:
      filter: '{event: "order-accepted", order: .id, customer, cents}'
      key: .customer

sinks:
  persist:
    from: convert
    sql:
      url: sqlite:out/orders.db
      setup: CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, customer TEXT, placed TEXT, cents INTEGER)
      table: orders
      key: id
  publish:
    from: message
    kafka: {brokers: "${BROKERS:-127.0.0.1:19092}", topic: orders-accepted}
