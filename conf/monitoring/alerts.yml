# Prometheus alert rules for Dewar. docs/monitoring.md explains the series.
groups:
  - name: dewar-availability
    rules:
      - alert: DewarDown
        expr: up{job="dewar"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is down, or is still recovering its pool."
      - alert: DewarWorkerStuck
        expr: dewar_stalled_workers > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "A worker of {{ $labels.instance }} is stuck, in a script or on the disk."
      - alert: DewarColdStart
        expr: |
          dewar_pool_info{start=~"fresh|discarded"}
          and on (job, instance) dewar_uptime_seconds < 1800
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} started empty ({{ $labels.start }}), so its origin takes the load. The log says why."
      - alert: DewarUpgradeRefused
        expr: |
          increase(dewar_upgrades_total{result="refused"}[1h]) > 0
          unless on (job, instance) increase(dewar_upgrades_total{result="done"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} still runs the old program. The log says why."
      - alert: DewarClientsTurnedAway
        expr: |
          rate(dewar_connections_rejected_total[5m]) > 0
          or rate(dewar_clients_dropped_total{limit!="timeout"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is refusing connections, or closing them for passing a limit."
  - name: dewar-damage
    rules:
      - alert: DewarRecordsDamaged
        expr: |
          increase(dewar_pool_corrupt_records_total[1h]) > 0
          or (dewar_pool_corrupt_records_total > 0 and dewar_uptime_seconds < 3600)
        labels: {severity: critical}
        annotations:
          summary: "The medium of {{ $labels.instance }} has damaged records, which are now misses."
      - alert: DewarMediaErrors
        expr: |
          dewar_pool_quarantined_bytes > 0
          or increase(dewar_pool_disk_read_errors_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Part of the pool of {{ $labels.instance }} cannot be read. Replace its medium."
  - name: dewar-eviction
    rules:
      - alert: DewarWritesRefused
        expr: rate(dewar_errors_total{code="OOM"}[5m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is full, and may evict nothing more."
      - alert: DewarEvictingFast
        expr: rate(dewar_evicted_keys_total[15m]) * 3600 > sum without (db) (dewar_keys)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} evicts more keys in an hour than it holds."
      - alert: DewarIndexNearlyFull
        expr: sum without (db) (dewar_keys) / dewar_index_max_keys > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "index-size, and not the pool, limits the keys of {{ $labels.instance }}."
  - name: dewar-tiers
    rules:
      - alert: DewarReadsWaitForDisk
        expr: |
          rate(dewar_pool_disk_hits_total[15m])
          / sum without (tier) (rate(dewar_hits_total[15m])) > 0.25
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of the hits on {{ $labels.instance }} come from the disk. It needs more memory."
      - alert: DewarHotTierTooSmall
        expr: |
          sum without (tier) (rate(dewar_hits_total{tier="dram"}[15m]))
          / sum without (tier) (rate(dewar_hits_total[15m])) < 0.5
          and dewar_dram_used_bytes > 0.9 * dewar_dram_size_bytes
          and dewar_pool_is_pmem == 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "The hot tier of {{ $labels.instance }} is full, and most hits go to persistent memory. Raise dram-size."
  - name: dewar-replication
    rules:
      - alert: DewarReplicaLagging
        expr: dewar_replica_lag_seconds > 10 or dewar_replica_lag_bytes > 64 * 1024 * 1024
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Replica {{ $labels.replica }} is falling behind {{ $labels.instance }}."
      - alert: DewarReplicaCutOff
        expr: dewar_primary_link_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Replica {{ $labels.instance }} is not following its primary."
