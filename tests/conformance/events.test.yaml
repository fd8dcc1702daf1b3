# What every SDK must say of partition values and event time. Each output is the record's partition value, its time, its
# mark, the node's mark, the entry that it came from, and the node's inputs. A dash stands for none.
plugin: ./rust/processor.wasm
with: {action: events}
settings: {from: orders}
cases:
  - name: a plain node has no values, times or marks
    input: [a]
    expect:
      output:
        success: ["- - - - - orders"]

  - name: a partition value is a string as it is, and anything else as JSON
    settings: {partition-by: .id}
    input: [json: {id: größe}, json: {id: ""}, json: {id: 7}, json: {id: {b: 1, a: [null, "x"]}}]
    expect:
      output:
        success:
          - größe - - - orders orders
          - " - - - orders orders"
          - 7 - - - orders orders
          - '{"a":[null,"x"],"b":1} - - - orders orders'

  - name: a record's mark is the highest earlier time less the grace
    with: {action: declares, count: 1}
    settings: {event-time: {from: .at, grace: 1s}}
    input:
      - json: {at: "2023-12-31T23:00:05Z"}
      - json: {at: 1704063600000}
      - wait: 1s
      - json: {at: 1704063609000}
    expect:
      output:
        success:
          - "- 1704063605000 - - orders orders"
          - "- 1704063600000 1704063604000 - orders orders"
          - "- 1704063609000 1704063604000 1704063604000 orders orders"

  - name: a plugin that declares no event time can read what the flow gives, and gets no ticks
    settings: {event-time: {unit: ms, grace: 0s}}
    input: [{content: a, timestamp: 0}, {content: b, timestamp: 5}]
    expect:
      output:
        success: ["- 0 - - orders orders", "- 5 0 - orders orders"]

  - name: a record that is tried again holds back its partition value, whatever the keys
    with: {action: obey, count: 1}
    settings: {partition-by: $attributes.value}
    input:
      - {content: transient, key: a, attributes: {value: x}}
      - {content: same value, key: b, attributes: {value: x}}
      - {content: same key, key: a, attributes: {value: y}}
    expect:
      output:
        success: [{content: same key, after: 0s}, {content: transient, after: 30s}, same value]
      rollbacks: 0
