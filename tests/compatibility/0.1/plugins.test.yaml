# What both plugins do. Choose the other with `--plugin c.wasm`.
plugin: ./rust.wasm
cases:
  - name: reads and writes all of a record, and its state
    state: {last: before}
    input:
      - content: text
        key: old key
        headers: [{name: old, value: header}]
        timestamp: 5
        attributes: {colour: red}
    expect:
      output:
        success:
          - content: text|old key|header|colour|red|success|before|last|
            key: new key
            headers: [{name: header, value: set}]
            timestamp: 1005
            attributes: {colour: red, attribute: set}
            after: 20ms
      state: {last: text}
      counters: {records: 1}
      penalties: [20ms]
      yields: [3ms]
      logs: ["info: transformed"]

  - name: fails a record, first as transient
    input: [fail]
    expect:
      output:
        failure: [{content: fail, error: {kind: invalid, message: as asked, attempts: 2}, after: 5s}]

  - name: returns an error
    input: [error]
    expect:
      output:
        failure: [{content: error, error: {kind: invalid, message: as asked}}]
      rollbacks: 1

  - name: rolls back
    input: [rollback]
    until: 10s
    expect: {queued: 1, rollbacks: 2, penalties: [7s, 7s]}

  - name: settles ticks
    settings: {every: 1m}
    input: [fail, wait: 3m]
    expect:
      output: {failure: [fail]}
      rollbacks: 0

  - name: refuses its properties
    with: {refuse: true}
    expect: {refused: as asked}
