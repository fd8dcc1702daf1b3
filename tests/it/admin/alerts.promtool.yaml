# For `promtool test rules`. Each test has a series that must raise the alert, and one that must not.
rule_files: [../../../deploy/alerts.yaml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="headrace",instance="gone"}', values: 1 0x10}
      - {series: 'up{job="headrace",instance="restarted"}', values: 1 0 0 1x8}
      - {series: 'up{job="other",instance="other"}', values: 0x11}
    alert_rule_test:
      - {eval_time: 2m, alertname: HeadraceHostDown}
      - eval_time: 7m
        alertname: HeadraceHostDown
        exp_alerts:
          - exp_labels: {severity: critical, job: headrace, instance: gone}
            exp_annotations: {summary: gone does not answer}

  - interval: 1m
    input_series:
      - series: headrace_lane_oldest_unfinished_age_seconds{flow="orders",lane="in/0"}
        values: 0+60x6 0
      - series: headrace_lane_oldest_unfinished_age_seconds{flow="orders",lane="in/1"}
        values: 90x7
    alert_rule_test:
      - {eval_time: 5m, alertname: HeadraceLaneStuck}
      - eval_time: 6m
        alertname: HeadraceLaneStuck
        exp_alerts:
          - exp_labels: {severity: critical, flow: orders, lane: in/0}
            exp_annotations: {summary: "orders: a record of in/0 has been unfinished for 6m 0s"}
      - {eval_time: 7m, alertname: HeadraceLaneStuck}

  - interval: 1m
    input_series:
      - series: headrace_crossing_oldest_unfinished_age_seconds{flow="orders",node="fresh"}
        values: 0+60x6 0
    alert_rule_test:
      - {eval_time: 5m, alertname: HeadraceCrossingStuck}
      - eval_time: 6m
        alertname: HeadraceCrossingStuck
        exp_alerts:
          - exp_labels: {severity: critical, flow: orders, node: fresh}
            exp_annotations: {summary: "orders: a record that crossed to fresh has been unfinished for 6m 0s"}
      - {eval_time: 7m, alertname: HeadraceCrossingStuck}

  - interval: 1m
    input_series:
      - {series: 'headrace_node_condition{flow="orders",node="parse",state="running"}', values: 1 0}
      - {series: 'headrace_node_condition{flow="orders",node="parse",state="broken"}', values: 0 1}
    alert_rule_test:
      - {eval_time: 0m, alertname: HeadraceNodeBroken}
      - eval_time: 1m
        alertname: HeadraceNodeBroken
        exp_alerts:
          - exp_labels: {severity: critical, flow: orders, node: parse, state: broken}
            exp_annotations: {summary: "orders: the plugin of parse is broken, and its records stay queued"}

  - interval: 1m
    input_series:
      - {series: 'headrace_node_rolled_back{flow="orders",node="parse"}', values: 0 1}
    alert_rule_test:
      - {eval_time: 0m, alertname: HeadraceNodeRolledBack}
      - eval_time: 1m
        alertname: HeadraceNodeRolledBack
        exp_alerts:
          - exp_labels: {severity: warning, flow: orders, node: parse}
            exp_annotations: {summary: "orders: parse was rolled back, and its files still have the withdrawn version"}

  - interval: 1m
    input_series:
      - {series: 'headrace_storage_fault{flow="orders"}', values: 0 1 1}
      - {series: 'headrace_storage_fault{flow="clicks"}', values: 0 0 1}
    alert_rule_test:
      - eval_time: 2m
        alertname: HeadraceStorageFault
        exp_alerts:
          - exp_labels: {severity: critical, flow: orders}
            exp_annotations: {summary: "orders: the data directory cannot be written or read"}

  - interval: 1m
    input_series:
      - {series: 'headrace_queue_stored_records{flow="orders",node="slow"}', values: 0+100x20}
      - {series: 'headrace_queue_stored_records{flow="orders",node="burst"}', values: 0 9000-100x19}
    alert_rule_test:
      - {eval_time: 2m, alertname: HeadraceQueueGrowing}
      - eval_time: 16m
        alertname: HeadraceQueueGrowing
        exp_alerts:
          - exp_labels: {severity: warning, flow: orders, node: slow}
            exp_annotations: {summary: "orders: the durable queue of slow keeps growing"}

  - interval: 1m
    input_series:
      - series: headrace_records_out_total{flow="orders",node="parse",relationship="failure"}
        values: 0 0 1x10
      - series: headrace_records_out_total{flow="orders",node="parse",relationship="success"}
        values: 0+100x12
    alert_rule_test:
      - {eval_time: 1m, alertname: HeadraceRecordsFailing}
      - eval_time: 2m
        alertname: HeadraceRecordsFailing
        exp_alerts:
          - exp_labels: {severity: warning, flow: orders, node: parse, relationship: failure}
            exp_annotations: {summary: "orders: records are failing in parse"}
      - {eval_time: 8m, alertname: HeadraceRecordsFailing}

  - interval: 1m
    input_series:
      - {series: 'headrace_ticks_failed_total{flow="orders",node="items"}', values: 0 0 3x10}
    alert_rule_test:
      - {eval_time: 1m, alertname: HeadraceTicksFailing}
      - eval_time: 2m
        alertname: HeadraceTicksFailing
        exp_alerts:
          - exp_labels: {severity: warning, flow: orders, node: items}
            exp_annotations: {summary: "orders: ticks are failing in items"}
      - {eval_time: 8m, alertname: HeadraceTicksFailing}

  - interval: 1m
    input_series:
      - {series: 'headrace_reload_fault{flow="orders"}', values: 0 0 1x20 0}
    alert_rule_test:
      - {eval_time: 2m, alertname: HeadraceEditRefused}
      - eval_time: 20m
        alertname: HeadraceEditRefused
        exp_alerts:
          - exp_labels: {severity: warning, flow: orders}
            exp_annotations: {summary: "orders: an edit is refused, and `headrace status` says why"}
      - {eval_time: 23m, alertname: HeadraceEditRefused}
