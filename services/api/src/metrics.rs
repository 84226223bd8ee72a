//! Prometheus metrics. Those about jobs are read from their statuses when they are asked for.

use axum::http::StatusCode;
use prometheus::core::Collector;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry,
    TextEncoder,
};
use thawline_core::Code;
use thawline_jobs::status::{State, Status};

pub struct Metrics {
    registry: Registry,
    /// By the first digit of the status, from 1.
    answers: [IntCounter; 5],
    pub lookups: Histogram,
    pub queries: Histogram,
}

fn register<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> M {
    metric
        .and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
        .expect("names are valid and differ")
}

impl Metrics {
    pub fn new() -> Self {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry
            .register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))
            .expect("it is the first");
        let answers = register(
            &registry,
            IntCounterVec::new(
                Opts::new("thawline_http_requests_total", "Requests answered."),
                &["status"],
            ),
        );
        let buckets =
            vec![0.000_05, 0.000_1, 0.000_25, 0.000_5, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0];
        let options = HistogramOpts::new(
            "thawline_read_seconds",
            "Time to read an answer, once its epoch is there.",
        )
        .buckets(buckets);
        let reads = register(&registry, HistogramVec::new(options, &["kind"]));
        Self {
            registry,
            answers: ["1xx", "2xx", "3xx", "4xx", "5xx"]
                .map(|class| answers.with_label_values(&[class])),
            lookups: reads.with_label_values(&["lookup"]),
            queries: reads.with_label_values(&["query"]),
        }
    }

    pub fn count_answer(&self, status: StatusCode) {
        self.answers
            .get(usize::from(status.as_u16() / 100) - 1)
            .into_iter()
            .for_each(IntCounter::inc);
    }

    pub fn text(&self, jobs: &[Status], disk_bytes: Option<(u64, u64)>) -> String {
        let registry = Registry::new();
        let gauge = |name, help, labels: &[&str]| {
            register(&registry, GaugeVec::new(Opts::new(name, help), labels))
        };
        let counter = |name, help, labels: &[&str]| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let state =
            gauge("thawline_job_state", "1 for the state that a job is in.", &["job", "state"]);
        let staleness = gauge(
            "thawline_job_staleness_seconds",
            "Time since a job last knew that it was complete.",
            &["job"],
        );
        let warmed = gauge(
            "thawline_job_warmed_ratio",
            "The estimated share of the bootstrap that is done.",
            &["job"],
        );
        let records =
            counter("thawline_job_records_total", "Records applied, history included.", &["job"]);
        let lag = gauge(
            "thawline_partition_lag",
            "Offsets that have not been applied.",
            &["job", "table", "partition"],
        );
        let skipped = counter(
            "thawline_table_skipped_records_total",
            "Bad records that were left out.",
            &["job", "table"],
        );
        let rows = gauge("thawline_view_rows", "Rows in a view.", &["job", "view"]);
        let entries = gauge(
            "thawline_state_rows",
            "Entries of an operator's state.",
            &["job", "operator", "kind"],
        );
        let bytes = gauge(
            "thawline_state_bytes",
            "The size of an operator's state before compression.",
            &["job", "operator", "kind"],
        );
        if let Some((available, all)) = disk_bytes {
            let set = |name, help, bytes| {
                gauge(name, help, &[]).with_label_values::<&str>(&[]).set(bytes as f64)
            };
            set("thawline_disk_available_bytes", "Free space for the data directory.", available);
            set("thawline_disk_bytes", "The size of the data directory's file system.", all);
        }
        let late = counter(
            "thawline_late_rows_total",
            "Rows that came after their watermark.",
            &["job", "operator", "kind"],
        );
        let watermark = gauge(
            "thawline_watermark_seconds",
            "A table's watermark, since 1970.",
            &["job", "table"],
        );
        let retrying = gauge("thawline_job_retrying", "1 while a job retries a fault.", &["job"]);
        let owner = gauge("thawline_job_owner", "1 on the replica that owns a job.", &["job"]);
        let change = gauge(
            "thawline_job_change_state",
            "1 for the state of a changed script that has not taken over.",
            &["job", "state"],
        );
        let checkpoint_age = gauge(
            "thawline_checkpoint_age_seconds",
            "Time since the owner's newest checkpoint was up to date.",
            &["job"],
        );
        let checkpoint_bytes =
            gauge("thawline_checkpoint_bytes", "The size of the newest checkpoint.", &["job"]);
        let uploaded = counter(
            "thawline_checkpoint_uploaded_bytes_total",
            "Bytes uploaded for checkpoints.",
            &["job"],
        );
        let failures = counter(
            "thawline_checkpoint_failures_total",
            "Checkpoints that could not be stored.",
            &["job"],
        );
        for status in jobs {
            let job = status.name.as_str();
            let is_retrying =
                status.error.as_ref().is_some_and(|error| error.code == Code::Unavailable);
            retrying.with_label_values(&[job]).set(u8::from(is_retrying).into());
            owner.with_label_values(&[job]).set(u8::from(status.is_owner).into());
            uploaded.with_label_values(&[job]).inc_by(status.checkpoint_totals.uploaded_bytes);
            failures.with_label_values(&[job]).inc_by(status.checkpoint_totals.failures);
            if let Some(checkpoint) = &status.checkpoint {
                checkpoint_bytes.with_label_values(&[job]).set(checkpoint.bytes as f64);
                let age_ms = checkpoint.age_ms.filter(|_| status.is_owner);
                age_ms.into_iter().for_each(|millis| {
                    checkpoint_age.with_label_values(&[job]).set(millis as f64 / 1000.0)
                });
            }
            for each in State::ALL {
                let is_changing = status.change.as_ref().is_some_and(|change| change.state == each);
                change.with_label_values(&[job, each.name()]).set(u8::from(is_changing).into());
                state
                    .with_label_values(&[job, each.name()])
                    .set(u8::from(each == status.state).into());
            }
            status
                .staleness_ms
                .into_iter()
                .for_each(|millis| staleness.with_label_values(&[job]).set(millis as f64 / 1000.0));
            warmed
                .with_label_values(&[job])
                .set(status.progress.as_ref().map_or(1.0, |progress| progress.fraction));
            records.with_label_values(&[job]).inc_by(status.records);
            for table in &status.tables {
                let topics = status.tables.iter().filter(|other| other.name == table.name);
                if let Some(Some(least_ms)) =
                    topics.map(|topic| topic.watermark.map(|at| at.0)).min()
                {
                    watermark.with_label_values(&[job, &table.name]).set(least_ms as f64 / 1000.0);
                }
                skipped.with_label_values(&[job, &table.name]).inc_by(table.skipped_records);
                table.partitions.iter().for_each(|each| {
                    lag.with_label_values(&[job, &table.name, &each.partition.to_string()])
                        .add(each.lag as f64)
                });
            }
            status.views.iter().for_each(|view| {
                view.rows
                    .into_iter()
                    .for_each(|count| rows.with_label_values(&[job, &view.name]).set(count as f64))
            });
            for operator in &status.operators {
                let labels = [job, &operator.id.to_string(), operator.kind];
                late.with_label_values(&labels).inc_by(operator.late_rows);
                entries.with_label_values(&labels).set(operator.rows as f64);
                bytes.with_label_values(&labels).set(operator.bytes as f64);
            }
        }
        TextEncoder::new()
            .encode_to_string(&[registry.gather(), self.registry.gather()].concat())
            .expect("gathered metrics are well formed")
    }
}
