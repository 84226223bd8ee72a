# Prometheus alert rules. docs/runbook.md has an entry for each.
#
# Scrape the servers as the job `thawline`, with `honor_labels: true`, so that the `job` label of
# their own metrics stays the name of a Thawline job. The Helm chart's ServiceMonitor does both.
groups:
  - name: thawline
    rules:
      - alert: ThawlineDown
        expr: up{job="thawline"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: ThawlineJobFailed
        expr: thawline_job_state{state="failed"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has failed on {{ $labels.instance }}."

      # A pause is deliberate, and a failure has its own alert.
      - alert: ThawlineJobStale
        expr: |
          thawline_job_staleness_seconds > 60
          unless ignoring (state) thawline_job_state{state=~"paused|failed"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} is {{ $value | humanizeDuration }} behind on {{ $labels.instance }}."

      # The gauge drops to 0 whenever an attempt gets some way, so `== 1` would keep resetting.
      - alert: ThawlineJobRetrying
        expr: avg_over_time(thawline_job_retrying[5m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps retrying Kafka, the store or the disk on {{ $labels.instance }}."

      - alert: ThawlineChangeFailed
        expr: thawline_job_change_state{state="failed"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The changed script of {{ $labels.job }} has failed, and the old one still serves."

      # Raise the threshold if checkpoint_interval is more than five minutes.
      - alert: ThawlineCheckpointOld
        expr: thawline_checkpoint_age_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The newest checkpoint of {{ $labels.job }} is {{ $value | humanizeDuration }} old."

      - alert: ThawlineCheckpointsFailing
        expr: increase(thawline_checkpoint_failures_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Checkpoints of {{ $labels.job }} keep failing on {{ $labels.instance }}."

      - alert: ThawlineDiskFilling
        expr: thawline_disk_available_bytes / thawline_disk_bytes < 0.15
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its disk left."

      - alert: ThawlineRecordsSkipped
        expr: increase(thawline_table_skipped_records_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.job }} skips records of {{ $labels.table }} that it cannot decode."

      - alert: ThawlineRequestsFailing
        expr: |
          sum without (status) (rate(thawline_http_requests_total{status="5xx"}[5m]))
          / sum without (status) (rate(thawline_http_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of its requests."
