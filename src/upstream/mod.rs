//! Calls to providers: routing, keys, retries and fallbacks.

mod attempt;
mod call;
mod demand;
mod direct;
mod failure;
mod lane;
mod memory;
mod mending;
mod passport;
mod patience;
mod relay;
mod route;

use http::HeaderMap;

pub use call::{Allowance, Ask, Form, Outcome, Standing, Watcher};
pub use failure::{Cause, Failure};
pub use lane::Lane;
pub use memory::Memory;
pub use passport::Passport;
pub use relay::Relay;
pub use route::{Route, describe};

use crate::config::{Config, Provider};

pub struct Upstream {
    /// By `Provider::index`.
    routes: Vec<Route>,
    mends: Memory<mending::Mends>,
}

impl Upstream {
    pub fn new(config: &Config, before: Option<&Self>) -> Self {
        let last = |provider: &Provider| before?.routes.iter().find(|route| route.provider.name == provider.name);
        let routes = config.providers.iter().map(|provider| Route::new(provider, last(provider))).collect();
        Self { routes, mends: Memory::default() }
    }

    /// Closes idle connections that are of no more use.
    pub fn sweep(&self) {
        self.routes.iter().for_each(Route::sweep);
    }

    pub fn route(&self, provider: &Provider) -> &Route {
        &self.routes[provider.index]
    }
}

/// Finds a private authority that TLS cannot use, which would otherwise show only at the provider's first call.
pub fn check(config: &Config) -> anyhow::Result<()> {
    for provider in config.providers.iter().filter(|provider| provider.ca_pem.is_some()) {
        if let Err(problem) = route::client(provider).map_err(describe) {
            anyhow::bail!("providers.{}.ca_file holds a certificate that cannot be used: {problem}", provider.name);
        }
    }
    Ok(())
}

/// Copies the provider's headers that a client acts on or logs.
pub fn pass_back(from: &HeaderMap, to: &mut HeaderMap) {
    let is_passed = |name: &str| {
        name.starts_with("x-ratelimit-")
            || name.starts_with("retry-after")
            || matches!(
                name,
                "x-request-id" | "request-id" | "x-should-retry" | "openai-processing-ms" | "x-codex-turn-state"
            )
    };
    for (name, value) in from.iter().filter(|(name, _)| is_passed(name.as_str())) {
        to.entry(name).or_insert_with(|| value.clone());
    }
}
