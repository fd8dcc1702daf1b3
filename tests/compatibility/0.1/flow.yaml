# Uses every key. A CSV row goes to SQLite and SFTP, and a Kafka record through both plugins to Kafka and a file.
delivery: at-least-once
in-flight: 64MiB
failure-store: {size: 10MB}
provenance: {enabled: true, size: 16 MiB, age: 1 day}
failures: failed

defaults:
  <<: &settings
    penalty: [10ms, 1 sec]
    attempts: 2
    hold: [timeout, memory]
    yield: 100ms
    backoff: 1s
    order: key
    concurrency: 1
    rate: 1000
    batch: {records: 10, bytes: 1MiB, wait: 10ms, by: filename}
    queue: {records: 100, bytes: 8MiB, durable: false, expire: 1h 30m}
  limits: &limits {memory: 64MiB, time: 2 min, output: 8MiB, stream: 1GiB, state: 1GiB}
  every: 1d
  allow: &allow
    dirs: {tables: in, spool: {path: in, write: true}}
    http: ["http://127.0.0.1:${SSH_PORT}"]
    env: [TZ]

sources:
  parts:
    file:
      path: in/*.csv
      format: csv
      follow: true
      settle: 100ms
      after: move
      move-to: done
      encoding: windows-1252
      compression: none
      delimiter: ";"
      header-line: 2
      columns: [id, name]
      max-record: 1MiB
      max-expansion: 10
    drop: [failure]
    sensitive: true
  posts:
    http: {listen: "${LISTEN:-127.0.0.1:0}", token: "${file:token}", format: lines, max-body: 1MB}
    drop: failure
  events:
    kafka:
      brokers: ["${BROKERS}"]
      topics: ["${INPUT}"]
      group: ${GROUP}
      start: earliest
      until: end
      state: local
      config: {client.id: released}
  # Its login is not accepted, so it waits.
  guarded:
    kafka:
      brokers: ${BROKERS}
      topics: ${INPUT}
      group: ${GROUP}-guarded
      token-file: token
      config: &oauth {security.protocol: SASL_PLAINTEXT, sasl.mechanism: OAUTHBEARER}
    drop: success

processors:
  rust:
    <<: *settings
    from: events.success
    plugin: ./rust.wasm
    sha256: f89b69ab9ef48801de59be1b2f4a490ed24037a84574df5d51ba02602c24df32
    with: {refuse: false}
    drop: [unused]
    sensitive: false
    limits: *limits
    every: 1d
    allow: *allow
  c:
    from: [rust]
    plugin: ./c.wasm

sinks:
  table:
    <<: *settings
    from: parts
    sql:
      url: sqlite:parts.db
      table: parts
      key: [id]
      setup: CREATE TABLE IF NOT EXISTS parts (id INTEGER PRIMARY KEY, name TEXT)
    sensitive: true
  by-key:
    from: table
    sftp:
      host: 127.0.0.1
      port: ${SSH_PORT}
      user: ${SSH_USER}
      key: id
      passphrase: sesame
      known-hosts: known_hosts
      path: by-key
      name: "{{filename}}"
      on-conflict: replace
  by-password:
    from: table
    sftp:
      host: 127.0.0.1
      port: ${SSH_PORT}
      user: ${SSH_USER}
      password: ${SSH_PASSWORD}
      host-key: ${file:host.pub}
      path: by-password
  publish:
    from: c
    kafka: {brokers: "${BROKERS}", topic: "${OUTPUT}", config: {linger.ms: 1}}
  # Nothing is sent here.
  publish-guarded:
    from: c.unused
    kafka: {brokers: "${BROKERS}", topic: "${OUTPUT}", token-file: token, config: *oauth}
  files:
    from: publish
    file: {path: out, format: whole, name: "{{kafka.offset}}", on-conflict: skip}
    delivery: at-least-once
    drop: [success]
  archive:
    from: posts
    queue: {durable: true}
    file: {path: posts.txt}
  failed:
    file: {path: failed.jsonl, format: envelope}
