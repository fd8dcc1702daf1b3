# A configuration for a Prometheus inside the cluster. It scrapes the pods of kubernetes.yaml in
# the namespace `default`, and expects the secret headrace-admin to be mounted at /etc/headrace-admin.
rule_files: [alerts.yaml]

scrape_configs:
  - job_name: headrace
    authorization:
      credentials_file: /etc/headrace-admin/token
    dns_sd_configs:
      - names: [_metrics._tcp.orders-metrics.default.svc.cluster.local]
