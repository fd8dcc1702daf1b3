# Who has opened an auction within 10 seconds of joining.
person:
  from: persons
  plugin: jq
  with: {filter: "{id, name}"}
auction:
  from: auctions
  plugin: jq
  with: {filter: "{seller, reserve}"}
both:
  from: [person, auction]
  plugin: join
  partition-by: {person: .id, auction: .seller}
  event-time: {grace: 4s}
  with: {within: 10s}
  drop: [late, unmatched]
result:
  from: both
  plugin: jq
  with: {filter: "{id: .person.id, name: .person.name, reserve: .auction.reserve}"}
