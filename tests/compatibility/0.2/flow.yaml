name: orders
defaults:
  allow: {tables: [customers]}
sources:
  events:
    kafka:
      brokers: ${BROKERS}
      topics: ${INPUT}
      group: ${GROUP}
      aws-iam: {region: eu-west-1, profile: orders, role: "arn:aws:iam::123456789012:role/orders"}
  customer-log:
    kafka: {brokers: "${BROKERS}", topics: customers}
tables:
  customers: {from: customer-log, key: .id, sensitive: true, drop: [failure]}
processors:
  enrich:
    from: events
    hold: all
    plugin: lookup
    allow: {tables: [customers]}
    with: {table: customers, key: .customer_id, into: customer}
    drop: [success, unmatched]
sinks:
  publish:
    from: events
    hold: all
    kafka:
      brokers: ${BROKERS}
      topic: ${OUTPUT}
      aws-iam: {region: eu-west-1, profile: orders, role: "arn:aws:iam::123456789012:role/orders"}
  replica:
    from: events
    hold: all
    sql: {url: "postgres://localhost/replica", table: parts, key: [id], strict: true}
