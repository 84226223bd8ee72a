# Unit tests of config/alerts.yaml, for `promtool test rules`. In each, `a` fires and `b` does not.
rule_files: [../../config/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="thawline", instance="a"}', values: 0x10}
      - {series: 'up{job="thawline", instance="b"}', values: 0x3 1x6}
    alert_rule_test:
      - {alertname: ThawlineDown, eval_time: 4m}
      - alertname: ThawlineDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: thawline, instance: a, severity: critical}
            exp_annotations:
              summary: a cannot be scraped.

  - interval: 1m
    input_series:
      - {series: 'thawline_job_state{job="a", instance="one", state="failed"}', values: 1x5}
      - {series: 'thawline_job_state{job="b", instance="one", state="failed"}', values: 0x5}
      - {series: 'thawline_job_state{job="b", instance="one", state="live"}', values: 1x5}
    alert_rule_test:
      - {alertname: ThawlineJobFailed, eval_time: 0m}
      - alertname: ThawlineJobFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: a, instance: one, state: failed, severity: critical}
            exp_annotations:
              summary: a has failed on one.

  - interval: 1m
    input_series:
      - {series: 'thawline_job_staleness_seconds{job="a", instance="one"}', values: 120x10}
      - {series: 'thawline_job_staleness_seconds{job="b", instance="one"}', values: 120x10}
      - {series: 'thawline_job_state{job="a", instance="one", state="paused"}', values: 0x10}
      - {series: 'thawline_job_state{job="b", instance="one", state="paused"}', values: 1x10}
    alert_rule_test:
      - {alertname: ThawlineJobStale, eval_time: 4m}
      - alertname: ThawlineJobStale
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: a, instance: one, severity: warning}
            exp_annotations:
              summary: a is 2m 0s behind on one.

  - interval: 1m
    input_series:
      - {series: 'thawline_job_retrying{job="a", instance="one"}', values: 1 1 1 0 1 1 1 0 1}
      - {series: 'thawline_job_retrying{job="b", instance="one"}', values: 0 0 1 0 0 0 0 1 0}
    alert_rule_test:
      - {alertname: ThawlineJobRetrying, eval_time: 4m}
      - alertname: ThawlineJobRetrying
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: a, instance: one, severity: warning}
            exp_annotations:
              summary: a keeps retrying Kafka, the store or the disk on one.

  - interval: 1m
    input_series:
      - {series: 'thawline_job_change_state{job="a", instance="one", state="failed"}', values: 1x5}
      - {series: 'thawline_job_change_state{job="b", instance="one", state="bootstrapping"}', values: 1x5}
    alert_rule_test:
      - {alertname: ThawlineChangeFailed, eval_time: 0m}
      - alertname: ThawlineChangeFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: a, instance: one, severity: warning, state: failed}
            exp_annotations:
              summary: The changed script of a has failed, and the old one still serves.

  - interval: 1m
    input_series:
      - {series: 'thawline_checkpoint_age_seconds{job="a", instance="one"}', values: 0+60x30}
      - {series: 'thawline_checkpoint_age_seconds{job="b", instance="one"}', values: 50x30}
    alert_rule_test:
      - {alertname: ThawlineCheckpointOld, eval_time: 19m}
      - alertname: ThawlineCheckpointOld
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: a, instance: one, severity: warning}
            exp_annotations:
              summary: The newest checkpoint of a is 25m 0s old.

  - interval: 1m
    input_series:
      - {series: 'thawline_checkpoint_failures_total{job="a", instance="one"}', values: 0+1x20}
      - {series: 'thawline_checkpoint_failures_total{job="b", instance="one"}', values: 0 1x19}
    alert_rule_test:
      - {alertname: ThawlineCheckpointsFailing, eval_time: 12m}
      - alertname: ThawlineCheckpointsFailing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {job: a, instance: one, severity: warning}
            exp_annotations:
              summary: Checkpoints of a keep failing on one.

  - interval: 1m
    input_series:
      - {series: 'thawline_disk_available_bytes{job="thawline", instance="a"}', values: 10x10}
      - {series: 'thawline_disk_available_bytes{job="thawline", instance="b"}', values: 20x10}
      - {series: 'thawline_disk_bytes{job="thawline", instance="a"}', values: 100x10}
      - {series: 'thawline_disk_bytes{job="thawline", instance="b"}', values: 100x10}
    alert_rule_test:
      - {alertname: ThawlineDiskFilling, eval_time: 4m}
      - alertname: ThawlineDiskFilling
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: thawline, instance: a, severity: warning}
            exp_annotations:
              summary: a has 10% of its disk left.

  - interval: 1m
    input_series:
      - {series: 'thawline_table_skipped_records_total{job="a", instance="one", table="t"}', values: 7 7 8}
      - {series: 'thawline_table_skipped_records_total{job="b", instance="one", table="t"}', values: 7 7 7}
    alert_rule_test:
      - {alertname: ThawlineRecordsSkipped, eval_time: 1m}
      - alertname: ThawlineRecordsSkipped
        eval_time: 2m
        exp_alerts:
          - exp_labels: {job: a, instance: one, table: t, severity: info}
            exp_annotations:
              summary: a skips records of t that it cannot decode.

  - interval: 1m
    input_series:
      - {series: 'thawline_http_requests_total{instance="a", status="2xx"}', values: 0+75x20}
      - {series: 'thawline_http_requests_total{instance="a", status="5xx"}', values: 0+25x20}
      - {series: 'thawline_http_requests_total{instance="b", status="2xx"}', values: 0+99x20}
      - {series: 'thawline_http_requests_total{instance="b", status="5xx"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: ThawlineRequestsFailing, eval_time: 9m}
      - alertname: ThawlineRequestsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: a fails 25% of its requests.
