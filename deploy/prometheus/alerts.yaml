groups:
  - name: volgrow-resizer
    rules:
      - alert: VolumeExpansionFailed
        expr: max by (driver_name) (volgrow_resizer_claims{state="failed"}) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} claim(s) of {{ $labels.driver_name }} failed to grow."
          description: "`volgrow explain pvc -A` gives the cause and the way out."

      - alert: VolumeExpansionStuck
        expr: max by (driver_name) (volgrow_resizer_oldest_unfinished_seconds) > 30 * 60
        labels:
          severity: warning
        annotations:
          summary: "A claim of {{ $labels.driver_name }} has been growing for {{ $value | humanizeDuration }}."
          description: "`volgrow explain pvc -A` says what it waits for. A claim that no pod uses waits for one."

      - alert: VolumeResizerWithoutDriver
        expr: max by (driver_name) (volgrow_resizer_driver_connected) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "No resizer can reach {{ $labels.driver_name }}, so none of its claims can grow."
          description: "Read the log of the driver's container, in the resizer's pod."

  - name: volgrow-autoscale
    rules:
      - alert: VolumeAutoscaleBlocked
        expr: volgrow_autoscale_blocked == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Volume {{ $labels.name }} is not growing as it should: {{ $labels.problem }}."
          description: "The claim's events, or the autoscaler's log, give the cause and the way out."

      - alert: VolumeAutoscaleWithoutStatistics
        expr: increase(volgrow_autoscale_statistics_errors_total[5m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The autoscaler cannot read how full some volumes are, and leaves those alone."
          description: "Its log names the kubelet, Prometheus or driver that does not answer."

      # A standby reports 0, so this takes the latest pass among a job's replicas.
      - alert: VolumeAutoscaleStalled
        expr: time() - max by (job) (volgrow_autoscale_last_pass_timestamp_seconds) > 15 * 60
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The autoscaler has finished no pass for 15 minutes."
          description: "Read its log. In a cluster, see who holds the Lease volgrow-autoscale."
