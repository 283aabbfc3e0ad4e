groups:
  - name: hamipy
    rules:
      - alert: HamipyMemoryRefused
        # By time, since a pod's first refusal may come before its first scrape.
        expr: time() - max_over_time(hamipy_memory_last_refusal_timestamp_seconds[10m]) < 600 or increase(hamipy_memory_refusals_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} was refused GPU memory"
          description: Run `kubectl hamipy why {{ $labels.namespace }}/{{ $labels.pod }}`.
      - alert: HamipyWouldBeRefused
        expr: hamipy_memory_needed_bytes and hamipy_memory_over_limit_bytes and hamipy_audit_refusals_total
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} would be refused GPU memory under enforce"
          description: Raise its request to {{ $value | humanize1024 }}B before it leaves audit.
      - alert: HamipyRunningUnlimited
        expr: hamipy_processes_started_off unless ignoring (memory_mode, cores_mode) hamipy_mode_info{memory_mode="off", cores_mode="off"}
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} began in the mode off, and has no limits"
          description: No later mode reaches its processes, so restart the pod.
      - alert: HamipyLivingOnGrace
        expr: hamipy_memory_needed_bytes and hamipy_memory_over_limit_bytes and hamipy_memory_grace_bytes
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} has passed its GPU memory limit"
          description: Raise its request to {{ $value | humanize1024 }}B before --grace is removed.
      - alert: HamipyMostlyThrottled
        expr: rate(hamipy_throttled_seconds_total[10m]) > 0.5
        for: 30m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} mostly waits for its core limit"
          description: Raise its cores, or start the coordinator with --lend.
      - alert: HamipySliceStarved
        expr: hamipy_slice_blocked == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} has been paused for 30 minutes"
          description: A slice of higher priority keeps card {{ $labels.device_uuid }} busy.
      - alert: HamipySliceUnreadable
        expr: hamipy_slices_unreadable > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} slices on {{ $labels.node }} have no metrics"
          description: The coordinator's log names each file and its fault.
      - alert: HamipyCoordinatorDown
        expr: up{job="hamipy"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The coordinator on {{ $labels.node }} does not answer
          description: Limits, modes and grace stay as they are, but priority and lending have stopped.
