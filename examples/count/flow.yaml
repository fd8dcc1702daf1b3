# Counts clicks for each page and minute, with a plugin that uses state and timers (src/lib.rs).
#
#   headrace run --fresh examples/count/flow.yaml
sources:
  clicks:
    file: {path: clicks.jsonl}
processors:
  count:
    from: clicks
    plugin: ./count.wasm
    partition-by: .page
    event-time: {from: .at}
    drop: [late]
sinks:
  print:
    from: count
    file: {path: "-"}
