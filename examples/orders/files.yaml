# Orders from a file: decode, deduplicate, convert, persist, and publish on standard output.
#
#   headrace run examples/orders/files.yaml --fresh

defaults:
  penalty: 100ms

sources:
  orders:
    file: {path: orders.jsonl}

processors:
  decode:
    from: orders
    plugin: jq
    with:
      filter: '{id, placed, customer: .customer.name, items, coupon}'
  fresh:
    from: decode
    plugin: dedupe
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
    file: {path: "-"}
  rejected:
    file: {path: out/rejected, format: whole, name: "line-{{file.line}}.{{error.kind}}", on-conflict: replace}

failures: rejected
