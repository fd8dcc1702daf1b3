# Keeps tables in PostgreSQL equal to those whose changes Debezium publishes as JSON.
sources:
  changes:
    kafka:
      brokers: ${BROKERS:-localhost:9092}
      topics: ["${TOPIC:-shop.public.customers}"]
      group: ${GROUP:-replica}

# To skip a change would leave the copy wrong for good. So one that cannot be applied stays queued,
# holds back the later changes of its row, and its offset is not committed.
defaults:
  hold: all
  penalty: [1s, 5s, 30s]

processors:
  # Makes {table, key, row} of each event, with values in the form that PostgreSQL reads.
  decode:
    from: changes
    plugin: jq
    with:
      # The event of a delete names its table. The tombstone that follows it does not, and is dropped.
      tombstones: filter
      filter: |
        # What Debezium sends for a large value that an update left alone. It has a form for each type:
        # text, bytes, an array of either, of integers or of UUIDs, and an hstore as a map or as JSON text.
        ("__debezium_unavailable_value" as $text | ($text | @base64) as $bytes
          | [$text, $bytes, [$text], [$bytes], ($text | explode), ["b68a35a7-17ad-35b3-af2a-ae46edb4545a"],
             {($text): $text}, ({($text): $text} | tojson)]) as $placeholders
        | def is_placeholder: . as $value | any($placeholders[]; . == $value);

        def padded($width): tostring | if length < $width then "0" * ($width - length) + . else . end;

        # Moves the point of an integer, given as text, to the left. jq's arithmetic would lose digits.
        def shifted($places):
          if $places == 0 then .
          elif $places < 0 then . + "0" * (0 - $places)
          elif startswith("-") then "-" + (.[1:] | shifted($places))
          else padded($places + 1) | .[:0 - $places] + "." + .[0 - $places:] end;

        # The digits of an integer in two's complement and base64. It is built up in groups of seven
        # digits, lowest first. A negative one is inverted on the way, and then 1 is added.
        def base64_integer:
          def times($factor; $carry):
            reduce .[] as $group ({groups: [], carry: $carry};
              ($group * $factor + .carry) as $sum
              | {groups: (.groups + [$sum % 10000000]), carry: ($sum / 10000000 | floor)})
            | .groups + [.carry | select(. > 0)];
          [explode[] | select(. != 61)
            | if . == 43 then 62 elif . == 47 then 63 elif . < 65 then . + 4 elif . < 97 then . - 65 else . - 71 end]
          | (.[0] >= 32) as $negative
          | [1, 64, 16, 4][length % 4] as $unused
          | if $negative then map(63 - .) else . end
          | (.[-1] / $unused | floor) as $last
          | reduce .[:-1][] as $six_bits ([0]; times(64; $six_bits))
          | times(64 / $unused | floor; $last)
          | if $negative then times(1; 1) else . end
          | reverse | (if $negative then "-" else "" end) + (.[0] | tostring) + (.[1:] | map(padded(7)) | join(""));

        def decimal($scale): if type == "string" then base64_integer | shifted($scale) else . end;

        # Days since 1970, as a Julian day.
        def date:
          if . == -2147472692 then "infinity" elif . == -2147472691 then "-infinity" else "J\(. + 2440588)" end;

        # A count of milli-, micro- or nanoseconds as whole seconds, rounded down, and the digits after the point.
        def seconds($places):
          (tojson | shifted($places) | split(".")) as [$whole, $part]
          | if . >= 0 or $part == "0" * $places then [($whole | tonumber), $part]
            else [($whole | tonumber) - 1, (("2" + "0" * $places | tonumber) - ("1" + $part | tonumber) | padded($places))] end;

        def clock($seconds; $part):
          [($seconds / 3600 | floor), ($seconds / 60 | floor) % 60, $seconds % 60] | map(padded(2)) | join(":") + "." + $part;

        def time($places): seconds($places) | clock(.[0]; .[1]);

        def timestamp($places):
          seconds($places) as [$seconds, $part] | ($seconds / 86400 | floor) as $days
          | if $seconds == 9223372036825 then "infinity" elif $seconds == -9223372036833 then "-infinity"
            else "\($days | date) \(clock($seconds - $days * 86400; $part))+00" end;

        # ISO 8601 signs the years that have five digits or lie before year 0, which is 1 BC.
        def iso_year:
          if . == "-infinity" or (test("^([+-]|0000)") | not) then .
          else capture("^(?<sign>[+-]?)0*(?<year>[0-9]+)(?<rest>.*)")
            | if .sign == "+" then .year + .rest else "\((.year | tonumber) + 1 | padded(4))\(.rest) BC" end end;

        # Converts a value by its entry in the event's schema. Without one, the value stays as it is.
        def decoded($field):
          ($field.name // "" | ltrimstr("io.debezium.") | ltrimstr("org.apache.kafka.connect.")) as $name
          | if . == null then .
            elif $field.type == "array" then map(decoded($field.items))
            elif $name == "" or $name == "time.Year" then .
            elif $name == "time.Date" or $name == "data.Date" then date
            elif $name == "time.Time" or $name == "data.Time" then time(3)
            elif $name == "time.MicroTime" then time(6)
            elif $name == "time.NanoTime" then time(9)
            elif $name == "time.Timestamp" or $name == "data.Timestamp" then timestamp(3)
            elif $name == "time.MicroTimestamp" then timestamp(6)
            elif $name == "time.NanoTimestamp" then timestamp(9)
            elif $name == "time.ZonedTimestamp" then iso_year
            elif $name == "time.MicroDuration" then tojson | shifted(6) + " seconds"
            elif $name == "data.Decimal" then decimal($field.parameters.scale | tonumber)
            elif $name == "data.VariableScaleDecimal" then .scale as $scale | .value | decimal($scale)
            elif $name == "data.geometry.Point" then "(\(.x),\(.y))"
            elif $field.type == "string" then .
            else error("cannot convert a value of the type \($field.name)") end;

        def columns($fields): reduce ($fields // [])[] as $field (.;
          if has($field.field) and ($field.name != null or $field.type == "array")
          then .[$field.field] |= decoded($field) else . end);

        def unwrapped: if type == "object" and has("schema") and has("payload") then . else {payload: .} end;

        unwrapped | .schema as $schema | .payload | select(. != null)
        | .op as $op
        | if $op == "t" then error("the table \(.source.table) was truncated, which this flow cannot apply")
          elif $op != "d" and .after == null then error("cannot apply the operation \($op)")
          elif $op == "c" and any(.after[]; is_placeholder)
          then error("the key of a row changed, and the event lacks the row's large values")
          else . end
        | {
            table: .source.table,
            key: ($key | if . == null then . else fromjson | unwrapped | .schema.fields as $fields | .payload | columns($fields) end),
            row: (if $op == "d" then null else
              .after | with_entries(select($op != "u" or (.value | is_placeholder | not)))
              | columns([($schema.fields // [])[] | select(.field == "after")][0].fields) end)
          }

  rows:
    from: decode
    plugin: jq
    with:
      filter: if .row == null then tombstone else .row end
      key: $input.key
      attributes: {table: $input.table}

sinks:
  replica:
    from: rows
    sql:
      url: ${DATABASE_URL:-postgres://postgres@localhost/replica}
      table: "{{table}}"
      key: [id]
      # Debezium sends all JSON as text. And in an event with no schema, a time that is a number has no known unit.
      strict: true
