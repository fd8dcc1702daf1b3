# Prometheus's alerting rules for Headrace. docs/metrics.md describes the metrics.
groups:
  - name: headrace
    rules:
      # A host that is down has no metrics, so no other rule can fire for it.
      - alert: HeadraceHostDown
        expr: up{job="headrace"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: HeadraceLaneStuck
        expr: headrace_lane_oldest_unfinished_age_seconds > 300
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.flow }}: a record of {{ $labels.lane }} has been unfinished for {{ $value | humanizeDuration }}"

      - alert: HeadraceCrossingStuck
        expr: headrace_crossing_oldest_unfinished_age_seconds > 300
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.flow }}: a record that crossed to {{ $labels.node }} has been unfinished for {{ $value | humanizeDuration }}"

      - alert: HeadraceNodeBroken
        expr: headrace_node_condition{state="broken"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.flow }}: the plugin of {{ $labels.node }} is broken, and its records stay queued"

      - alert: HeadraceStorageFault
        expr: headrace_storage_fault == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.flow }}: the data directory cannot be written or read"

      # One burst keeps the slope positive for the length of the range, which is less than `for`.
      - alert: HeadraceQueueGrowing
        expr: deriv(headrace_queue_stored_records[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.flow }}: the durable queue of {{ $labels.node }} keeps growing"

      - alert: HeadraceRecordsFailing
        expr: rate(headrace_records_out_total{relationship="failure"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.flow }}: records are failing in {{ $labels.node }}"

      - alert: HeadraceTicksFailing
        expr: rate(headrace_ticks_failed_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.flow }}: ticks are failing in {{ $labels.node }}"

      - alert: HeadraceNodeRolledBack
        expr: headrace_node_rolled_back == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.flow }}: {{ $labels.node }} was rolled back, and its files still have the withdrawn version"

      - alert: HeadraceEditRefused
        expr: headrace_reload_fault == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.flow }}: an edit is refused, and `headrace status` says why"
