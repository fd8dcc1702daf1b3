# headrace run flow.yaml
# The flow remembers how far it has read. Add --fresh to read the sample again.
sources:
  names:
    file: {path: sample.txt}
processors:
  greet:
    from: names
    plugin: ./processor.wasm
    with: {greeting: Welcome}
sinks:
  print:
    from: greet
    file: {path: "-"}
