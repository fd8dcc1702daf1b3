# Who is selling in Oregon, Idaho or California, in category 10?
sources:
  persons:
    file: {path: data/persons.jsonl}
  auctions:
    file: {path: data/auctions.jsonl}
processors:
  person:
    from: persons
    plugin: jq
    with: {filter: 'select(.state | IN("or", "id", "ca")) | {id, name, city, state, date_time}'}
  auction:
    from: auctions
    plugin: jq
    with: {filter: "select(.category == 10) | {id, seller, date_time}"}
  sellers:
    from: [person, auction]
    plugin: join
    partition-by: {person: .id, auction: .seller}
    event-time: {from: .date_time, grace: 4s}
    with: {within: 3650d} # The query has no bound, so this one is longer than any input.
    drop: [late, unmatched]
  result:
    from: sellers
    plugin: jq
    with: {filter: "(.person | {name, city, state}) + {auction: .auction.id}"}
sinks:
  print:
    from: result
    file: {path: "-"}
