# The nodes whose outputs streams.sql works out. A test adds the sources, the sink, and the nodes `orders` and `payments`.
hours:
  from: orders
  plugin: window
  partition-by: .shop
  event-time: &time {from: .at, grace: 30m, idle: "${IDLE}"}
  with:
    size: 1h
    values: &values
      n: count
      priced: count(.price)
      sum: sum(.price)
      long: sum(.long)
      min: min(.price)
      max: max(.price)
      mean: mean(.price)
      first: first(.note)
      last: last(.note)
      users: distinct(.user)
      top: top(2; .stars)
# The size is no multiple of the step, so a record is in two windows or in three.
hops:
  from: orders
  plugin: window
  partition-by: .shop
  event-time: *time
  with: {size: 100m, step: 40m, values: *values}
days:
  from: orders
  plugin: window
  partition-by: [.shop, .stars > 2]
  event-time: *time
  with: {size: 1d, zone: Europe/Berlin, values: *values}
sessions:
  from: orders
  plugin: window
  partition-by: .shop
  event-time: *time
  with: {gap: 15m, values: *values}

# The children of one record have different times, and share its mark.
parcels:
  from: orders
  plugin: jq
  with: {filter: ".parcels[] as $at | {id, user, $at}"}
trips:
  from: parcels
  plugin: window
  partition-by: .user
  event-time: *time
  with: {gap: 2h, values: {n: count, ids: sum(.id)}}

# Some windows wait out a penalty here, and the mark must not overtake them.
delayed:
  from: hours
  plugin: fault
  penalty: 20ms
  with: {action: transient, match: '"n":3,', times: 1}
shifts:
  from: delayed
  plugin: window
  partition-by: .key | length
  with: {size: 8h, values: {hours: count, n: sum(.n), long: sum(.long), most: max(.n), opener: first(.key)}}

paid:
  from: [orders, payments]
  plugin: join
  partition-by: {orders: .basket, payments: .pays}
  event-time: {<<: *time, from: {orders: .at, payments: .when}}
  with: {within: 45m}
# An unmatched record comes out well after its time, and must still be in time for its window.
outcomes:
  from: [paid, paid.unmatched]
  plugin: window
  partition-by: .orders.shop // "none"
  with: {size: 1h, values: {n: count, orders: count(.orders), payments: count(.payments)}}

# One input comes straight from a source, and the other from the same source by way of a window.
openers:
  from: [orders, hours]
  plugin: join
  partition-by: {orders: .note // .id, hours: .first // "none"}
  event-time: {<<: *time, from: {orders: .at, hours: $timestamp}}
  with: {within: 55m}
  drop: [unmatched]
