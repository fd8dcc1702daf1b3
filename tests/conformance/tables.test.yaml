# How every SDK must read a table. Each record is a key, and its output is the row.
plugin: ./rust/processor.wasm
settings: {allow: {tables: [prices]}}
cases:
  - name: reads one row, and an empty one is not a miss
    with: {action: lookup}
    tables: &tables
      prices: {apple: "3", größe: "€ 5", free: "", "": no key, "base64:/wA=": "base64:AP8="}
    input: [apple, pear, größe, free, "", content_base64: /wA=]
    expect:
      output:
        success: ["3", null, € 5, "", no key, content_base64: AP8=]

  - name: reads the rows of a batch, in the order asked
    with: {action: lookup-all}
    tables: *tables
    input: [größe, pear, apple, free, apple, "", plum]
    expect:
      output:
        success: [€ 5, unknown, "3", "", "3", no key, unknown]

  - name: a batch of nothing but misses
    with: {action: lookup-all}
    tables: *tables
    input: [pear, plum]
    expect:
      output:
        success: [unknown, unknown]

  - name: a table that is not allowed is a trap
    with: {action: lookup}
    settings: {allow: {tables: []}, attempts: 1}
    input: [apple]
    expect:
      output:
        failure: [{error: {kind: contract, message: allow.tables}}]
