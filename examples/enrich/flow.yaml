# Adds each order's user, from an HTTP service. From this folder:
#
#   headrace build
#   headrace run flow.yaml --fresh
#
# The flow waits while the service is down, and no order fails for it. Start the service beside it:
#
#   python3 -m http.server 8000 --bind 127.0.0.1 --directory service
sources:
  orders:
    file: {path: orders.jsonl}
processors:
  enrich:
    from: orders
    plugin: ./processor.wasm
    with: {service: "${SERVICE:-http://127.0.0.1:8000}"}
    allow: {http: ["${SERVICE:-http://127.0.0.1:8000}"]}
    yield: 2s
sinks:
  print:
    from: [enrich, enrich.unknown]
    file: {path: "-"}
