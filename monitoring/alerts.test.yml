# For `promtool test rules`. In each test the job cacheguard-bad has a fault, and the job cacheguard is near it.
rule_files: [alerts.yml]
tests:
  - name: what is down or open
    interval: 1m
    input_series:
      - { series: 'up{job="cacheguard-bad"}', values: 0x20 }
      - { series: 'up{job="another"}', values: 0x20 }
      - { series: 'cacheguard_up{job="cacheguard-bad", node="a"}', values: 0x20 }
      - { series: 'cacheguard_up{job="cacheguard", node="a"}', values: 1x14 0 }
      - { series: 'cacheguard_prefix_breaker_open{job="cacheguard-bad", node="a", prefix="k"}', values: 1x20 }
      - { series: 'cacheguard_prefix_breaker_open{job="cacheguard", node="a", prefix="k"}', values: 1x5 0x15 }
    promql_expr_test:
      - expr: &firing count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="CacheguardExporterDown", job="cacheguard-bad"}', value: 1 }
          - { labels: '{alertname="CacheguardNodeDown", job="cacheguard-bad"}', value: 1 }
          - { labels: '{alertname="CacheguardBreakerOpen", job="cacheguard-bad"}', value: 1 }
    alert_rule_test:
      - alertname: CacheguardNodeDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: cacheguard-bad, node: a, severity: critical }
            exp_annotations: { summary: "a is down, or lacks the module. Run cacheguard check." }

  - name: loads that go wrong
    interval: 1m
    input_series:
      - { series: 'cacheguard_reads_total{job="cacheguard-bad", status="lease"}', values: 0+1000x20 }
      - { series: 'cacheguard_reads_total{job="cacheguard", status="lease"}', values: 0+1000x20 }
      - { series: 'cacheguard_shed_total{job="cacheguard-bad", reason="rate"}', values: 0+20x20 }
      - { series: 'cacheguard_shed_total{job="cacheguard", reason="rate"}', values: 0+5x20 }
      - { series: 'cacheguard_leases_expired_total{job="cacheguard-bad"}', values: 0+20x20 }
      - { series: 'cacheguard_leases_expired_total{job="cacheguard"}', values: 0+5x20 }
      - { series: 'cacheguard_fills_total{job="cacheguard-bad"}', values: 0+400x20 }
      - { series: 'cacheguard_fills_total{job="cacheguard"}', values: 0+600x20 }
      - { series: 'cacheguard_fills_refused_total{job="cacheguard-bad"}', values: 0+600x20 }
      - { series: 'cacheguard_fills_refused_total{job="cacheguard"}', values: 0+400x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="CacheguardShedding", job="cacheguard-bad"}', value: 1 }
          - { labels: '{alertname="CacheguardLeasesExpiring", job="cacheguard-bad"}', value: 1 }
          - { labels: '{alertname="CacheguardFillsRefused", job="cacheguard-bad"}', value: 1 }

  - name: what is stuck
    interval: 1m
    input_series:
      - { series: 'cacheguard_gate_unready_total{job="cacheguard-bad"}', values: 0+1x20 }
      - { series: 'cacheguard_gate_unready_total{job="cacheguard"}', values: 0+100x3 300x17 }
      - { series: 'cacheguard_waiters{job="cacheguard-bad"}', values: 90x20 }
      - { series: 'cacheguard_waiters{job="cacheguard"}', values: 70x20 }
      - { series: 'cacheguard_max_waiters{job="cacheguard-bad"}', values: 100x20 }
      - { series: 'cacheguard_max_waiters{job="cacheguard"}', values: 100x20 }
      - { series: 'cacheguard_tags_unswept{job="cacheguard-bad"}', values: 1x20 }
      - { series: 'cacheguard_tags_unswept{job="cacheguard"}', values: 1x8 0 1x10 }
      - { series: 'cacheguard_primary{job="cacheguard-bad"}', values: 1x20 }
      - { series: 'cacheguard_primary{job="cacheguard"}', values: 1x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="CacheguardGateUnready", job="cacheguard-bad"}', value: 1 }
          - { labels: '{alertname="CacheguardWaitersNearLimit", job="cacheguard-bad"}', value: 1 }
          - { labels: '{alertname="CacheguardTagsUnswept", job="cacheguard-bad"}', value: 1 }

  - name: a hit ratio that falls after an idle start, and one that has always been low
    interval: 1m
    input_series:
      - { series: 'cacheguard_reads_total{job="cacheguard-bad", status="hit"}', values: 0x9 0+900x50 45000+400x20 }
      - { series: 'cacheguard_reads_total{job="cacheguard-bad", status="lease"}', values: 0x9 0+100x50 5000+600x20 }
      - { series: 'cacheguard_gated_total{job="cacheguard-bad"}', values: 0x80 }
      - { series: 'cacheguard_reads_total{job="cacheguard", status="hit"}', values: 0+400x80 }
      - { series: 'cacheguard_reads_total{job="cacheguard", status="lease"}', values: 0+600x80 }
      - { series: 'cacheguard_gated_total{job="cacheguard"}', values: 0x80 }
    promql_expr_test:
      - expr: *firing
        eval_time: 75m
        exp_samples:
          - { labels: '{alertname="CacheguardHitRatioFell", job="cacheguard-bad"}', value: 1 }

  - name: a follower that has stopped, and one whose slot only rises and falls
    interval: 1m
    input_series:
      - { series: 'cacheguard_follower_up{job="cacheguard-bad"}', values: 0x20 }
      - { series: 'cacheguard_follower_up{job="cacheguard"}', values: 1x13 0 0 1x5 }
      - { series: 'cacheguard_follower_lag_seconds{job="cacheguard-bad"}', values: 0+60x20 }
      - { series: 'cacheguard_follower_lag_seconds{job="cacheguard"}', values: 1x14 40 1x5 }
      - { series: 'cacheguard_follower_slot_bytes{job="cacheguard-bad"}', values: 100+20x20 }
      - { series: 'cacheguard_follower_slot_bytes{job="cacheguard"}', values: 100 200 100x5 300 100x13 }
      - { series: 'cacheguard_follower_slot_limit_bytes{job="cacheguard-bad"}', values: 1000x20 }
      - { series: 'cacheguard_follower_slot_limit_bytes{job="cacheguard"}', values: 1000x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="CacheguardFollowerBehind", job="cacheguard-bad"}', value: 1 }
          - { labels: '{alertname="CacheguardFollowerProblem", job="cacheguard-bad"}', value: 1 }
          - { labels: '{alertname="CacheguardSlotGrowing", job="cacheguard-bad"}', value: 1 }
