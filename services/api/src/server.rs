//! Listens, with or without TLS, until it is told to stop.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum_server::Handle;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use thawline_core::{Result, error, parallel};
use thawline_jobs::Jobs;
use tokio::sync::Semaphore;

use crate::metrics::Metrics;
use crate::pool::{Pool, blocking};
use crate::service::Service;
use crate::{Config, Keys, routes};

const DRAIN_TIME: Duration = Duration::from_secs(5);

pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    tls: Option<RustlsConfig>,
    config: Config,
    keys: Arc<Keys>,
}

impl Server {
    pub async fn bind(config: Config, keys: Arc<Keys>) -> Result<Self> {
        let listen = config.listen;
        if !keys.are_required() && !listen.ip().is_loopback() {
            return Err(error!(Forbidden, "refusing to listen on {listen} with no API key: without one, only loopback is allowed")
                .with_hint("Set THAWLINE_ADMIN_KEY=id:secret, or add a key with `thawline key create`."));
        }
        let mut tls = None;
        if let Some(files) = &config.tls {
            let unusable = |cause| {
                error!(
                    BadRequest,
                    "cannot use {} and {} for TLS: {cause}",
                    files.certificate.display(),
                    files.key.display()
                )
            };
            tls = Some(
                RustlsConfig::from_pem_file(&files.certificate, &files.key)
                    .await
                    .map_err(|cause| unusable(cause).with_hint("Both must be PEM files."))?,
            );
        }
        let listener =
            tokio::net::TcpListener::bind(listen).await.and_then(tokio::net::TcpListener::into_std);
        let listener = listener.map_err(|cause| {
            error!(Conflict, "cannot listen on {listen}: {cause}")
                .with_hint("Choose another address with --listen.")
        })?;
        Ok(Self { address: listener.local_addr()?, listener, tls, config, keys })
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// Once `stop` ends, lets the requests under way finish, and stops the jobs.
    pub async fn serve(
        self,
        jobs: Arc<Jobs>,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> Result<()> {
        let limits = &self.config.limits;
        let service = Service {
            queries: Pool::new(limits.concurrent_queries, limits.queued_queries),
            planning: Pool::new(parallel::cores(), 1024),
            streams: Arc::new(Semaphore::new(limits.change_streams)),
            statements: Default::default(),
            metrics: Metrics::new(),
            jobs: jobs.clone(),
            keys: self.keys,
            config: self.config,
        };
        let handle = Handle::new();
        let server = axum_server::from_tcp(self.listener)?.handle(handle.clone());
        let (service, (drained, is_drained)) =
            (Arc::new(service), tokio::sync::oneshot::channel::<()>());
        let application = routes::router(service.clone()).into_make_service();
        let stopped = tokio::spawn(async move {
            stop.await;
            service.streams.close();
            handle.graceful_shutdown(Some(DRAIN_TIME));
            // Reads that wait for a record need the jobs. Those still waiting near the end get an error.
            _ = tokio::time::timeout(DRAIN_TIME.mul_f32(0.9), is_drained).await;
            blocking(move || {
                jobs.stop();
                Ok(())
            })
            .await
        });
        match self.tls {
            Some(tls) => {
                server
                    .acceptor(RustlsAcceptor::new(tls).acceptor(NoDelayAcceptor))
                    .serve(application)
                    .await?
            }
            None => server.acceptor(NoDelayAcceptor).serve(application).await?,
        }
        drop(drained);
        stopped.await.map_err(|_| error!(Internal, "stopping panicked"))?
    }
}
