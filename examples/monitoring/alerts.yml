groups:
  - name: sandfleet
    rules:
      - alert: SandfleetHostUnfit
        expr: sandfleet_host_state{state!~"ready|drained"} == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is {{ $labels.state }}"
          description: Run `sandfleet status` on the host for the cause. An apply repairs drift.

      - alert: SandfleetCannotStart
        expr: max by (instance, profile) (sandfleet_start_fault) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot start {{ $labels.profile }}"
          description: Run `sandfleet status` on the host for the cause.

      - alert: SandfleetPoolFull
        expr: |
          sum by (pool, profile) (
            sandfleet_sandboxes_fitting * on (instance) group_left (pool) max by (instance, pool) (sandfleet_host_state)
          ) == 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "No host of {{ $labels.pool }} has room for {{ $labels.profile }}"
          description: Add a host, undrain one, or lower the profile's limits.

      - alert: SandfleetSlowStarts
        expr: |
          sum by (instance, profile) (rate(sandfleet_start_seconds_sum[15m]))
            / sum by (instance, profile) (rate(sandfleet_start_seconds_count[15m])) > 5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.profile }} takes over 5 seconds to start on {{ $labels.instance }}"
          description: Look at the host's load, or raise the profile's warm_per_host.

      - alert: SandfleetEgressRefusals
        expr: sum by (policy) (rate(sandfleet_egress_verdicts_total{verdict="refused"}[5m])) > 5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The policy {{ $labels.policy }} refuses over 5 attempts a second"
          description: Run `sandfleet egress log` on the hosts. Either a rule is missing, or a workload is probing.

      # node_exporter goes on serving the last file, however old it is.
      - alert: SandfleetMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~"(.*/)?sandfleet\\.prom"} > 600
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has stopped reporting"
          description: Check the timer that runs `sandfleet status --prometheus`, and sandfleet.service.
