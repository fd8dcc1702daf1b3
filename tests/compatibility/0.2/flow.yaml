name: orders
guest-memory: 512MiB
defaults:
  probation: 30m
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
  sales:
    file: {path: sales.jsonl}
  part-changes:
    postgres: {url: "postgres://localhost/shop", tables: [public.parts], slot: parts, unchanged: omit, truncate: skip, json: text}
    drop: [success]
  price-list:
    file: {path: prices.jsonl, multiline: {start: '^\{', wait: 2s}}
  backup:
    archive:
      url: s3://bucket/backup
      endpoint: https://s3.example.com
      region: eu-west-1
      profile: orders
      role: arn:aws:iam::123456789012:role/orders
      format: lines
      follow: true
      interval: 1m
      max-record: 1MiB
tables:
  customers: {from: customer-log, key: .id, sensitive: true, drop: [failure]}
  prices: {from: price-list, key: .item}
processors:
  enrich:
    from: events
    hold: all
    plugin: lookup
    probation: off
    allow: {tables: [customers]}
    with: {table: customers, key: .customer_id, into: customer}
    drop: [success, unmatched]
  rust:
    from: sales
    plugin: ./rust.wasm
    partition-by: .item
    event-time: {from: .at, unit: s, grace: 1s, idle: 1h, ahead: 1d}
    allow: {tables: [prices]}
  c:
    from: sales
    plugin: ./c.wasm
    partition-by: {sales: .item}
    event-time: {from: {sales: .at}, unit: s, grace: 1s}
    allow: {tables: [prices]}
sinks:
  from-rust:
    from: rust
    file: {path: rust.txt}
  from-c:
    from: c
    file: {path: c.txt}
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
  lake:
    from: backup
    archive:
      url: s3://bucket/lake
      endpoint: https://s3.example.com
      region: eu-west-1
      profile: orders
      role: arn:aws:iam::123456789012:role/orders
      folders: day=%Y-%m-%d
      format: csv
      columns: {id: string}
      compression: gzip
      formulas: keep
      roll: {size: 1MiB, age: 1m}
