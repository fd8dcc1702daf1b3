# An access log through five processors, one in each language. From this folder:
#
#   for step in mask parse locate route count; do headrace build $step; done
#   headrace run flow.yaml --fresh
sources:
  log:
    file: {path: access.log}
processors:
  mask: {from: log, plugin: mask/processor.wasm}        # C: hides the end of the address
  parse: {from: mask, plugin: parse/processor.wasm}     # Go: makes JSON of the line
  locate: {from: parse, plugin: locate/processor.wasm}  # Python: takes the URL apart
  route:                                                # JavaScript: drops noise, and sets errors aside
    from: locate
    plugin: route/processor.wasm
    with: {ignore: [/healthz]}
  count: {from: route, plugin: count/processor.wasm}    # Rust: numbers the visits to each path
sinks:
  visits:
    from: count
    file: {path: "-"}
  trouble:
    from: route.errors
    file: {path: trouble.jsonl, format: envelope}
failures: trouble
