# Scrapes one server that runs with --metrics-port 9121, and applies the alert rules:
#   prometheus --config.file conf/monitoring/prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files:
  - alerts.yml
scrape_configs:
  # DewarDown relies on this name.
  - job_name: dewar
    static_configs:
      - targets: ["127.0.0.1:9121"]
