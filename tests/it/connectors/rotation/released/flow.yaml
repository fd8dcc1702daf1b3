# Positions hold absolute paths. This one is the same in whichever folder the flow runs.
sources:
  input:
    file: {path: /proc/self/cwd/logs/*.csv*, format: csv, follow: true, settle: 0s}
sinks:
  output:
    from: input
    file: {path: "-"}
