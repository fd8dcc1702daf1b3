# Keeps tables of one PostgreSQL database equal to those of another. README.md says how to run it.
sources:
  changes:
    postgres:
      url: ${SOURCE_URL}
      tables: [public.customers, public.orders]
      slot: replica
      json: text # with `strict` below, every json and jsonb value arrives exactly as it is
sinks:
  replica:
    from: changes
    hold: all # a change that the replica refuses is tried until it fits
    penalty: 5s
    sql:
      url: ${REPLICA_URL}
      table: "{{postgres.name}}"
      key: [id]
      strict: true
