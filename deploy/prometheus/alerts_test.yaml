# promtool test rules deploy/prometheus/alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: each trouble names its volume and cause, and links to that cause
    interval: 1m
    external_labels: {volgrow_docs: "https://wiki.example.com/volgrow"}
    input_series:
      - {series: 'volgrow_volume_finding{namespace="shop",name="held",cause="procedure-interrupted"}', values: 1x40}
      - {series: 'volgrow_volume_finding{namespace="shop",name="full",cause="filesystem-full",instance="a"}', values: 1x40}
      - {series: 'volgrow_volume_finding{namespace="shop",name="full",cause="filesystem-full",instance="b"}', values: 1x40}
      - {series: 'volgrow_volume_finding{namespace="shop",name="fast",cause="filesystem-nearly-full"}', values: 1x40}
      - {series: 'volgrow_volume_seconds_until_full{namespace="shop",name="fast"}', values: 3600x40}
      - {series: 'volgrow_volume_state{namespace="shop",name="typo",state="failed",cause="size-over-limit"}', values: 1x40}
      - {series: 'volgrow_volume_unfinished_seconds{namespace="shop",name="typo"}', values: 0+60x40}
      - {series: 'volgrow_volume_state{namespace="shop",name="slow",state="waiting",cause="provider-cooldown"}', values: 1x40}
      - {series: 'volgrow_volume_unfinished_seconds{namespace="shop",name="slow"}', values: 0+60x40}
      - {series: 'volgrow_autoscale_blocked{namespace="shop",name="big",problem="refused",cause="quota-exceeded"}', values: 1x40}
      - {series: 'volgrow_autoscale_blind{namespace="shop",name="db",verdict="no-statistics",cause="pod-crash-looping"}', values: 1x40}
    alert_rule_test:
      - {eval_time: 1m, alertname: VolumeCannotWrite, exp_alerts: []}
      - eval_time: 2m
        alertname: VolumeCannotWrite
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, name: full, cause: filesystem-full}
            exp_annotations:
              summary: "Volume shop/full cannot take writes: filesystem-full."
              description: "For the way out, run `volgrow explain pvc/full -n shop`. Outside Kubernetes, give it the volume's own target."
              runbook_url: https://wiki.example.com/volgrow/causes.md#filesystem-full
      - eval_time: 2m
        alertname: VolumeWorkloadHeld
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, name: held, cause: procedure-interrupted}
            exp_annotations:
              summary: "The pods of shop/held may be kept from starting: procedure-interrupted."
              description: "For the way out, run `volgrow explain pvc/held -n shop`. Outside Kubernetes, give it the volume's own target."
              runbook_url: https://wiki.example.com/volgrow/causes.md#procedure-interrupted
      - eval_time: 15m
        alertname: VolumeNearlyFull
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, name: fast, cause: filesystem-nearly-full}
            exp_annotations:
              summary: "Volume shop/fast will soon be out of room: filesystem-nearly-full."
              description: "For the way out, run `volgrow explain pvc/fast -n shop`. Outside Kubernetes, give it the volume's own target."
              runbook_url: https://wiki.example.com/volgrow/causes.md#filesystem-nearly-full
      - eval_time: 10m
        alertname: VolumeFillingUp
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, name: fast, cause: filesystem-nearly-full}
            exp_annotations:
              summary: "Volume shop/fast is full in 1h 0m 0s: filesystem-nearly-full."
              description: "For the way out, run `volgrow explain pvc/fast -n shop`. Outside Kubernetes, give it the volume's own target."
              runbook_url: https://wiki.example.com/volgrow/causes.md#filesystem-nearly-full
      - eval_time: 5m
        alertname: VolumeResizeFailed
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, name: typo, cause: size-over-limit}
            exp_annotations:
              summary: "Volume shop/typo has failed to grow: size-over-limit."
              description: "For the way out, run `volgrow explain pvc/typo -n shop`. Outside Kubernetes, give it the volume's own target."
              runbook_url: https://wiki.example.com/volgrow/causes.md#size-over-limit
      - {eval_time: 30m, alertname: VolumeResizeStuck, exp_alerts: []}
      - eval_time: 31m
        alertname: VolumeResizeStuck
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, name: slow, cause: provider-cooldown}
            exp_annotations:
              summary: "Volume shop/slow has been growing for over half an hour: provider-cooldown."
              description: "For the way out, run `volgrow explain pvc/slow -n shop`. Outside Kubernetes, give it the volume's own target."
              runbook_url: https://wiki.example.com/volgrow/causes.md#provider-cooldown
      - eval_time: 5m
        alertname: VolumeAutoscaleBlocked
        exp_alerts:
          - exp_labels: {severity: critical, namespace: shop, name: big, problem: refused, cause: quota-exceeded}
            exp_annotations:
              summary: "Volume shop/big is not growing as it should: quota-exceeded."
              description: "For the way out, run `volgrow explain pvc/big -n shop`. Outside Kubernetes, give it the volume's own target."
              runbook_url: https://wiki.example.com/volgrow/causes.md#quota-exceeded
      - eval_time: 15m
        alertname: VolumeAutoscaleBlind
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, name: db, verdict: no-statistics, cause: pod-crash-looping}
            exp_annotations:
              summary: "Volume shop/db cannot be measured, so it will not grow: pod-crash-looping."
              description: "For the way out, run `volgrow explain pvc/db -n shop`. Outside Kubernetes, give it the volume's own target."
              runbook_url: https://wiki.example.com/volgrow/causes.md#pod-crash-looping

  - name: a healthy fleet, a spare claim and a missing permission raise nothing
    interval: 1m
    input_series:
      - {series: 'volgrow_volume_state{namespace="shop",name="fine",state="ready"}', values: 1x60}
      - {series: 'volgrow_volume_seconds_until_full{namespace="shop",name="fine"}', values: 900000x60}
      - {series: 'volgrow_volume_state{namespace="shop",name="spare",state="waiting",cause="waiting-for-pod"}', values: 1x60}
      - {series: 'volgrow_volume_unfinished_seconds{namespace="shop",name="spare"}', values: 0+60x60}
      - {series: 'volgrow_monitor_unseen{what="leases"}', values: 1x60}
      - {series: 'volgrow_resizer_claims{driver_name="ebs",state="failed"}', values: 0x60}
      - {series: 'volgrow_resizer_driver_connected{driver_name="ebs",instance="a"}', values: 1x60}
      - {series: 'volgrow_resizer_driver_connected{driver_name="ebs",instance="b"}', values: 0x60}
      - {series: 'volgrow_autoscale_last_pass_timestamp_seconds{job="grow",instance="a"}', values: 0+60x60}
      - {series: 'volgrow_autoscale_last_pass_timestamp_seconds{job="grow",instance="b"}', values: 0x60}
    promql_expr_test:
      - {expr: "count_over_time(ALERTS[1h])", eval_time: 59m, exp_samples: []}

  - name: a program that cannot do its work says so
    interval: 1m
    input_series:
      - {series: 'volgrow_monitor_unseen{job="watch",what="volumes"}', values: 1x40}
      - {series: 'volgrow_resizer_claims{driver_name="ebs",state="failed"}', values: 2x40}
      - {series: 'volgrow_resizer_oldest_unfinished_seconds{driver_name="ebs"}', values: 0+60x40}
      - {series: 'volgrow_resizer_driver_connected{driver_name="ebs"}', values: 0x40}
      - {series: 'volgrow_autoscale_statistics_errors_total{job="grow"}', values: 0+1x40}
      - {series: 'volgrow_autoscale_last_pass_timestamp_seconds{job="grow"}', values: 60x40}
    promql_expr_test:
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="VolumeMonitorBlind"}', value: 1}
          - {labels: '{alertname="VolumeExpansionFailed"}', value: 1}
          - {labels: '{alertname="VolumeExpansionStuck"}', value: 1}
          - {labels: '{alertname="VolumeResizerWithoutDriver"}', value: 1}
          - {labels: '{alertname="VolumeAutoscaleWithoutStatistics"}', value: 1}
          - {labels: '{alertname="VolumeAutoscaleStalled"}', value: 1}
