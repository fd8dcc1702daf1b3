# What every SDK's timers must do. A record is a command, and its timestamp is its event time. A timer that fires puts
# out "TIME: KEY" and then runs its key as a command. One whose key starts with # is only counted.
#
#   set TIME KEY, cancel TIME KEY   sets or cancels a timer
#   fill TIME COUNT                 sets so many timers that are only counted
#   refuse TIME KEY                 sets a timer, and then fails as invalid
#   repeat                          sets the timer `repeat` for 10 ms later
#   flaky                           fails as transient, the first time
#   stamp                           makes an output with the timestamp 7
#   mark, closing                   puts out the mark, or whether this is the closing tick
#   put LETTER, count               writes the state key 0xff LETTER, or counts the keys that a scan finds
plugin: ./rust/processor.wasm
with: {action: timers}
settings:
  event-time: {unit: ms, grace: 0s, idle: 1h}
cases:
  - name: timers fire once, in order of time and key, when the mark reaches them
    input:
      - {content: set 300 b, timestamp: 1}
      - {content: set 20 z, timestamp: 1}
      - {content: set 300 é, timestamp: 1}
      - {content: set 300 a, timestamp: 1}
      - {content: set 300 a, timestamp: 1}
      - {content: "set 300 ", timestamp: 1}
      - {content: set 301 a, timestamp: 19}
      - wait: 1s
      - {content: mark, timestamp: 20}
      - wait: 1s
      - {content: mark, timestamp: 300}
      - wait: 1s
      - {content: mark, timestamp: 300}
    expect:
      output:
        success: [mark 19, "20: z", mark 20, "300: ", "300: a", "300: b", "300: é", mark 300, "301: a"]

  - name: times before 1970 and far ahead keep their order
    input:
      - {content: set 9007199254740991 last, timestamp: 1}
      - {content: set 4294967296 far, timestamp: 1}
      - {content: set -2 before, timestamp: 1}
      - {content: set -4294967296 first, timestamp: 1}
    expect:
      output:
        success: ["-4294967296: first", "-2: before", "4294967296: far", "9007199254740991: last"]

  - name: an output has the timer's time less 1 ms, unless it is given another
    input: [{content: set 20 stamp, timestamp: 1}, {content: set 30 a, timestamp: 100}]
    expect:
      output:
        success:
          - {content: "20: stamp", timestamp: 19}
          - {content: stamped, timestamp: 7}
          - {content: "30: a", timestamp: 29}

  - name: a record cancels only the timer with that key and time
    input:
      - {content: set 20 a, timestamp: 1}
      - {content: set 20 b, timestamp: 1}
      - {content: set 30 a, timestamp: 1}
      - wait: 1s
      - {content: cancel 20 a, timestamp: 2}
      - {content: cancel 25 never set, timestamp: 2}
    expect:
      output:
        success: ["20: b", "30: a"]

  - name: a timer cancels another that is due in the same tick
    input:
      - {content: set 10 cancel 20 victim, timestamp: 1}
      - {content: set 20 victim, timestamp: 1}
      - {content: set 30 a, timestamp: 100}
    expect:
      output:
        success: ["10: cancel 20 victim", "30: a"]

  - name: timers that a timer sets fire in order in the same tick, if they are due
    input:
      - {content: set 10 set 25 between, timestamp: 1}
      - {content: set 20 set 5 past, timestamp: 1}
      - {content: set 21 set 30 set 90 beyond, timestamp: 1}
      - {content: set 30 set 90 beyond, timestamp: 1}
      - {content: set 40 set 101 not due, timestamp: 100}
      - wait: 1s
      - {content: mark, timestamp: 100}
    expect:
      output:
        success:
          - "10: set 25 between"
          - "20: set 5 past"
          - "5: past"
          - "21: set 30 set 90 beyond"
          - "25: between"
          - "30: set 90 beyond"
          - "40: set 101 not due"
          - "90: beyond"
          - mark 100
          - "101: not due"

  - name: a timer that is set in the past fires at the next tick
    input:
      - {content: set 50 a, timestamp: 100}
      - wait: 1s
      - {content: refuse 5 refused, timestamp: 100}
      - {content: set 10 past, timestamp: 100}
      - {content: set 20 less far past, timestamp: 101}
      - wait: 1s
      - {content: mark, timestamp: 101}
    expect:
      output:
        success: ["50: a", "10: past", "20: less far past", mark 101]
        failure: [refuse 5 refused]

  - name: a timer that is set in the past fires at a tick in the same session
    input:
      - {content: set 50 a, timestamp: 100}
      - wait: 10s
      - {content: set 10 past, timestamp: 101}
      - {content: set 60 b, timestamp: 101}
    expect:
      output:
        success: ["50: a", "10: past", "60: b"]

  - name: a tick that fails is tried again, and its timers fire once
    input: [{content: set 10 a, timestamp: 1}, {content: set 20 flaky, timestamp: 100}]
    expect:
      output:
        success: ["10: a", "20: flaky"]

  - name: a record that is tried again holds back its lane and the timers
    input:
      - {content: set 10 a, timestamp: 1, key: a}
      - {content: flaky, timestamp: 2, key: b}
      - {content: set 5 b, timestamp: 3, key: c}
      - {content: mark, timestamp: 100, key: d}
    expect:
      output:
        success: [{content: mark 3, after: 30s}, "5: b", "10: a"]
      penalties: [30s]
      rollbacks: 0

  - name: more timers than one tick takes
    input:
      - {content: fill 20 10500, timestamp: 1}
      - {content: set 20 closing, timestamp: 100}
      - wait: 1s
    expect:
      output:
        success: ["20: closing", open]
      counters: {fired: 10501}
      rollbacks: 0

  - name: a tick stays within the output limit, and closing goes on over several
    settings: {event-time: {unit: ms, grace: 0s}, limits: {output: 16KiB}}
    input:
      - {content: fill 20 90, timestamp: 1}
      - {content: fill 30 90, timestamp: 1}
      - {content: fill 40 90, timestamp: 1}
      - {content: fill 50 90, timestamp: 1}
      - {content: set 15 set 51 too late, timestamp: 1}
      - {content: set 50 closing, timestamp: 1}
    expect:
      output:
        success: ["15: set 51 too late", "50: closing", closing]
      counters: {fired: 362}
      rollbacks: 0

  - name: closing ends a timer that sets itself again
    input: [{content: set 10 repeat, timestamp: 25}, {content: set 45 last, timestamp: 25}]
    expect:
      output:
        success: ["10: repeat", "20: repeat", "30: repeat", "40: repeat", "45: last"]

  - name: a scan does not see the timers
    state: {a: x}
    input:
      - {content: set 10 a, timestamp: 20}
      - wait: 1s
      - {content: fill 500 1200, timestamp: 20}
      - {content: put d, timestamp: 20}
      - {content: put u, timestamp: 20}
      - {content: count, timestamp: 20}
    expect:
      output:
        success: ["10: a", count 3]

  - name: writing to a key of the timers is a trap
    settings: {event-time: {unit: ms}, attempts: 1}
    input: [{content: put c, timestamp: 1}]
    expect:
      output:
        failure: [{error: {kind: trap, message: belongs to the timers}}]

  - name: the stored form is the same in every SDK
    # The timer `a` at 30, and the highest time that has fired and the start of scans, both 20.
    state: {"base64:/3SAAAAAAAAAHmE=": "", "base64:/2M=": "base64:AAAAAAAAABQ=", "base64:/3M=": "base64:AAAAAAAAABQ="}
    input: [{content: mark, timestamp: 1}, {content: set 40 set 256 b, timestamp: 1}]
    expect:
      output:
        success: [mark 20, "30: a", "40: set 256 b"]
      # The timer `b` at 256, and 40 twice.
      state: {"base64:/3SAAAAAAAABAGI=": "", "base64:/2M=": "base64:AAAAAAAAACg=", "base64:/3M=": "base64:AAAAAAAAACg="}

  - name: a timer that is set after closing was cut short still fires
    # An earlier closing was to stop at 20.
    state: {"base64:/2U=": "base64:AAAAAAAAABQ="}
    input: [{content: set 40 a, timestamp: 1}]
    expect:
      output:
        success: ["40: a"]

  - name: mark ticks do not reach the function for the ticks of every
    settings: {event-time: {unit: ms, grace: 0s}, every: 1h}
    input: [{content: set 10 a, timestamp: 20}, wait: 1s]
    expect:
      output:
        success: ["10: a", last 1704067201000]

  - name: a function of the whole session has timers too
    with: {action: session-timers}
    input:
      - {content: set 10 a, timestamp: 1}
      - {content: set 30 b, timestamp: 20}
      - wait: 1s
      - {content: mark, timestamp: 20}
    expect:
      output:
        success: ["10: a", mark 20, "30: b"]

  - name: counts each value in each minute
    with: {action: tally}
    settings: {event-time: {unit: ms, grace: 0s}, partition-by: $key}
    input:
      - {content: one, key: a, timestamp: 59999}
      - {content: two, key_base64: /wA=, timestamp: 5}
      - {content: three, key: a, timestamp: 0}
      - {content: four, key: a, timestamp: 60000}
      - {content: five, key: a, timestamp: 59999}
    expect:
      output:
        success:
          - {key: 60000 a, content: "2", timestamp: 59999}
          - {key_base64: NjAwMDAg/wA=, content: "1"}
          - {key: 120000 a, content: "1", timestamp: 119999}
        late: [five]
