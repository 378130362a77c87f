# Each Prometheus job is taken to be one cluster. docs/reference/alerts.md has a section for each alert.
groups:
  - name: varve-availability
    rules:
      # Service discovery forgets brokers that are gone, so this rule looks for jobs that had brokers earlier.
      - alert: VarveNoBrokerReady
        expr: count by (job) (last_over_time(varve_build_info[1d])) unless on (job) (varve_ready == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No broker of {{ $labels.job }} is ready."

      - alert: VarveBrokerDown
        expr: up == 0 and on (job, instance) last_over_time(varve_build_info[1d])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: VarveBrokerNotReady
        expr: varve_ready == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs but has no lease from Postgres."

      - alert: VarveBrokerFencedRepeatedly
        expr: increase(varve_sessions_lost_total[30m]) >= 2
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} keeps losing its session."

      - alert: VarvePartitionsStopped
        expr: varve_partitions{state="stopped"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot rebuild {{ $value }} of its partitions."

      - alert: VarvePartitionsLeaderless
        expr: max by (job) (varve_leaderless_partitions and on (job, instance) (varve_ready == 1)) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have no leader."

      - alert: VarveProduceFailing
        expr: |
          sum by (job) (rate(varve_request_errors_total{api="Produce", error=~"REQUEST_TIMED_OUT|NOT_ENOUGH_REPLICAS|NOT_LEADER_OR_FOLLOWER"}[2m]))
            / sum by (job) (rate(varve_requests_total{api="Produce"}[2m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of Produce requests to {{ $labels.job }} fail on the brokers' side."

      - alert: VarveReadsFailing
        expr: rate(varve_read_failures_total[2m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot read records that consumers ask for."

  - name: varve-storage
    rules:
      - alert: VarveCheckpointsLate
        expr: varve_uncheckpointed_age_seconds > 2 * varve_checkpoint_interval_seconds + 60
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has records that have waited {{ $value | humanizeDuration }} for a checkpoint."

      - alert: VarveCheckpointBudgetNearlyFull
        expr: avg_over_time(varve_uncheckpointed_budget_ratio[2m]) > 0.75
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is about to make producers wait for its checkpoints."

      - alert: VarveBucketErrors
        expr: |
          sum by (job, operation) (rate(varve_bucket_errors_total[5m]))
            / sum by (job, operation) (rate(varve_bucket_requests_total[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.operation }} requests to the bucket of {{ $labels.job }} fail."

      - alert: VarveJournalBucketDown
        expr: min by (job, bucket) (varve_journal_bucket_up) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Brokers of {{ $labels.job }} cannot use the journal bucket {{ $labels.bucket }}."

      - alert: VarvePostgresErrors
        expr: sum by (job, instance) (rate(varve_postgres_errors_total[2m])) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Statements of {{ $labels.instance }} keep failing."

      - alert: VarvePostgresSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(varve_postgres_statement_duration_seconds_bucket{purpose="journal"}[5m]))) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One journal commit in 100 of {{ $labels.job }} takes over 250 ms."

      - alert: VarveJournalNotVacuumed
        expr: max by (job, holder) (varve_vacuum_blocked_seconds) > 1800
        labels: { severity: warning }
        annotations:
          summary: "A {{ $labels.holder }} has kept the journal of {{ $labels.job }} from being vacuumed for {{ $value | humanizeDuration }}."

      - alert: VarveTaskFailing
        expr: sum by (job, task) (increase(varve_task_failures_total[15m])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The task {{ $labels.task }} of {{ $labels.job }} keeps failing."

      - alert: VarveCompactionBehind
        expr: max by (job) (max_over_time(varve_compaction_backlog_partitions[5m])) > 100
        for: 2h
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} wait to be merged or compacted."

      - alert: VarveCensusFailing
        expr: max by (job) (varve_census_success) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Consumer lag and the compaction backlog of {{ $labels.job }} are unknown."

  - name: varve-clients
    rules:
      # Lag falls at every commit, so this rule compares its peaks.
      - alert: VarveConsumerLagGrowing
        expr: |
          max by (job, group, topic) (max_over_time(varve_consumer_lag_offsets[5m])) > 10000
          and max by (job, group, topic) (max_over_time(varve_consumer_lag_offsets[5m]))
            > max by (job, group, topic) (max_over_time(varve_consumer_lag_offsets[5m] offset 15m))
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The group {{ $labels.group }} keeps falling behind in {{ $labels.topic }}."

      - alert: VarveConnectionsNearLimit
        expr: varve_connections / on (job, instance) group_left () varve_max_connections > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of the {{ $labels.kind }} connections that it admits."

      - alert: VarveClientsRefused
        expr: sum by (job, limit) (rate(varve_limit_hits_total{limit!="idle-timeout"}[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Clients of {{ $labels.job }} keep passing the limit {{ $labels.limit }}."

      - alert: VarveLoginsFailing
        expr: sum by (job) (rate(varve_login_failures_total[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Logins to {{ $labels.job }} keep failing."
