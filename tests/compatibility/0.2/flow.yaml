name: orders
sources:
  events:
    kafka:
      brokers: ${BROKERS}
      topics: ${INPUT}
      group: ${GROUP}
      aws-iam: {region: eu-west-1, profile: orders, role: "arn:aws:iam::123456789012:role/orders"}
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
