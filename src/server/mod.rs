//! The two listeners, and the process's life around them.

mod admin;
mod api;
mod body;
mod connection;
mod cors;
mod door;
mod line;
mod listener;
mod models;
mod passage;
mod socket;
mod upkeep;
mod wake;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Context;
use arc_swap::ArcSwap;
use tokio_util::task::AbortOnDropHandle;

use crate::config::{Config, Finding};
use crate::store::Store;
use crate::trace::Tracer;
use crate::turn::{Gateway, Shared};
use listener::Listener;

/// What both ports serve from.
pub struct App {
    gateway: ArcSwap<Gateway>,
    /// As the process started with them. A reload moves no port.
    api_address: SocketAddr,
    admin_address: SocketAddr,
    tls: ArcSwap<Option<tokio_rustls::TlsAcceptor>>,
    is_draining: AtomicBool,
}

pub struct Server {
    app: Arc<App>,
    api: Listener,
    admin: Listener,
    upkeep: Vec<AbortOnDropHandle<()>>,
}

impl Server {
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        let tls = socket::tls_acceptor(&config)?;
        let store = Store::open(&config.store_url).await.context("the store cannot be opened")?;
        let (api, admin) = (listener::bind(config.server.listen.0)?, listener::bind(config.server.admin_listen.0)?);
        let shared = Arc::new(Shared::new(store, &config, tracer(&config)?));
        let app = Arc::new(App {
            gateway: ArcSwap::from_pointee(Gateway::new(shared, config, None)),
            api_address: api.local_addr()?,
            admin_address: admin.local_addr()?,
            tls: ArcSwap::from_pointee(tls),
            is_draining: false.into(),
        });
        Ok(Self {
            upkeep: upkeep::start(&app),
            api: Listener::start(api, app.clone(), api::serve),
            admin: Listener::start(admin, app.clone(), admin::serve),
            app,
        })
    }

    pub fn api_url(&self) -> String {
        format!("{}/v1", self.url(self.app.api_address))
    }

    pub fn admin_url(&self) -> String {
        self.url(self.app.admin_address)
    }

    fn url(&self, address: SocketAddr) -> String {
        format!("{}://{address}", if self.app.tls.load().is_some() { "https" } else { "http" })
    }

    /// Takes a new config for new requests, or keeps the old one if the new is bad.
    pub fn reload(&self, loaded: anyhow::Result<Config>) {
        let before = self.app.gateway.load_full();
        let outcome = loaded.and_then(|mut config| {
            let tls = socket::tls_acceptor(&config)?;
            let (old, new) = (&before.config, &config);
            let has_moved =
                old.server.listen != new.server.listen || old.server.admin_listen != new.server.admin_listen;
            // The new config was checked as safe for its own ports, which says nothing about these.
            anyhow::ensure!(
                !has_moved && old.store_url == new.store_url,
                "the listeners and the store change only at a restart"
            );
            anyhow::ensure!(
                old.admin_token.is_none() || new.admin_token.is_some(),
                "the admin token is removed only at a restart"
            );
            if old.has_keys() && !new.has_keys() {
                tracing::warn!("no key is left, so every request is refused; to serve without keys, restart");
                config.keys.clear();
            }
            config.warnings.iter().for_each(|warning: &Finding| tracing::warn!("{warning}"));
            self.app.tls.store(tls.into());
            self.app.gateway.store(Gateway::new(before.shared.clone(), config, Some(&before)).into());
            // Or a key that is gone would keep its last values. Each scrape sets them anew.
            before.shared.credits.metrics.budget_left.reset();
            before.shared.credits.metrics.budget_reserved.reset();
            Ok(())
        });
        match &outcome {
            Ok(()) => tracing::info!("reloaded the config"),
            Err(error) => tracing::error!("kept the old config: {error:#}"),
        }
        before.shared.credits.metrics.reloads.with_label_values(&[if outcome.is_ok() { "ok" } else { "failed" }]).inc();
    }

    /// Lets open requests end, unless `hurry` comes first, and leaves the ledger and the budgets exact.
    pub async fn stop(self, hurry: impl Future<Output = ()>) {
        let gateway = self.app.gateway.load_full();
        self.app.is_draining.store(true, Relaxed);
        self.api.stop(tokio::time::timeout(gateway.config.server.drain_timeout.0, hurry)).await;
        self.admin.stop(tokio::time::sleep(std::time::Duration::from_millis(200))).await;
        drop(self.upkeep);
        let shared = gateway.shared.clone();
        shared.credits.ledger.close().await;
        shared.credits.return_leases(true).await;
        futures_util::future::join_all(gateway.servers.iter().map(|server| server.close())).await;
        tokio::task::spawn_blocking(move || shared.tracer.shutdown()).await.ok();
    }
}

fn tracer(config: &Config) -> anyhow::Result<Tracer> {
    let Some(endpoint) = &config.telemetry.otlp_endpoint else { return Ok(Tracer::off()) };
    let headers =
        config.otlp_authorization.iter().map(|secret| ("authorization".to_owned(), secret.expose().to_owned()));
    let name = config.telemetry.service_name.as_deref().unwrap_or("sublet");
    Tracer::new(endpoint, name, headers.collect()).map_err(anyhow::Error::msg)
}

/// Reads the files that only serving needs, for `sublet check`.
pub fn check(config: &Config) -> anyhow::Result<()> {
    socket::tls_acceptor(config).map(drop)
}
