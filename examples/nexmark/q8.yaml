# Who has opened an auction in the same 10 seconds in which they joined?
sources:
  persons:
    file: {path: data/persons.jsonl}
  auctions:
    file: {path: data/auctions.jsonl}
processors:
  joined:
    from: persons
    plugin: window
    partition-by: .id
    event-time: {from: .date_time, grace: 4s}
    with: {size: 10s, values: {name: first(.name)}}
    drop: [late]
  selling:
    from: auctions
    plugin: window
    partition-by: .seller
    event-time: {from: .date_time, grace: 4s}
    with: {size: 10s, values: {auctions: count}}
    drop: [late]
  both:
    from: [joined, selling]
    plugin: join
    partition-by: [.key, .start]
    with: {within: 1s}
    drop: [late, unmatched]
  result:
    from: both
    plugin: jq
    with: {filter: ".joined | {id: (.key | tonumber), name, start}"}
sinks:
  print:
    from: result
    file: {path: "-"}
