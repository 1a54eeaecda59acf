# For `promtool test rules`: each alert at a time when it must be quiet, and at one when it must fire.
rule_files: [../../scripts/packaging/monitoring/alerts.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="mxd",instance="a"}', values: '1 1 0x20'}
      - {series: 'up{job="other",instance="b"}', values: '0x20'}
    alert_rule_test:
      - {alertname: MxdDown, eval_time: 2m}
      - alertname: MxdDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: mxd, instance: a, severity: critical}
            exp_annotations: {summary: "a does not answer scrapes."}

  - interval: 1m
    input_series:
      - {series: 'mx_event_loop_lag_seconds{job="mxd",instance="a",loop="0"}', values: '0.5 0.5 3 63'}
    alert_rule_test:
      - {alertname: MxdThreadStalled, eval_time: 1m}
      - alertname: MxdThreadStalled
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: mxd, instance: a, loop: "0", severity: critical}
            exp_annotations: {summary: "The loop 0 of a has stopped turning."}

  - interval: 1m
    input_series:
      - {series: 'mx_build_info{job="mxd",instance="a"}', values: '1x30'}
      - {series: 'mx_messages_dropped_total{job="mxd",instance="a",reason="queue_full",peer_type="W"}', values: '7x10 9x10'}
      - {series: 'mx_messages_dropped_total{job="mxd",instance="a",reason="key_not_taken",peer_type="X"}', values: '0+5x20'}
    alert_rule_test:
      - {alertname: MxdConsumerLosingMessages, eval_time: 2m}
      - alertname: MxdConsumerLosingMessages
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: mxd, instance: a, peer_type: W, severity: critical}
            exp_annotations: {summary: "a dropped messages for W: too slow, or gone with a queue."}

  - interval: 1m
    input_series:
      - {series: 'mx_build_info{job="mxd",instance="a"}', values: '1x30'}
      - {series: 'mx_messages_dropped_total{job="mxd",instance="a",reason="peer_gone",peer_type="W"}', values: '_x10 500x20'}
    alert_rule_test:
      - {alertname: MxdConsumerLosingMessages, eval_time: 20m}
      - alertname: MxdConsumerLosingMessages
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: mxd, instance: a, peer_type: W, severity: critical}
            exp_annotations: {summary: "a dropped messages for W: too slow, or gone with a queue."}

  - interval: 1m
    input_series:
      - {series: 'mx_messages_dropped_total{job="mxd",instance="a",reason="no_receiver",type="JOB"}', values: '0+5x20'}
      - {series: 'mx_messages_dropped_total{job="mxd",instance="a",reason="no_rule",type="ONCE"}', values: '0 5x20'}
    alert_rule_test:
      - {alertname: MxdMessagesUnroutable, eval_time: 5m}
      - alertname: MxdMessagesUnroutable
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: mxd, instance: a, reason: no_receiver, type: JOB, severity: warning}
            exp_annotations: {summary: "a keeps dropping JOB: no_receiver."}

  - interval: 1m
    input_series:
      - {series: 'mx_held_senders{job="mxd",instance="a",peer_type="W"}', values: '1x20'}
      - {series: 'mx_held_senders{job="mxd",instance="b",peer_type="W"}', values: '0x9 1 0x10'}
    alert_rule_test:
      - {alertname: MxdSendersHeldBack, eval_time: 4m}
      - alertname: MxdSendersHeldBack
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: mxd, instance: a, peer_type: W, severity: warning}
            exp_annotations: {summary: "Senders on a wait for a slow W more than half the time."}

  - interval: 1m
    input_series:
      - {series: 'mx_shard_busy_seconds_total{job="mxd",instance="a",shard="0"}', values: '0+59x20'}
      - {series: 'mx_shard_busy_seconds_total{job="mxd",instance="a",shard="1"}', values: '0+40x20'}
    alert_rule_test:
      - {alertname: MxdShardSaturated, eval_time: 9m}
      - alertname: MxdShardSaturated
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: mxd, instance: a, shard: "0", severity: warning}
            exp_annotations: {summary: "Shard 0 of a is over 90% busy."}

  - interval: 1m
    input_series:
      - {series: 'mx_memory_used_bytes{job="mxd",instance="a"}', values: '70x4 90x4'}
      - {series: 'mx_memory_limit_bytes{job="mxd",instance="a"}', values: '100x10'}
    alert_rule_test:
      - {alertname: MxdMemoryNearLimit, eval_time: 4m}
      - alertname: MxdMemoryNearLimit
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: mxd, instance: a, severity: warning}
            exp_annotations: {summary: "a holds over 80% of --max-memory. At 100% it sheds connections."}

  - interval: 1m
    input_series:
      - {series: 'mx_build_info{job="mxd",instance="a"}', values: '1x10'}
      - {series: 'process_open_fds{job="mxd",instance="a"}', values: '80x4 95x4'}
      - {series: 'process_max_fds{job="mxd",instance="a"}', values: '100x10'}
      - {series: 'process_open_fds{job="other"}', values: '99x10'}
      - {series: 'process_max_fds{job="other"}', values: '100x10'}
    alert_rule_test:
      - {alertname: MxdDescriptorsNearLimit, eval_time: 4m}
      - alertname: MxdDescriptorsNearLimit
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: mxd, instance: a, severity: warning}
            exp_annotations: {summary: "a uses over 90% of its file descriptors."}

  - interval: 1m
    input_series:
      - {series: 'mx_accept_failures_total{job="mxd",instance="a"}', values: '3x4 4x4'}
    alert_rule_test:
      - {alertname: MxdAcceptFailing, eval_time: 4m}
      - alertname: MxdAcceptFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: mxd, instance: a, severity: critical}
            exp_annotations: {summary: "a failed to accept connections."}

  - interval: 1m
    input_series:
      - {series: 'mx_rules_file_failing{job="mxd",instance="a"}', values: '0 1 0 1x5'}
    alert_rule_test:
      - {alertname: MxdRulesFileFailing, eval_time: 4m}
      - alertname: MxdRulesFileFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: mxd, instance: a, severity: warning}
            exp_annotations: {summary: "a refuses its rules file, and would not start with it."}

  - interval: 1m
    input_series:
      - {series: 'mx_rules_info{job="mxd",instance="a",fingerprint="1"}', values: '1x20'}
      - {series: 'mx_rules_info{job="mxd",instance="b",fingerprint="2"}', values: '1x20'}
      - {series: 'mx_rules_info{job="other",instance="c",fingerprint="3"}', values: '1x20'}
    alert_rule_test:
      - {alertname: MxdRulesDiffer, eval_time: 5m}
      - alertname: MxdRulesDiffer
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: mxd, severity: warning}
            exp_annotations: {summary: "The brokers of the job mxd do not all have the same rules."}

  - interval: 1m
    input_series:
      - {series: 'mx_consumers_checksum{job="mxd",instance="a",peer_type="WORKER"}', values: '7x20'}
      - {series: 'mx_consumers_checksum{job="mxd",instance="b",peer_type="WORKER"}', values: '7x3 9x16'}
      - {series: 'mx_consumers_checksum{job="mxd",instance="a",peer_type="OTHER"}', values: '1x20'}
      - {series: 'mx_consumers_checksum{job="mxd",instance="b",peer_type="OTHER"}', values: '1x3 0 1x15'}
    alert_rule_test:
      - {alertname: MxdConsumerMissing, eval_time: 7m}
      - alertname: MxdConsumerMissing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: mxd, peer_type: WORKER, severity: critical}
            exp_annotations: {summary: "A peer of type WORKER is missing from some brokers of the job mxd."}

  - interval: 1m
    input_series:
      - {series: 'mx_recording_dropped_total{job="mxd",instance="a"}', values: '0x4 9x4'}
    alert_rule_test:
      - {alertname: MxdRecordingIncomplete, eval_time: 4m}
      - alertname: MxdRecordingIncomplete
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: mxd, instance: a, severity: warning}
            exp_annotations: {summary: "A recording or tap on a is too slow, and lacks records."}

  - name: limits and certificates
    interval: 1m
    input_series:
      - series: 'mx_connections_closed_total{job="mxd", instance="a", reason="memory_limit"}'
        values: 0 0 0 1x20
      - series: 'mx_connections_closed_total{job="mxd", instance="a", reason="peer_closed"}'
        values: 0+5x23
      - series: 'mx_tls_certificate_expiry_seconds{job="mxd", instance="a"}'
        values: 605100x23
      - series: 'mx_tls_files_failing{job="mxd", instance="a"}'
        values: 0 0 1x21
    alert_rule_test:
      - {alertname: MxdConnectionsShed, eval_time: 2m}
      - alertname: MxdConnectionsShed
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: mxd, instance: a, reason: memory_limit}
            exp_annotations: {summary: "a closed connections at a limit: memory_limit."}
      - {alertname: MxdCertificateExpiring, eval_time: 4m}
      - alertname: MxdCertificateExpiring
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: mxd, instance: a}
            exp_annotations: {summary: "The certificate of a expires within a week."}
      - {alertname: MxdTlsFilesFailing, eval_time: 3m}
      - alertname: MxdTlsFilesFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: mxd, instance: a}
            exp_annotations: {summary: "a refuses its TLS files, and would not start with them."}

  - name: fresh data and shared memory
    interval: 1m
    input_series:
      - {series: 'mx_retained_forgotten_total{job="mxd",instance="a",type="QUOTE"}', values: '0x4 9x4'}
      - {series: 'mx_shared_memory_refusals_total{job="mxd",instance="a"}', values: '0x4 1x4'}
      - series: 'mx_messages_dropped_total{job="mxd",instance="a",reason="superseded",peer_type="SCREEN"}'
        values: 0+900x20
      - series: 'mx_messages_dropped_total{job="mxd",instance="a",reason="expired",peer_type="GATEWAY"}'
        values: 0x15 3x4
    alert_rule_test:
      - {alertname: MxdRetainedValuesForgotten, eval_time: 4m}
      - alertname: MxdRetainedValuesForgotten
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: mxd, instance: a, type: QUOTE, severity: warning}
            exp_annotations: {summary: "a has no room for all keys of QUOTE, so late joiners miss some."}
      - {alertname: MxdSharedMemoryRefused, eval_time: 4m}
      - alertname: MxdSharedMemoryRefused
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: mxd, instance: a, severity: info}
            exp_annotations: {summary: "Peers on the host of a got no shared memory, and stay on TCP."}
      - {alertname: MxdMessagesUnroutable, eval_time: 15m}
      - {alertname: MxdConsumerLosingMessages, eval_time: 15m}
      - alertname: MxdConsumerLosingMessages
        eval_time: 18m
        exp_alerts:
          - exp_labels: {job: mxd, instance: a, peer_type: GATEWAY, severity: critical}
            exp_annotations: {summary: "a dropped messages for GATEWAY: too slow, or gone with a queue."}
