# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: two sound replicas raise nothing, even with an old failure and a takeover
    interval: 1m
    input_series:
      - {series: 'up{job="rackjoin",instance="a"}', values: 1x30 0x60}
      - {series: 'up{job="rackjoin",instance="b"}', values: 1x90}
      - {series: 'rackjoin_leader{instance="a"}', values: 1x30 stale}
      - {series: 'rackjoin_leader{instance="b"}', values: 0x31 1x60}
      - {series: 'rackjoin_database_write_failures_total{instance="b"}', values: 4x90}
      - {series: 'rackjoin_cluster_up{cluster="c"}', values: 1x30 0x5 1x60}
      - {series: 'rackjoin_held_csrs{cluster="c"}', values: 0x30 1x5 0x60}
      - {series: 'rackjoin_enrollments{cluster="c",state="failed"}', values: 2x90}
      - {series: 'rackjoin_certificate_expiry_timestamp_seconds{certificate="api"}', values: 7776000x90}
      - {series: 'rackjoin_webhook_backlog{webhook="w"}', values: 0x30 9x5 0x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[90m])', eval_time: 90m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'up{job="rackjoin"}', values: 0x90}
      - {series: rackjoin_leader, values: 0x90}
      - {series: rackjoin_database_write_failures_total, values: 0+1x90}
      - {series: 'rackjoin_cluster_up{cluster="c"}', values: 0x90}
      - {series: 'rackjoin_held_csrs{cluster="c"}', values: 1x90}
      - {series: 'rackjoin_enrollments{cluster="c",state="failed"}', values: 0x80 1x10}
      - {series: 'rackjoin_certificate_expiry_timestamp_seconds{certificate="api"}', values: 864000x90}
      - {series: 'rackjoin_webhook_backlog{webhook="w"}', values: 9x90}
      - {series: 'rackjoin_returned_nodes{cluster="c"}', values: 1x90}
      - {series: rackjoin_damaged_records, values: 1x90}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples: [{labels: "{}", value: 10}]
