//! Strict settings: read once, checked whole, and never changed.

mod agents;
pub mod catalogue;
mod delegation;
pub mod file;
mod findings;
mod flavor;
mod guardrails;
mod keys;
mod limits;
mod mcp;
mod models;
mod providers;
mod secret;
mod sources;
mod templates;
mod units;
mod workflows;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

pub use agents::{Agent, Patterns, Schema};
pub use delegation::Delegation;
pub use file::{Action, Budget, Combine, Effort, Output, Per, Tier, UsageView};
pub use findings::Finding;
pub use flavor::{EffortControl, Flavor, IdRule};
pub use guardrails::{Check, Guardrail};
pub use keys::{Key, digest_of};
pub use limits::{LimitChanges, Limits};
pub use mcp::{ServerSpec, Transport};
pub use models::{Api, LongContext, Model, Models, Price};
pub use providers::Provider;
pub use secret::{Secret, scrub};
pub use sources::Environment;
pub use units::{Period, Usd};
pub use workflows::Workflow;

use file::File;
use findings::Findings;
use sources::Sources;

pub struct Config {
    pub credits_per_usd: f64,
    pub server: file::Server,
    pub admin_token: Option<Secret>,
    pub store: file::Store,
    pub store_url: String,
    pub providers: Vec<Arc<Provider>>,
    pub models: Models,
    pub agents: BTreeMap<String, Arc<Agent>>,
    pub workflows: BTreeMap<String, Arc<Workflow>>,
    pub guardrails: Vec<Guardrail>,
    pub mcp: Vec<ServerSpec>,
    /// Never empty: with no `[keys]`, one key without a secret stands for every caller.
    pub keys: Vec<Arc<Key>>,
    pub telemetry: file::Telemetry,
    pub otlp_authorization: Option<Secret>,
    pub warnings: Vec<Finding>,
    pub secrets: Vec<Secret>,
}

/// A config's text and what it may refer to.
pub struct Input<'a> {
    pub text: &'a str,
    /// Where its relative paths start.
    pub folder: &'a Path,
    pub environment: Environment<'a>,
    /// Applies command-line flags.
    pub adjust: &'a dyn Fn(&mut File),
}

impl Config {
    pub fn load(input: &Input) -> Result<Self, Vec<Finding>> {
        read(input, Self::resolve).map(|(config, warnings)| Self { warnings, ..config })
    }

    /// The store's URL and the credits to a dollar, for commands that need no provider's key.
    pub fn load_store(input: &Input) -> Result<(String, f64), Vec<Finding>> {
        let resolve = |file: File, sources: &mut Sources| (store_url(&file.store, sources), credits(&file, sources));
        read(input, resolve).map(|(store, _)| store)
    }

    fn resolve(mut file: File, sources: &mut Sources) -> Self {
        let providers = providers::resolve(&file.providers, sources);
        let models = Models::resolve(&file.models, &providers, &mut sources.findings);
        let agents = agents::resolve(&file, &models, sources);
        let delegation = Delegation::global(&file, &mut sources.findings);
        let keys = keys::resolve(&file, &delegation, sources);
        keys::warn_of_unpriced(&file, &keys, &agents, &mut sources.findings);
        let teams: Vec<_> = keys.iter().map(|key| key.delegation.team.as_slice()).collect();
        agents::warn_of_unreached(&file, &teams, &mut sources.findings);
        file.workflows.keys().for_each(|name| sources.check_name(&["workflows", name], name));
        let provider = providers.iter().find(|provider| provider.is_default).or(providers.first());
        let has_default = |tier| provider.is_some_and(|provider| models.default_tier(tier, provider).is_some());
        let has_model = |name: &str| {
            agents.get(name).is_none_or(|agent| agent.model.is_some() || agent.tier.is_some_and(has_default))
        };
        workflows::warn_of_missing_models(&file, has_model, &mut sources.findings);
        check_server(&file, &providers, sources);
        check_sizes(&file, &mut sources.findings);
        if let Some(endpoint) = &file.telemetry.otlp_endpoint {
            sources.url(&["telemetry", "otlp_endpoint"], endpoint);
        }
        if let Some(tls) = &mut file.server.tls {
            (tls.cert_file, tls.key_file) = (sources.path(&tls.cert_file), sources.path(&tls.key_file));
        }
        let mut secret = |path: [&str; 2], variable: &Option<String>| sources.secret(&path, variable.as_ref()?);
        Self {
            admin_token: secret(["server", "admin_token_env"], &file.server.admin_token_env),
            otlp_authorization: secret(["telemetry", "otlp_authorization_env"], &file.telemetry.otlp_authorization_env),
            credits_per_usd: credits(&file, sources),
            store_url: store_url(&file.store, sources),
            workflows: workflows::resolve(&file, &agents, &mut sources.findings),
            guardrails: guardrails::resolve(&file, &agents, &mut sources.findings),
            mcp: mcp::resolve(&file, sources),
            server: file.server,
            store: file.store,
            telemetry: file.telemetry,
            providers,
            models,
            agents,
            keys,
            warnings: Vec::new(),
            secrets: std::mem::take(&mut sources.secrets),
        }
    }

    /// The provider for work that names no model.
    pub fn default_provider(&self) -> Option<&Arc<Provider>> {
        self.providers.iter().find(|provider| provider.is_default)
    }

    /// The global guardrails, and an agent's own.
    pub fn guardrails_for<'a>(&'a self, agent: Option<&Agent>) -> Vec<&'a Guardrail> {
        let applies =
            |rule: &&Guardrail| rule.global || agent.is_some_and(|agent| agent.guardrails.contains(&rule.name));
        self.guardrails.iter().filter(applies).collect()
    }

    /// Whether a client needs a key. A config that names none has one without a secret.
    pub fn has_keys(&self) -> bool {
        self.keys.first().is_none_or(|key| key.digest.is_some())
    }

    pub fn credits(&self, nanos: i64) -> f64 {
        nanos as f64 * self.credits_per_usd / Usd::ONE as f64
    }

    /// Takes every configured secret, and the caller's own, out of text that came from elsewhere.
    pub fn scrub(&self, text: &str, callers_secret: Option<&str>) -> String {
        scrub(text, self.secrets.iter().map(Secret::expose).chain(callers_secret))
    }
}

fn read<T>(input: &Input, resolve: impl FnOnce(File, &mut Sources) -> T) -> Result<(T, Vec<Finding>), Vec<Finding>> {
    let text = sources::as_typed(input.text);
    let mut findings = Findings::new(&text);
    let file = findings.read();
    let mut sources = Sources { findings, environment: input.environment, folder: input.folder, secrets: Vec::new() };
    let resolved = file.map(|mut file| {
        (input.adjust)(&mut file);
        resolve(file, &mut sources)
    });
    let Findings { mut mistakes, mut warnings, .. } = sources.findings;
    warnings.sort_by_key(|warning| warning.line);
    mistakes.sort_by_key(|mistake| mistake.line);
    resolved.filter(|_| mistakes.is_empty()).map(|resolved| (resolved, warnings)).ok_or(mistakes)
}

fn credits(file: &File, sources: &mut Sources) -> f64 {
    let credits = file.credits_per_usd.unwrap_or(100.0);
    if !(credits.is_finite() && credits > 0.0) {
        sources.findings.mistake(&["credits_per_usd"], "must be above zero");
    }
    credits
}

fn store_url(store: &file::Store, sources: &mut Sources) -> String {
    let url = match (&store.url, &store.url_env) {
        (Some(url), None) => Some(url.trim().to_owned()),
        (None, Some(variable)) => sources.secret(&["store", "url_env"], variable).map(|url| url.expose().to_owned()),
        (None, None) => {
            let folder = dirs::data_dir().unwrap_or_default();
            Some(format!("sqlite:{}", folder.join("sublet/sublet.db").display()))
        }
        (Some(_), Some(_)) => {
            sources.findings.mistake(&["store", "url_env"], "set this or `url`, not both");
            None
        }
    };
    let Some(url) = url else { return String::new() };
    match url.split_once(':') {
        Some(("sqlite", path)) if !path.is_empty() => {
            format!("sqlite:{}", sources.path(Path::new(path.strip_prefix("//").unwrap_or(path))).display())
        }
        Some(("postgres" | "postgresql", _)) => url,
        _ => {
            sources.findings.mistake(&["store", "url"], "must be \"sqlite:PATH\" or \"postgres://…\"");
            url
        }
    }
}

fn check_server(file: &File, providers: &[Arc<Provider>], sources: &mut Sources) {
    let (server, findings) = (&file.server, &mut sources.findings);
    let is_open = |address: file::Address| !address.0.ip().is_loopback() && !server.allow_unauthenticated;
    let holds_credentials = providers.iter().any(|provider| provider.key.is_some()) || !file.mcp.is_empty();
    if is_open(server.listen) && file.keys.is_empty() && holds_credentials {
        let advice = "would let anyone spend on your provider's key: add [keys], or set `allow_unauthenticated`";
        findings.mistake(&["server", "listen"], advice);
    }
    if is_open(server.admin_listen) && server.admin_token_env.is_none() {
        let advice = "would show anyone the activity log: set `admin_token_env` or `allow_unauthenticated`";
        findings.mistake(&["server", "admin_listen"], advice);
    }
    let needs_a_key = |provider: &&Arc<Provider>| provider.key.is_none() && !provider.flavor.key_variables.is_empty();
    for provider in providers.iter().filter(needs_a_key).filter(|_| !file.keys.is_empty()) {
        let advice = "has no `api_key_env`, and with [keys] no client's key is sent on, so its calls carry none";
        findings.warning(&["providers", &provider.name], advice);
    }
    if server.listen == server.admin_listen && server.listen.0.port() != 0 {
        findings.mistake(&["server", "admin_listen"], "must differ from `listen`");
    }
}

fn check_sizes(File { server, store, .. }: &File, findings: &mut Findings) {
    for (path, is_zero) in [
        (["server", "max_open_requests"], server.max_open_requests == 0),
        (["server", "max_event_bytes"], server.max_event_bytes == 0),
        (["store", "max_backlog"], store.max_backlog == 0),
        (["store", "max_thread_bytes"], store.max_thread_bytes == 0),
    ] {
        if is_zero {
            findings.mistake(&path, "must be a whole number, from 1");
        }
    }
    if server.threads.is_some_and(|threads| threads.get() > 1024) {
        findings.mistake(&["server", "threads"], "must be from 1 to 1,024");
    }
    if !(1024..=1 << 30).contains(&server.max_body_bytes) {
        findings.mistake(&["server", "max_body_bytes"], "must be from 1 KiB to 1 GiB");
    }
    if server.max_buffered_bytes < server.max_body_bytes {
        findings.mistake(&["server", "max_buffered_bytes"], "must be at least `max_body_bytes`");
    }
}
