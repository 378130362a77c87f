# promtool test rules alerts_test.yml
# Each alert is checked at a time when it must be quiet, and then at one when it must fire.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: the brokers vanish from discovery; one ready broker is enough for another cluster
    interval: 1m
    input_series:
      - { series: 'varve_build_info{job="varve", instance="a"}', values: 1x4 stale }
      - { series: 'varve_ready{job="varve", instance="a"}', values: 1x4 stale }
      - { series: 'varve_build_info{job="other", instance="b"}', values: 1x30 }
      - { series: 'varve_ready{job="other", instance="b"}', values: 1x30 }
      - { series: 'varve_ready{job="other", instance="c"}', values: 0x30 }
    alert_rule_test:
      - { alertname: VarveNoBrokerReady, eval_time: 6m }
      - alertname: VarveNoBrokerReady
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, job: varve }
            exp_annotations: { summary: "No broker of varve is ready." }

  - name: a broker stops answering; a target that never was a broker is ignored
    interval: 1m
    input_series:
      - { series: 'varve_build_info{job="varve", instance="a"}', values: 1x4 stale }
      - { series: 'up{job="varve", instance="a"}', values: 1x4 0x20 }
      - { series: 'up{job="node", instance="x"}', values: 0x25 }
    alert_rule_test:
      - { alertname: VarveBrokerDown, eval_time: 9m }
      - alertname: VarveBrokerDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: varve, instance: a }
            exp_annotations: { summary: "a does not answer scrapes." }

  - name: a lease is lost for long; a restart is not reported
    interval: 1m
    input_series:
      - { series: 'varve_ready{job="varve", instance="a"}', values: 1 0x10 }
      - { series: 'varve_ready{job="varve", instance="b"}', values: 1 1 1 0 0 1x5 }
    alert_rule_test:
      - { alertname: VarveBrokerNotReady, eval_time: 2m }
      - alertname: VarveBrokerNotReady
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, job: varve, instance: a }
            exp_annotations: { summary: "a runs but has no lease from Postgres." }

  - name: the second fence is reported
    interval: 1m
    input_series:
      - { series: 'varve_sessions_lost_total{job="varve", instance="a"}', values: 0x30 1x9 2x9 }
    alert_rule_test:
      - { alertname: VarveBrokerFencedRepeatedly, eval_time: 35m }
      - alertname: VarveBrokerFencedRepeatedly
        eval_time: 45m
        exp_alerts:
          - exp_labels: { severity: warning, job: varve, instance: a }
            exp_annotations: { summary: "a keeps losing its session." }

  - name: only stopped partitions count
    interval: 1m
    input_series:
      - { series: 'varve_partitions{job="varve", instance="a", state="stopped"}', values: 0 3x10 }
      - { series: 'varve_partitions{job="varve", instance="a", state="loading"}', values: 5x10 }
    alert_rule_test:
      - { alertname: VarvePartitionsStopped, eval_time: 2m }
      - alertname: VarvePartitionsStopped
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, job: varve, instance: a, state: stopped }
            exp_annotations: { summary: "a cannot rebuild 3 of its partitions." }

  - name: the view of a broker that is not ready is ignored
    interval: 1m
    input_series:
      - { series: 'varve_leaderless_partitions{job="varve", instance="a"}', values: 0x4 7x9 }
      - { series: 'varve_ready{job="varve", instance="a"}', values: 1x14 }
      - { series: 'varve_leaderless_partitions{job="varve", instance="b"}', values: 99x14 }
      - { series: 'varve_ready{job="varve", instance="b"}', values: 0x14 }
    alert_rule_test:
      - { alertname: VarvePartitionsLeaderless, eval_time: 6m }
      - alertname: VarvePartitionsLeaderless
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical, job: varve }
            exp_annotations: { summary: "7 partitions of varve have no leader." }

  - name: the clients' own errors do not count
    interval: 1m
    input_series:
      - { series: 'varve_requests_total{job="varve", instance="a", api="Produce"}', values: 0+100x30 }
      - { series: 'varve_request_errors_total{job="varve", instance="a", api="Produce", error="MESSAGE_TOO_LARGE"}', values: 0+50x30 }
      - { series: 'varve_request_errors_total{job="varve", instance="a", api="Produce", error="NOT_ENOUGH_REPLICAS"}', values: 0x10 10+10x19 }
    alert_rule_test:
      - { alertname: VarveProduceFailing, eval_time: 10m }
      - alertname: VarveProduceFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, job: varve }
            exp_annotations: { summary: "10% of Produce requests to varve fail on the brokers' side." }

  - name: one failure is not reported
    interval: 1m
    input_series:
      - { series: 'varve_read_failures_total{job="varve", instance="a"}', values: 0 1x10 2+1x15 }
    alert_rule_test:
      - { alertname: VarveReadsFailing, eval_time: 8m }
      - alertname: VarveReadsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, job: varve, instance: a }
            exp_annotations: { summary: "a cannot read records that consumers ask for." }

  - name: the age is judged by the broker's interval
    interval: 1m
    input_series:
      - { series: 'varve_uncheckpointed_age_seconds{job="varve", instance="a"}', values: 0+60x10 }
      - { series: 'varve_checkpoint_interval_seconds{job="varve", instance="a"}', values: 60x10 }
      - { series: 'varve_uncheckpointed_age_seconds{job="varve", instance="b"}', values: 0+60x10 }
      - { series: 'varve_checkpoint_interval_seconds{job="varve", instance="b"}', values: 600x10 }
    alert_rule_test:
      - { alertname: VarveCheckpointsLate, eval_time: 5m }
      - alertname: VarveCheckpointsLate
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: varve, instance: a }
            exp_annotations: { summary: "a has records that have waited 10m 0s for a checkpoint." }

  - name: a peak is not reported
    interval: 1m
    input_series:
      - { series: 'varve_uncheckpointed_budget_ratio{job="varve", instance="a"}', values: 0.2 0.9 0.2 0.2 0.9x10 }
    alert_rule_test:
      - { alertname: VarveCheckpointBudgetNearlyFull, eval_time: 3m }
      - alertname: VarveCheckpointBudgetNearlyFull
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical, job: varve, instance: a }
            exp_annotations: { summary: "a is about to make producers wait for its checkpoints." }

  - name: each operation is judged by itself
    interval: 1m
    input_series:
      - { series: 'varve_bucket_requests_total{job="varve", instance="a", operation="put"}', values: 0+10x30 }
      - { series: 'varve_bucket_errors_total{job="varve", instance="a", operation="put"}', values: 0+5x30 }
      - { series: 'varve_bucket_requests_total{job="varve", instance="a", operation="get"}', values: 0+1000x30 }
      - { series: 'varve_bucket_errors_total{job="varve", instance="a", operation="get"}', values: 0+10x30 }
    alert_rule_test:
      - { alertname: VarveBucketErrors, eval_time: 9m }
      - alertname: VarveBucketErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: varve, operation: put }
            exp_annotations: { summary: "50% of put requests to the bucket of varve fail." }

  - name: a journal bucket that one broker cannot use is reported once
    interval: 1m
    input_series:
      - { series: 'varve_journal_bucket_up{job="varve", instance="a", bucket="s3://j"}', values: 1 0x10 }
      - { series: 'varve_journal_bucket_up{job="varve", instance="b", bucket="s3://j"}', values: 1x11 }
      - { series: 'varve_journal_bucket_up{job="varve", instance="a", bucket="s3://k"}', values: 1 0 0 1x8 }
    alert_rule_test:
      - { alertname: VarveJournalBucketDown, eval_time: 4m }
      - alertname: VarveJournalBucketDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: warning, job: varve, bucket: "s3://j" }
            exp_annotations: { summary: "Brokers of varve cannot use the journal bucket s3://j." }

  - name: a failover is not reported
    interval: 1m
    input_series:
      - { series: 'varve_postgres_errors_total{job="varve", instance="a", purpose="lease"}', values: 0 200x10 400+200x15 }
    alert_rule_test:
      - { alertname: VarvePostgresErrors, eval_time: 8m }
      - alertname: VarvePostgresErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: varve, instance: a }
            exp_annotations: { summary: "Statements of a keep failing." }

  - name: only journal commits count
    interval: 1m
    input_series:
      - { series: 'varve_postgres_statement_duration_seconds_bucket{job="varve", instance="a", purpose="journal", le="0.25"}', values: 0+100x20 2090+90x24 }
      - { series: 'varve_postgres_statement_duration_seconds_bucket{job="varve", instance="a", purpose="journal", le="1"}', values: 0+100x45 }
      - { series: 'varve_postgres_statement_duration_seconds_bucket{job="varve", instance="a", purpose="journal", le="+Inf"}', values: 0+100x45 }
      - { series: 'varve_postgres_statement_duration_seconds_bucket{job="varve", instance="a", purpose="other", le="0.25"}', values: 0x45 }
      - { series: 'varve_postgres_statement_duration_seconds_bucket{job="varve", instance="a", purpose="other", le="1"}', values: 0+100x45 }
      - { series: 'varve_postgres_statement_duration_seconds_bucket{job="varve", instance="a", purpose="other", le="+Inf"}', values: 0+100x45 }
    alert_rule_test:
      - { alertname: VarvePostgresSlow, eval_time: 20m }
      - alertname: VarvePostgresSlow
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, job: varve }
            exp_annotations: { summary: "One journal commit in 100 of varve takes over 250 ms." }

  - name: a short dump is not reported, and a slot that stays behind is
    interval: 1m
    input_series:
      - { series: 'varve_vacuum_blocked_seconds{job="varve", instance="a", holder="transaction"}', values: 0+60x20 0x20 }
      - { series: 'varve_vacuum_blocked_seconds{job="varve", instance="a", holder="replication_slot"}', values: 0+60x41 }
    alert_rule_test:
      - { alertname: VarveJournalNotVacuumed, eval_time: 20m }
      - alertname: VarveJournalNotVacuumed
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, job: varve, holder: replication_slot }
            exp_annotations: { summary: "A replication_slot has kept the journal of varve from being vacuumed for 40m 0s." }

  - name: one failure is not reported
    interval: 1m
    input_series:
      - { series: 'varve_task_failures_total{job="varve", instance="a", task="retention"}', values: 0+1x60 }
      - { series: 'varve_task_failures_total{job="varve", instance="a", task="compaction"}', values: 0 1x59 }
    alert_rule_test:
      - { alertname: VarveTaskFailing, eval_time: 20m }
      - alertname: VarveTaskFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, job: varve, task: retention }
            exp_annotations: { summary: "The task retention of varve keeps failing." }

  - name: the wait goes on when another broker reports the cluster-wide metrics
    interval: 1m
    input_series:
      - { series: 'varve_compaction_backlog_partitions{job="varve", instance="a"}', values: 500x60 stale }
      - { series: 'varve_compaction_backlog_partitions{job="varve", instance="b"}', values: _x63 500x70 }
    alert_rule_test:
      - { alertname: VarveCompactionBehind, eval_time: 110m }
      - alertname: VarveCompactionBehind
        eval_time: 125m
        exp_alerts:
          - exp_labels: { severity: warning, job: varve }
            exp_annotations: { summary: "500 partitions of varve wait to be merged or compacted." }

  - name: one broker that has the figures is enough
    interval: 1m
    input_series:
      - { series: 'varve_census_success{job="varve", instance="a"}', values: 0x40 }
      - { series: 'varve_census_success{job="varve", instance="b"}', values: 1x20 stale }
    alert_rule_test:
      - { alertname: VarveCensusFailing, eval_time: 20m }
      - alertname: VarveCensusFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning, job: varve }
            exp_annotations: { summary: "Consumer lag and the compaction backlog of varve are unknown." }

  - name: a lag that is small, steady or falling is not reported
    interval: 1m
    input_series:
      - { series: 'varve_consumer_lag_offsets{job="varve", instance="a", group="slow", topic="t"}', values: 0+1000x60 }
      - { series: 'varve_consumer_lag_offsets{job="varve", instance="a", group="small", topic="t"}', values: 0+10x60 }
      - { series: 'varve_consumer_lag_offsets{job="varve", instance="a", group="steady", topic="t"}', values: 50000x60 }
      - { series: 'varve_consumer_lag_offsets{job="varve", instance="a", group="replay", topic="t"}', values: 900000-1000x60 }
    alert_rule_test:
      - { alertname: VarveConsumerLagGrowing, eval_time: 40m }
      - alertname: VarveConsumerLagGrowing
        eval_time: 60m
        exp_alerts:
          - exp_labels: { severity: warning, job: varve, group: slow, topic: t }
            exp_annotations: { summary: "The group slow keeps falling behind in t." }

  - name: each kind has the whole limit
    interval: 1m
    input_series:
      - { series: 'varve_connections{job="varve", instance="a", kind="client"}', values: 90x10 }
      - { series: 'varve_connections{job="varve", instance="a", kind="peer"}', values: 70x10 }
      - { series: 'varve_max_connections{job="varve", instance="a"}', values: 100x10 }
    alert_rule_test:
      - { alertname: VarveConnectionsNearLimit, eval_time: 4m }
      - alertname: VarveConnectionsNearLimit
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, job: varve, instance: a, kind: client }
            exp_annotations: { summary: "a has 90% of the client connections that it admits." }

  - name: idle connections are closed in normal use
    interval: 1m
    input_series:
      - { series: 'varve_limit_hits_total{job="varve", instance="a", limit="frame-size"}', values: 0+60x20 }
      - { series: 'varve_limit_hits_total{job="varve", instance="a", limit="idle-timeout"}', values: 0+60x20 }
    alert_rule_test:
      - { alertname: VarveClientsRefused, eval_time: 9m }
      - alertname: VarveClientsRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: varve, limit: frame-size }
            exp_annotations: { summary: "Clients of varve keep passing the limit frame-size." }

  - name: the brokers' failures add up
    interval: 1m
    input_series:
      - { series: 'varve_login_failures_total{job="varve", instance="a"}', values: 0+20x30 }
      - { series: 'varve_login_failures_total{job="varve", instance="b"}', values: 0+20x30 }
    alert_rule_test:
      - { alertname: VarveLoginsFailing, eval_time: 9m }
      - alertname: VarveLoginsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: varve }
            exp_annotations: { summary: "Logins to varve keep failing." }
