# Prometheus alerts for `cacheguard exporter`. They expect one job for each deployment, named cacheguard or starting so.
groups:
  - name: cacheguard
    rules:
      - alert: CacheguardExporterDown
        expr: up{job=~"cacheguard.*"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The exporter can't be scraped, so no other alert can fire.

      - alert: CacheguardNodeDown
        expr: cacheguard_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.node }} is down, or lacks the module. Run cacheguard check."

      - alert: CacheguardBreakerOpen
        expr: max by (job, prefix) (max_over_time(cacheguard_prefix_breaker_open[1m])) == 1
        labels: { severity: critical }
        annotations:
          summary: "Loads of {{ $labels.prefix }} are stopped: the database has failed, or loaders die."

      - alert: CacheguardShedding
        expr: >
          sum by (job, reason) (rate(cacheguard_shed_total[5m]))
          / on (job) group_left sum by (job) (rate(cacheguard_reads_total[5m])) > 0.01
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of reads are shed, for this reason: {{ $labels.reason }}. Users may get fallbacks."

      - alert: CacheguardHitRatioFell
        expr: >
          job:cacheguard_hit_ratio:rate5m < avg_over_time(job:cacheguard_hit_ratio:rate5m[1h] offset 15m) - 0.2
          and sum by (job) (rate(cacheguard_reads_total[5m])) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: More reads reach for the database. cacheguard top shows which prefix, keys and callers.

      - alert: CacheguardFillsRefused
        expr: >
          sum by (job) (rate(cacheguard_fills_refused_total[5m])) > 1
          and sum by (job) (rate(cacheguard_fills_refused_total[5m])) > sum by (job) (rate(cacheguard_fills_total[5m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Most queries are wasted. Keys change faster than they load, leases are evicted, or tag-records-max is too low.

      - alert: CacheguardGateUnready
        expr: rate(cacheguard_gate_unready_total[2m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A gate on {{ $labels.node }} passes every id. It is missing, has overflowed, or must be built again."

      - alert: CacheguardLeasesExpiring
        expr: >
          sum by (job) (rate(cacheguard_leases_expired_total[5m]))
          / sum by (job) (rate(cacheguard_reads_total{status=~"lease|refresh"}[5m])) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of leases run out. Loaders die, or are slower than their leases.

      - alert: CacheguardWaitersNearLimit
        expr: cacheguard_waiters > 0.8 * cacheguard_max_waiters
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} nears max-waiters, past which readers can't wait for a load."

      - alert: CacheguardTagsUnswept
        expr: cacheguard_tags_unswept > 0 and cacheguard_primary == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Local levels don't hear of invalidated tags from {{ $labels.node }}. Writes are refused, or a slot is stuck."

      - alert: CacheguardFollowerBehind
        expr: cacheguard_follower_lag_seconds > 30
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The follower {{ $labels.follower }} is down or behind, so old rows are served. Run cacheguard check."

      - alert: CacheguardFollowerProblem
        expr: cacheguard_follower_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The follower {{ $labels.follower }} can't follow all its tables. cacheguard check says why."

      - alert: CacheguardSlotGrowing
        expr: predict_linear(cacheguard_follower_slot_bytes[15m], 3600) > cacheguard_follower_slot_limit_bytes
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "At this rate PostgreSQL drops the slot of {{ $labels.follower }} within an hour. Look for a long transaction."

      # It skips a time without reads, whose ratio would be NaN and spoil the hour's average.
      - record: job:cacheguard_hit_ratio:rate5m
        expr: >
          (sum by (job) (rate(cacheguard_reads_total{status=~"hit|null|refresh|stale"}[5m]))
          - sum by (job) (rate(cacheguard_gated_total[5m])))
          / (sum by (job) (rate(cacheguard_reads_total[5m])) > 0)
