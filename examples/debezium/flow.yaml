# Keeps tables in PostgreSQL equal to those whose changes Debezium publishes as JSON.
sources:
  changes:
    kafka:
      brokers: ${BROKERS:-localhost:9092}
      topics: ["${TOPIC:-shop.public.customers}"]
      group: ${GROUP:-replica}

# To skip a change would leave the copy wrong for good. So one that cannot be applied stays queued,
# holds back the later changes of its row, and its offset is not committed.
defaults:
  hold: all
  penalty: [1s, 5s, 30s]

processors:
  rows:
    from: changes
    plugin: jq
    with:
      # The event of a delete names its table. The tombstone that follows it does not, and is dropped.
      tombstones: filter
      filter: |
        .payload // . | select(. != null)
        | if .op == "d" then tombstone
          elif .after != null then .after | with_entries(select(.value != "__debezium_unavailable_value"))
          else error("cannot apply the operation \(.op)") end
      key: $key | fromjson | if has("schema") then .payload else . end
      attributes:
        table: $input | (.payload // .).source.table

sinks:
  replica:
    from: rows
    sql:
      url: ${DATABASE_URL:-postgres://postgres@localhost/replica}
      table: "{{table}}"
      key: [id]
