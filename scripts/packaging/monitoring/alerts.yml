# Prometheus alerts for brokers that are scraped as the job "mxd".
groups:
  - name: mxd
    rules:
      - alert: MxdDown
        expr: up{job="mxd"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: MxdThreadStalled
        expr: mx_event_loop_lag_seconds > 2
        labels: {severity: critical}
        annotations:
          summary: "The loop {{ $labels.loop }} of {{ $labels.instance }} has stopped turning."

      # A drop's series is born with its first drops, which increase() cannot see: the second half finds those.
      - alert: MxdConsumerLosingMessages
        expr: >-
          sum by (job, instance, peer_type) (
            increase(mx_messages_dropped_total{reason=~"queue_full|all_full|peer_gone|expired"}[5m]) > 0
            or (mx_messages_dropped_total{reason=~"queue_full|all_full|peer_gone|expired"} > 0
                unless mx_messages_dropped_total offset 5m
                and on (job, instance) mx_build_info offset 5m))
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} dropped messages for {{ $labels.peer_type }}: too slow, or gone with a queue."

      - alert: MxdMessagesUnroutable
        expr: >-
          sum by (job, instance, reason, type) (rate(mx_messages_dropped_total{
            reason=~"no_receiver|routing_off|unknown_type|no_rule|key_too_long|protocol_error|forbidden"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps dropping {{ $labels.type }}: {{ $labels.reason }}."

      - alert: MxdSendersHeldBack
        expr: avg_over_time(mx_held_senders[5m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Senders on {{ $labels.instance }} wait for a slow {{ $labels.peer_type }} more than half the time."

      - alert: MxdShardSaturated
        expr: rate(mx_shard_busy_seconds_total[5m]) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} is over 90% busy."

      - alert: MxdMemoryNearLimit
        expr: mx_memory_used_bytes / mx_memory_limit_bytes > 0.8
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds over 80% of --max-memory. At 100% it sheds connections."

      - alert: MxdDescriptorsNearLimit
        expr: process_open_fds / process_max_fds > 0.9 and on (job, instance) mx_build_info
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 90% of its file descriptors."

      - alert: MxdAcceptFailing
        expr: increase(mx_accept_failures_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} failed to accept connections."

      - alert: MxdRulesFileFailing
        expr: mx_rules_file_failing == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses its rules file, and would not start with it."

      - alert: MxdRulesDiffer
        expr: count by (job) (count by (job, fingerprint) (mx_rules_info)) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The brokers of the job {{ $labels.job }} do not all have the same rules."

      - alert: MxdConsumerMissing
        expr: max by (job, peer_type) (mx_consumers_checksum) != min by (job, peer_type) (mx_consumers_checksum)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A peer of type {{ $labels.peer_type }} is missing from some brokers of the job {{ $labels.job }}."

      - alert: MxdRecordingIncomplete
        expr: increase(mx_recording_dropped_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A recording or tap on {{ $labels.instance }} is too slow, and lacks records."

      - alert: MxdConnectionsShed
        expr: increase(mx_connections_closed_total{reason=~"memory_limit|connection_limit"}[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} closed connections at a limit: {{ $labels.reason }}."

      - alert: MxdRetainedValuesForgotten
        expr: increase(mx_retained_forgotten_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no room for all keys of {{ $labels.type }}, so late joiners miss some."

      - alert: MxdSharedMemoryRefused
        expr: increase(mx_shared_memory_refusals_total[5m]) > 0
        labels: {severity: info}
        annotations:
          summary: "Peers on the host of {{ $labels.instance }} got no shared memory, and stay on TCP."

      - alert: MxdCertificateExpiring
        expr: mx_tls_certificate_expiry_seconds - time() < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within a week."

      - alert: MxdTlsFilesFailing
        expr: mx_tls_files_failing == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses its TLS files, and would not start with them."
