# What both plugins do.
flow: flow.yaml
cases:
  - name: reads each record's value, time, mark and row, and closes
    tables:
      prices: {apple: "3"}
    input:
      - source: sales
        json: {item: apple, at: 10}
        attributes: &origin {source.stream: sales, source.part: "0", source.position: "1"}
      - {source: sales, json: {item: pear, at: 8}, attributes: *origin}
      - wait: 1s
      - {source: sales, json: {item: apple, at: 9}, attributes: *origin}
    expect:
      output:
        from-rust: &outputs
          - {content: apple|3|sales|sales|in time|, timestamp: 10000}
          - {content: pear||sales|sales|late|, timestamp: 8000}
          - {content: apple|3|sales|sales|in time|, timestamp: 9000}
          - {content: closed|, timestamp: 10000}
        from-c: *outputs
