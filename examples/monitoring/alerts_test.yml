# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: every alert fires for host b, and none for host a
    interval: 1m
    input_series:
      - { series: 'sandfleet_host_state{instance="a",pool="good",state="drained"}', values: 1x40 }
      - { series: 'sandfleet_host_state{instance="a",pool="good",state="drifted"}', values: 0x40 }
      - { series: 'sandfleet_host_state{instance="b",pool="bad",state="drifted"}', values: 1x40 }
      - { series: 'sandfleet_start_fault{instance="a",profile="python"}', values: 0x40 }
      - { series: 'sandfleet_start_fault{instance="b",profile="python"}', values: 1x40 }
      - { series: 'sandfleet_sandboxes_fitting{instance="a",profile="python"}', values: 3x40 }
      - { series: 'sandfleet_sandboxes_fitting{instance="b",profile="python"}', values: 0x40 }
      - { series: 'sandfleet_start_seconds_sum{instance="a",profile="python"}', values: 0+1x40 }
      - { series: 'sandfleet_start_seconds_sum{instance="b",profile="python"}', values: 0+20x40 }
      - { series: 'sandfleet_start_seconds_count{instance="a",profile="python"}', values: 0+2x40 }
      - { series: 'sandfleet_start_seconds_count{instance="b",profile="python"}', values: 0+2x40 }
      - { series: 'sandfleet_egress_verdicts_total{instance="a",policy="quiet",verdict="allowed"}', values: 0+600x40 }
      - { series: 'sandfleet_egress_verdicts_total{instance="b",policy="probed",verdict="refused"}', values: 0+600x40 }
      - { series: 'node_textfile_mtime_seconds{instance="a",file="/metrics/sandfleet.prom"}', values: 0+60x40 }
      - { series: 'node_textfile_mtime_seconds{instance="b",file="/metrics/sandfleet.prom"}', values: 0x40 }
    promql_expr_test:
      - expr: count by (alertname, instance, pool, policy) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="SandfleetHostUnfit",instance="b",pool="bad"}', value: 1 }
          - { labels: '{alertname="SandfleetCannotStart",instance="b"}', value: 1 }
          - { labels: '{alertname="SandfleetPoolFull",pool="bad"}', value: 1 }
          - { labels: '{alertname="SandfleetSlowStarts",instance="b"}', value: 1 }
          - { labels: '{alertname="SandfleetEgressRefusals",policy="probed"}', value: 1 }
          - { labels: '{alertname="SandfleetMetricsStale",instance="b"}', value: 1 }
