groups:
  - name: prefixmesh
    rules:
      - alert: PrefixmeshHitRatioBelowTarget
        expr: |
          sum by (prefixmesh_workload) (increase(prefixmesh_hit_tokens_total[1h]))
            / sum by (prefixmesh_workload) (increase(prefixmesh_measured_tokens_total[1h]))
            < scalar(max(prefixmesh_target_hit_ratio))
          and sum by (prefixmesh_workload) (increase(prefixmesh_measured_tokens_total[1h])) > 1e6
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.prefixmesh_workload }} is below its target hit ratio. `prefixmesh report` names the causes."
      - alert: PrefixmeshBreakTaxHigh
        expr: |
          sum by (prefixmesh_workload) (increase(prefixmesh_break_tax_usd_total[1h]))
            > 0.2 * sum by (prefixmesh_workload) (increase(prefixmesh_cost_usd_total[1h]))
            > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over a fifth of what {{ $labels.prefixmesh_workload }} spends is break tax. `prefixmesh report` names the causes."
      # The series begins with the first break, which increase() alone would miss.
      - alert: PrefixmeshBrokeAPrefix
        expr: |
          sum by (prefixmesh_route) (prefixmesh_break_tax_tokens_total{prefixmesh_owner="mesh"}
            unless prefixmesh_break_tax_tokens_total offset 15m) > 0
          or sum by (prefixmesh_route) (increase(prefixmesh_break_tax_tokens_total{prefixmesh_owner="mesh"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "The mesh changed a prefix on route {{ $labels.prefixmesh_route }}. Check that all replicas share one healthy store."
      - alert: PrefixmeshUsageUnknown
        expr: |
          sum by (prefixmesh_workload) (increase(prefixmesh_unknown_usage_total{prefixmesh_reason!="failed"}[30m]))
            > 0.1 * sum by (prefixmesh_workload) (increase(prefixmesh_requests_total[30m]))
            > 10
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the requests of {{ $labels.prefixmesh_workload }} have no usable usage, so its hit ratio is unproven."
      - alert: PrefixmeshTrafficBypassed
        expr: |
          sum by (prefixmesh_reason) (increase(prefixmesh_bypassed_total[30m]))
            > 0.1 * scalar(sum (increase(prefixmesh_requests_total[30m])) or vector(0))
            > 10
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Traffic passes unprocessed, for the reason {{ $labels.prefixmesh_reason }}."
      - alert: PrefixmeshStoreDown
        expr: prefixmesh_store_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The store does not answer. Nothing new is shaped, and conversations with bound reasoning may get 503."
      - alert: PrefixmeshStoreEmptied
        expr: increase(prefixmesh_store_emptied_total[30m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The store lost its content. Turn on its persistence, and turn off its eviction."
      - alert: PrefixmeshPolicyRefused
        expr: prefixmesh_policy_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The policy file is invalid and an older one is in force. `prefixmesh check` says why."
      - alert: PrefixmeshOpsFailing
        expr: sum by (prefixmesh_op) (increase(prefixmesh_op_failures_total[15m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.prefixmesh_op }} op keeps failing and is skipped. Check its command and timeout."
      - alert: PrefixmeshSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(prefixmesh_overhead_seconds_bucket[10m]))) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The mesh adds over 100 ms to one request in a hundred. Check the store and any exec op."
      - alert: PrefixmeshLogDroppingLines
        expr: increase(prefixmesh_log_dropped_lines_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The request log is losing lines. Its disk is slow or full."
