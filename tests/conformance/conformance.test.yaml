# What every SDK must do. Each folder here has the same plugin in one language:
#   headrace build go && headrace test --plugin go/processor.wasm
plugin: ./rust/processor.wasm
cases:
  - name: transforms text that is not ASCII
    with: {action: transform, text: "→ \"é\"\t\\"}
    input: [plain, "héllo 世界 🌊"]
    expect:
      output:
        success: ["→ \"é\"\t\\plain", "→ \"é\"\t\\héllo 世界 🌊"]

  - name: copies binary and empty content, and passes a tombstone unchanged
    with: {action: copy}
    input: [{content_base64: AP8AgA==}, "", {content: null, key: gone}, last]
    expect:
      output:
        success: [{content_base64: AP8AgA==}, "", {content: null, key: gone}, last]

  - name: a batch of nothing but empty records is not null
    with: {action: copy}
    input: ["", ""]
    expect:
      output:
        success: ["", ""]

  - name: sees and makes tombstones when it asks for them
    with: {action: tombstones}
    input: [null, "", text]
    expect:
      output:
        success: [was null, null, null]

  - name: gains success for tombstones
    with: {action: only-other}
    input: [other, null]
    expect:
      output:
        other: [other]
        success: [null]

  - name: routes and drops
    with: {action: route}
    input: [a, other, drop, b]
    expect:
      output:
        success: [a, b]
        other: [other]

  - name: splits, and the children inherit
    with: {action: split}
    input: [{content: "a,,b", key: k, timestamp: 5, attributes: {from: parent}}, c]
    expect:
      output:
        success:
          - {content: a, key: k, timestamp: 5, attributes: {from: parent, fragment.index: "0"}}
          - {content: "", attributes: {fragment.index: "1"}}
          - {content: b, attributes: {fragment.index: "2"}}
          - {content: c, key: null, attributes: {from: null, fragment.index: "0"}}

  - name: merges the groups that it asks for
    with: {action: merge, count: 3, wait: 4s}
    input:
      - {content: a, timestamp: 1, attributes: {shared: s, own: a}}
      - {content: b, timestamp: 3, attributes: {shared: s, own: b}}
      - {content: c, timestamp: 2, attributes: {shared: s}}
      - d
      - wait: 1m
    expect:
      output:
        success:
          - {content: a+b+c, timestamp: 3, attributes: {shared: s, own: null}, after: 0s}
          - {content: d, after: 4s}

  - name: reads, sets and removes attributes
    with: {action: attributes}
    input: [{content: a, attributes: {in: größe, gone: x, kept: y}}, b]
    expect:
      output:
        success:
          - {content: a, attributes: {out: größe, listed: größe, gone: null, kept: y, came-by: success}}
          - {content: b, attributes: {out: missing, listed: missing}}

  - name: reads and replaces the key, headers and timestamp
    with: {action: swap}
    input:
      - content_base64: AP8=
        key_base64: /gA=
        timestamp: 1704067200123
        headers: [{name: é, value: one}, {name: é, value: ""}, {name: n, value: null}, {name: b, value_base64: /w==}]
      - {content: "", key: "", timestamp: 0}
      - {content: no key, timestamp: null}
    expect:
      output:
        success:
          - content_base64: /gA=
            key_base64: AP8=
            timestamp: 1704067200124
            headers:
              - {name: b, value_base64: /w==}
              - {name: n, value: null}
              - {name: é, value: ""}
              - {name: é, value: one}
              - {name: added, value: null}
          - {content: "", key: "", timestamp: 1, headers: [{name: added, value: null}]}
          - {content: null, key: no key, timestamp: 7}

  - name: removes the key, headers and timestamp
    with: {action: clear}
    input: [{content: a, key: k, timestamp: 1, headers: [{name: h, value: v}]}]
    expect:
      output:
        success: [{content: a, key: null, timestamp: null, headers: []}]

  - name: an invalid record fails alone, and leaves no output or write
    with: {action: obey}
    input: [a, invalid, b]
    expect:
      output:
        success: [a, b]
        failure: [{content: invalid, error: {kind: invalid, message: refusé, attempts: 1}}]
      state: {a: seen, b: seen}
      rollbacks: 0

  - name: a transient error is tried again, and its key waits
    with: {action: obey, count: 2}
    input: [{content: transient, key: k}, {content: same key, key: k}, {content: other key, key: j}]
    expect:
      output:
        success: [{content: other key, after: 0s}, {content: transient, after: 60s}, same key]
      penalties: [30s, 30s]
      rollbacks: 0

  - name: a transient error runs out of attempts
    with: {action: obey, count: 9}
    input: [transient]
    expect:
      output:
        failure: [{error: {kind: transient, message: not yet, attempts: 3}}]
      state: {}

  - name: an error can choose its penalty
    with: {action: obey, wait: 1500ms}
    input: [slow]
    expect:
      output:
        success: [{content: slow, after: 1500ms}]
      penalties: [1500ms]

  - name: an uncaught exception is a trap
    with: {action: obey}
    settings: {attempts: 1}
    input: [a, trap, b]
    expect:
      output:
        success: [a, b]
        failure: [{content: trap, error: {kind: trap, message: trap on purpose}}]
      state: {a: seen, b: seen}

  - name: penalizes an output
    with: {action: obey, wait: 7s}
    input: [penalize, a]
    expect:
      output:
        success: [{content: a, after: 0s}, {content: penalize, after: 7s}]
      penalties: [7s]

  - name: yields, and claims no more
    with: {action: obey, wait: 7s}
    input: [yield, a]
    expect:
      output:
        success: [{content: yield, after: 0s}, {content: a, after: 7s}]
      yields: [7s]

  - name: postpones a record with no attempt counted
    with: {action: obey, wait: 7s}
    settings: {attempts: 1}
    input: [a, postpone, b]
    expect:
      output:
        success: [{content: a, after: 0s}, {content: postpone, after: 7s}, b]
      yields: [7s]

  - name: a rollback keeps what a checkpoint covers
    with: {action: checkpoint}
    input: [a, commit, b, rollback, c]
    expect:
      output:
        success: [{content: a, after: 0s}, {content: commit, after: 0s}, {content: b, after: 1s}, rollback, c]
      rollbacks: 1

  - name: a rollback can penalize
    with: {action: checkpoint, wait: 7s}
    input: [a, penalized, b]
    expect:
      output:
        success: [{content: b, after: 0s}, {content: a, after: 7s}, {content: penalized, after: 7s}]
      rollbacks: 1

  - name: an error from the whole trigger is narrowed down
    with: {action: checkpoint}
    input: [a, error, b]
    expect:
      output:
        success: [a, b]
        failure: [{content: error, error: {kind: invalid, message: the whole trigger}}]

  - name: reads, writes and deletes state
    with: {action: state}
    state: {old: was there, doomed: x}
    input: [get old, get new, put new é, get new, "put empty ", get empty, delete doomed, get doomed]
    expect:
      output:
        success: [was there, null, é, "", null]
      state: {old: was there, new: é, empty: ""}

  - name: state expires
    with: {action: state, wait: 1h}
    input: [lend k v, {wait: 59m}, get k, {wait: 2m}, get k]
    expect:
      output:
        success: [v, null]

  - name: scans a prefix in order
    with: {action: state}
    state: {a/2: two, b/1: no}
    input: [put a/3 three, put a/1 one, scan a/, scan c/]
    expect:
      output:
        success: [{key: a/1, content: one}, {key: a/2, content: two}, {key: a/3, content: three}]

  - name: scans more than a page
    with: {action: state, count: 1300}
    input: [fill n, fill o, count n]
    expect:
      output:
        success: ["1300"]

  - name: gets the ticks that it asks for
    with: {action: ticks, wait: 10s}
    input: [a, {wait: 25s}]
    expect:
      output:
        success: [a, tick 1704067210000, tick 1704067220000, last 1704067225000]

  - name: does not see ticks otherwise
    with: {action: copy}
    settings: {every: 10s}
    input: [a, {wait: 25s}]
    expect:
      output:
        success: [a]

  - name: prints, logs and counts
    with: {action: talk}
    input: [é, abc]
    expect:
      output:
        success: [é, abc]
      logs: [printed é, "warn: logged abc"]
      counters: {bytes: 5}

  - name: has default properties
    with: {action: properties}
    input: [a]
    expect:
      output:
        success: [{content: plain 2 5000 1024 0.5 0 red, attributes: {words: '["a"]'}}]

  - name: has typed properties
    with: {action: properties, words: ["x]", y], count: 7, wait: 2m, max-size: 2MiB, ratio: 1.25, flag: true, colour: green}
    input: [a]
    expect:
      output:
        success: [{content: plain 7 120000 2097152 1.25 1 green, attributes: {words: '["x]","y"]'}}]

  - name: refuses a property
    with: {action: copy, count: -1}
    expect: {refused: count must not be negative}

  - name: the host refuses what the description does not allow
    with: {action: copy, colour: blue}
    expect: {refused: blue}

  - name: the host refuses a missing property
    expect: {refused: action}
