# Adds its customer to each order, sums the orders by country and hour, and pairs them with their payments.
sources:
  orders:
    file: {path: orders.jsonl}
  payments:
    file: {path: payments.jsonl}
  customer-file:
    file: {path: customers.csv, format: csv}
tables:
  customers: {from: customer-file, key: .id}
processors:
  order:
    from: orders
    plugin: lookup
    allow: {tables: [customers]}
    with: {table: customers, key: .customer_id, into: customer, missing: keep}
    drop: [unmatched]
  revenue:
    from: order
    plugin: window
    partition-by: .customer.country // "unknown"
    event-time: {from: .at, grace: 5m}
    with:
      size: 1h
      values: {orders: count, amount: sum(.amount)}
  paid:
    from: [order, payments]
    plugin: join
    partition-by: {order: .id, payments: .order_id}
    event-time: {from: .at, grace: 5m}
    with: {within: 15m}
  summary:
    from: [paid, paid.unmatched]
    plugin: jq
    with: {filter: "{order: .order.id, name: .order.customer.name, payment: .payments.order_id, method: .payments.method}"}
sinks:
  revenue-file:
    from: revenue
    file: {path: out/revenue.jsonl}
  payment-file:
    from: summary
    file: {path: out/payments.jsonl}
  late-file:
    from: [revenue.late, paid.late]
    file: {path: out/late.jsonl}
