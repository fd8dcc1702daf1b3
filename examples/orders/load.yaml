# Puts the sample into the topic, keyed by id so that duplicates share a partition.

sources:
  sample:
    file: {path: orders.jsonl}

processors:
  # By a pattern, since one line is not JSON.
  keyed:
    from: sample
    plugin: jq
    with:
      input: text
      key: 'capture("\"id\":(?<id>[0-9]+)").id'

sinks:
  orders:
    from: keyed
    kafka: {brokers: "${BROKERS:-127.0.0.1:19092}", topic: orders}
