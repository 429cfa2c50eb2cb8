# Run with: promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'prefixmesh_hit_tokens_total{prefixmesh_workload="a"}', values: 0+50000x150}
      - {series: 'prefixmesh_measured_tokens_total{prefixmesh_workload="a"}', values: 0+100000x150}
      - {series: 'prefixmesh_hit_tokens_total{prefixmesh_workload="good"}', values: 0+99500x150}
      - {series: 'prefixmesh_measured_tokens_total{prefixmesh_workload="good"}', values: 0+100000x150}
      - {series: 'prefixmesh_hit_tokens_total{prefixmesh_workload="small"}', values: 0+0x150}
      - {series: 'prefixmesh_measured_tokens_total{prefixmesh_workload="small"}', values: 0+100x150}
      - {series: 'prefixmesh_target_hit_ratio', values: 0.99x150}
    alert_rule_test:
      - {alertname: PrefixmeshHitRatioBelowTarget, eval_time: 30m, exp_alerts: []}
      - alertname: PrefixmeshHitRatioBelowTarget
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: info, prefixmesh_workload: a}
            exp_annotations: {summary: "a is below its target hit ratio. `prefixmesh report` names the causes."}
  - interval: 1m
    input_series:
      - {series: 'prefixmesh_break_tax_usd_total{prefixmesh_workload="a"}', values: 0+0.3x60}
      - {series: 'prefixmesh_cost_usd_total{prefixmesh_workload="a"}', values: 0+1x60}
      - {series: 'prefixmesh_break_tax_usd_total{prefixmesh_workload="good"}', values: 0+0.1x60}
      - {series: 'prefixmesh_cost_usd_total{prefixmesh_workload="good"}', values: 0+1x60}
    alert_rule_test:
      - {alertname: PrefixmeshBreakTaxHigh, eval_time: 10m, exp_alerts: []}
      - alertname: PrefixmeshBreakTaxHigh
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, prefixmesh_workload: a}
            exp_annotations: {summary: "Over a fifth of what a spends is break tax. `prefixmesh report` names the causes."}
  - interval: 1m
    input_series:
      - {series: 'prefixmesh_break_tax_tokens_total{prefixmesh_owner="mesh",prefixmesh_route="r"}', values: _x20 500x30}
      - {series: 'prefixmesh_break_tax_tokens_total{prefixmesh_owner="client",prefixmesh_route="s"}', values: 0+500x50}
    alert_rule_test:
      - {alertname: PrefixmeshBrokeAPrefix, eval_time: 45m, exp_alerts: []}
      - alertname: PrefixmeshBrokeAPrefix
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical, prefixmesh_route: r}
            exp_annotations: {summary: "The mesh changed a prefix on route r. Check that all replicas share one healthy store."}
  - interval: 1m
    input_series:
      - {series: 'prefixmesh_unknown_usage_total{prefixmesh_workload="a"}', values: 0+5x60}
      - {series: 'prefixmesh_requests_total{prefixmesh_workload="a"}', values: 0+10x60}
      - {series: 'prefixmesh_unknown_usage_total{prefixmesh_workload="b",prefixmesh_reason="failed"}', values: 0+5x60}
      - {series: 'prefixmesh_requests_total{prefixmesh_workload="b"}', values: 0+10x60}
    alert_rule_test:
      - {alertname: PrefixmeshUsageUnknown, eval_time: 20m, exp_alerts: []}
      - alertname: PrefixmeshUsageUnknown
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, prefixmesh_workload: a}
            exp_annotations: {summary: "Over a tenth of the requests of a have no usable usage, so its hit ratio is unproven."}
  - interval: 1m
    input_series:
      - {series: 'prefixmesh_bypassed_total{prefixmesh_reason="upgrade"}', values: 0+5x60}
    alert_rule_test:
      - {alertname: PrefixmeshTrafficBypassed, eval_time: 20m, exp_alerts: []}
      - alertname: PrefixmeshTrafficBypassed
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: info, prefixmesh_reason: upgrade}
            exp_annotations: {summary: "Traffic passes unprocessed, for the reason upgrade."}
  - interval: 1m
    input_series:
      - {series: 'prefixmesh_store_healthy{instance="a"}', values: 1x5 0x10}
      - {series: 'prefixmesh_store_healthy{instance="b"}', values: 1x15}
    alert_rule_test:
      - {alertname: PrefixmeshStoreDown, eval_time: 6m, exp_alerts: []}
      - alertname: PrefixmeshStoreDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "The store does not answer. Nothing new is shaped, and conversations with bound reasoning may get 503."}
  - interval: 1m
    input_series:
      - {series: 'prefixmesh_store_emptied_total{instance="a"}', values: 0x5 1x10}
    alert_rule_test:
      - {alertname: PrefixmeshStoreEmptied, eval_time: 4m, exp_alerts: []}
      - alertname: PrefixmeshStoreEmptied
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "The store lost its content. Turn on its persistence, and turn off its eviction."}
  - interval: 1m
    input_series:
      - {series: 'prefixmesh_policy_valid{instance="a"}', values: 1x5 0x10}
    alert_rule_test:
      - {alertname: PrefixmeshPolicyRefused, eval_time: 8m, exp_alerts: []}
      - alertname: PrefixmeshPolicyRefused
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The policy file is invalid and an older one is in force. `prefixmesh check` says why."}
  - interval: 1m
    input_series:
      - {series: 'prefixmesh_op_failures_total{prefixmesh_op="exec"}', values: 0+1x30}
    alert_rule_test:
      - {alertname: PrefixmeshOpsFailing, eval_time: 5m, exp_alerts: []}
      - alertname: PrefixmeshOpsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, prefixmesh_op: exec}
            exp_annotations: {summary: "The exec op keeps failing and is skipped. Check its command and timeout."}
  - interval: 1m
    input_series:
      - {series: 'prefixmesh_overhead_seconds_bucket{le="0.1"}', values: 0+90x30}
      - {series: 'prefixmesh_overhead_seconds_bucket{le="0.5"}', values: 0+100x30}
      - {series: 'prefixmesh_overhead_seconds_bucket{le="+Inf"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: PrefixmeshSlow, eval_time: 5m, exp_alerts: []}
      - alertname: PrefixmeshSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The mesh adds over 100 ms to one request in a hundred. Check the store and any exec op."}
  - interval: 1m
    input_series:
      - {series: 'prefixmesh_log_dropped_lines_total{instance="a"}', values: 0x5 9x10}
    alert_rule_test:
      - {alertname: PrefixmeshLogDroppingLines, eval_time: 4m, exp_alerts: []}
      - alertname: PrefixmeshLogDroppingLines
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The request log is losing lines. Its disk is slow or full."}
