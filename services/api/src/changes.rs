//! Streams a view as server-sent events: its rows at one epoch, then how each later one differs.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::response::sse::Event;
use futures::Stream;
use thawline_core::{Result, bail, error};
use thawline_engine::read::{self, Access, Constraints};
use thawline_jobs::{Job, Published, Subscription};
use tokio::sync::{mpsc, oneshot};

use crate::failure::Failure;
use crate::keys::Caller;
use crate::page;
use crate::pool::blocking;
use crate::service::{DEFAULT_ROWS, Service};

/// A reader that takes no event for this long is dropped, since it keeps an old epoch on disk.
const STALL_LIMIT: Duration = Duration::from_secs(30);
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

struct Feeder {
    service: Arc<Service>,
    caller: Caller,
    job: Arc<Job>,
    view: usize,
    subscription: Subscription,
    events: mpsc::Sender<Event>,
}

fn event(name: &str, json: &[u8]) -> Event {
    Event::default().event(name).data(String::from_utf8_lossy(json))
}

pub fn open(
    service: Arc<Service>,
    caller: Caller,
    (job, view): (Arc<Job>, usize),
) -> Result<impl Stream<Item = Result<Event, Infallible>>> {
    let limits = &service.config.limits;
    let permit = service.streams.clone().try_acquire_owned().map_err(|_| {
        error!(Overloaded, "{} change streams are open already", limits.change_streams)
    })?;
    let subscribed = job.subscribe(
        job.plan.views[view].stores[0].node,
        limits.change_backlog_bytes.as_u64() as usize,
    );
    let (subscription, epoch) =
        subscribed.ok_or_else(|| error!(NotReady, "job `{}` is not live yet", job.name))?;
    let ((events, mut received), (end, ended)) = (mpsc::channel(2), oneshot::channel());
    tokio::spawn(async move {
        let Err(reason) =
            Feeder { service, caller, job, view, subscription, events }.run(epoch).await;
        drop(permit);
        _ = end.send(event("error", Failure::from(reason).json().as_bytes()));
    });
    // The reason travels apart from the queue, which is full when the reader is slow.
    let reason = futures::StreamExt::filter_map(futures::stream::once(ended), |reason| {
        std::future::ready(reason.ok())
    });
    Ok(futures::StreamExt::map(
        futures::StreamExt::chain(
            futures::stream::poll_fn(move |context| received.poll_recv(context)),
            reason,
        ),
        Ok,
    ))
}

impl Feeder {
    fn check(&self) -> Result<()> {
        if !self.service.keys.still_hold(&self.caller) {
            bail!(Unauthorized, "the API key has been changed or removed");
        }
        if self.job.is_stopped() || self.service.streams.is_closed() || self.events.is_closed() {
            return Err(error!(
                Cancelled,
                "job `{}` was deleted or changed, or the server is stopping", self.job.name
            )
            .with_hint("Connect again."));
        }
        self.subscription.check()
    }

    async fn send(&self, event: Event) -> Result<()> {
        for _ in 0..STALL_LIMIT.div_duration_f32(CHECK_INTERVAL) as usize {
            self.check()?;
            if let Ok(Ok(room)) = tokio::time::timeout(CHECK_INTERVAL, self.events.reserve()).await
            {
                room.send(event);
                return Ok(());
            }
        }
        Err(error!(Overloaded, "the reader took no event for {} seconds", STALL_LIMIT.as_secs())
            .with_hint("Connect again, and read faster."))
    }

    async fn run(self, mut epoch: Arc<Published>) -> Result<Infallible> {
        self.send_rows(&epoch).await?;
        self.send(event("ready", format!("{{\"position\":\"{}\"}}", epoch.position).as_bytes()))
            .await?;
        loop {
            _ = tokio::time::timeout(CHECK_INTERVAL, self.subscription.wait()).await;
            self.check()?;
            let (keys, next) = self.subscription.take()?;
            let (job, view, epochs) =
                (self.job.clone(), self.view, [std::mem::replace(&mut epoch, next.clone()), next]);
            if keys.is_empty() {
                continue;
            }
            let changes = blocking(move || {
                let (view, mut json) = (&job.plan.views[view], Vec::new());
                let keys: std::collections::BTreeSet<_> = keys.iter().map(|(key, _)| key).collect();
                read::difference(
                    view,
                    [&epochs[0].snapshot, &epochs[1].snapshot],
                    keys.into_iter(),
                    |row, weight| {
                        json.extend_from_slice(
                            format!(
                                "{}{{\"weight\":{weight},\"row\":",
                                if json.is_empty() { "{\"changes\":[" } else { "," }
                            )
                            .as_bytes(),
                        );
                        page::write_row(row, &view.fields, &mut json);
                        json.push(b'}');
                    },
                )?;
                Ok((!json.is_empty()).then(|| {
                    [json, format!("],\"position\":\"{}\"}}", epochs[1].position).into_bytes()]
                        .concat()
                }))
            });
            if let Some(json) = changes.await? {
                self.send(event("changes", &json)).await?;
            }
        }
    }

    async fn send_rows(&self, epoch: &Arc<Published>) -> Result<()> {
        let mut from = None;
        loop {
            let (job, view, epoch, limits) =
                (self.job.clone(), self.view, epoch.clone(), self.service.limits(DEFAULT_ROWS));
            let read_page = blocking(move || {
                let (view, anything, mut json) =
                    (&job.plan.views[view], Constraints::default(), Vec::new());
                let (access, columns) = (
                    Access::choose(view, &anything, &[]),
                    (0..view.fields.len()).collect::<Vec<_>>(),
                );
                let rows = read::lookup(
                    &epoch.snapshot,
                    &access,
                    &anything,
                    &columns,
                    from.as_ref(),
                    &limits,
                )?
                .unwrap_or_default();
                page::write_rows(&rows, &view.fields, &mut json);
                json.push(b'}');
                Ok((json, rows.next))
            });
            let (json, next) = read_page.await?;
            self.send(event("rows", &json)).await?;
            from = Some(match next {
                Some(next) => next,
                None => return Ok(()),
            });
        }
    }
}
