# Links start with Prometheus's external label volgrow_docs: the address at which you serve volgrow's docs folder.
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

  - name: volgrow-monitor
    rules:
      # By findings, of which a volume may have several, so that a stuck resize hides none of them.
      - alert: VolumeCannotWrite
        expr: >-
          max by (namespace, name, cause)
          (volgrow_volume_finding{cause=~"filesystem-full|inodes-full|pod-cannot-start|volume-inaccessible"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Volume {{ $labels.namespace }}/{{ $labels.name }} cannot take writes: {{ $labels.cause }}."
          description: &explain >-
            For the way out, run `volgrow explain pvc/{{ $labels.name }} -n {{ $labels.namespace }}`.
            Outside Kubernetes, give it the volume's own target.
          runbook_url: &runbook "{{ or $externalLabels.volgrow_docs \"docs\" }}/causes.md#{{ $labels.cause }}"

      - alert: VolumeWorkloadHeld
        expr: max by (namespace, name, cause) (volgrow_volume_finding{cause=~"procedure-interrupted|recreation-interrupted"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The pods of {{ $labels.namespace }}/{{ $labels.name }} may be kept from starting: {{ $labels.cause }}."
          description: *explain
          runbook_url: *runbook

      - alert: VolumeNearlyFull
        expr: max by (namespace, name, cause) (volgrow_volume_finding{cause="filesystem-nearly-full"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Volume {{ $labels.namespace }}/{{ $labels.name }} will soon be out of room: {{ $labels.cause }}."
          description: *explain
          runbook_url: *runbook

      - alert: VolumeFillingUp
        expr: >-
          min by (namespace, name) (volgrow_volume_seconds_until_full) < 2 * 3600
          and on (namespace, name) volgrow_volume_finding{cause="filesystem-nearly-full"}
        for: 10m
        labels:
          severity: critical
          cause: filesystem-nearly-full
        annotations:
          summary: >-
            Volume {{ $labels.namespace }}/{{ $labels.name }} is full in {{ $value | humanizeDuration }}:
            filesystem-nearly-full.
          description: *explain
          runbook_url: "{{ or $externalLabels.volgrow_docs \"docs\" }}/causes.md#filesystem-nearly-full"

      - alert: VolumeResizeFailed
        expr: max by (namespace, name, cause) (volgrow_volume_state{state="failed", cause!="pod-cannot-start"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Volume {{ $labels.namespace }}/{{ $labels.name }} has failed to grow: {{ $labels.cause }}."
          description: *explain
          runbook_url: *runbook

      # A claim that no pod uses finishes at its next mount, and harms nobody until then.
      - alert: VolumeResizeStuck
        expr: >-
          max by (namespace, name, cause) (volgrow_volume_state{state=~"growing|waiting", cause!="waiting-for-pod"})
          and on (namespace, name) volgrow_volume_unfinished_seconds > 30 * 60
        labels:
          severity: warning
        annotations:
          summary: >-
            Volume {{ $labels.namespace }}/{{ $labels.name }} has been growing for over half an hour:
            {{ or $labels.cause "no error is recorded" }}.
          description: *explain
          runbook_url: *runbook

      - alert: VolumeMonitorBlind
        expr: max by (job, what) (volgrow_monitor_unseen{what="volumes"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The monitor cannot see the volumes, so its states are old."
          description: "Its log names the server that does not answer, or the permission that is missing."

  - name: volgrow-autoscale
    rules:
      - alert: VolumeAutoscaleBlocked
        expr: volgrow_autoscale_blocked == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            Volume {{ $labels.namespace }}/{{ $labels.name }} is not growing as it should:
            {{ or $labels.cause $labels.problem }}.
          description: *explain
          runbook_url: *runbook

      - alert: VolumeAutoscaleBlind
        expr: volgrow_autoscale_blind == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            Volume {{ $labels.namespace }}/{{ $labels.name }} cannot be measured, so it will not grow:
            {{ or $labels.cause $labels.verdict }}.
          description: *explain
          runbook_url: *runbook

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
