# Counts clicks for each page and minute, with a plugin that uses state and ticks (src/lib.rs).
#
#   headrace run --fresh examples/count/flow.yaml
sources:
  clicks:
    file: {path: clicks.jsonl}
processors:
  label:
    from: clicks
    plugin: jq
    with: {key: .page, timestamp: (.at | fromdate) * 1000}
  count:
    from: label
    plugin: ./count.wasm
sinks:
  print:
    from: count
    file: {path: "-"}
