//! The config file, as it is written. The doc comments here become the JSON schema's descriptions.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::limits::with_limits;
use super::models::{Api, Price};
use super::units::{Period, Usd};

/// Sublet's configuration.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    /// Credits to a US dollar. Default: 100.
    pub credits_per_usd: Option<f64>,
    pub server: Server,
    pub store: Store,
    pub delegation: Delegation,
    pub providers: BTreeMap<String, Provider>,
    pub models: BTreeMap<String, Model>,
    pub tiers: BTreeMap<Tier, TierSettings>,
    pub agents: BTreeMap<String, Agent>,
    pub workflows: BTreeMap<String, Workflow>,
    pub guardrails: BTreeMap<String, Guardrail>,
    pub mcp: BTreeMap<String, Mcp>,
    pub keys: BTreeMap<String, Key>,
    pub telemetry: Telemetry,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    /// The API's address. Default: "127.0.0.1:8787".
    #[schemars(with = "String")]
    pub listen: Address,
    /// The address of metrics, health and activity. Default: "127.0.0.1:8788".
    #[schemars(with = "String")]
    pub admin_listen: Address,
    /// The environment variable that holds the admin port's bearer token.
    pub admin_token_env: Option<String>,
    /// Lets a port with no keys or token listen beyond loopback. Default: false.
    pub allow_unauthenticated: bool,
    /// Serves both ports over TLS.
    pub tls: Option<Tls>,
    /// The longest silence in a stream. Default: "10s".
    pub keepalive: Period,
    /// Worker threads. Default: one for each core.
    pub threads: Option<NonZeroUsize>,
    /// The largest request body. Default: 64 MiB.
    pub max_body_bytes: usize,
    /// All request bodies in memory together. Default: 1 GiB.
    pub max_buffered_bytes: usize,
    /// Requests in progress at once. Default: 20,000.
    pub max_open_requests: usize,
    /// The largest event in a provider's stream. Default: 16 MiB.
    pub max_event_bytes: usize,
    /// How long a connection may take to send a request's headers, idle time included. Default: "2m".
    pub header_timeout: Period,
    /// How long a request's body may take to arrive. Default: "2m".
    pub body_timeout: Period,
    /// How long a client may leave a reply unread. Default: "1m".
    pub stall_timeout: Period,
    /// How long open requests may go on after SIGTERM. Default: "5m".
    pub drain_timeout: Period,
}

impl Default for Server {
    fn default() -> Self {
        Self {
            listen: Address(([127, 0, 0, 1], 8787).into()),
            admin_listen: Address(([127, 0, 0, 1], 8788).into()),
            admin_token_env: None,
            allow_unauthenticated: false,
            tls: None,
            keepalive: Period::seconds(10),
            threads: None,
            max_body_bytes: 64 << 20,
            max_buffered_bytes: 1 << 30,
            max_open_requests: 20_000,
            max_event_bytes: 16 << 20,
            header_timeout: Period::seconds(120),
            body_timeout: Period::seconds(120),
            stall_timeout: Period::seconds(60),
            drain_timeout: Period::seconds(300),
        }
    }
}

/// An IP address or `localhost`, and a port.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Address(pub SocketAddr);

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let address = text.trim().replacen("localhost:", "127.0.0.1:", 1).parse();
        address.map(Self).map_err(|_| r#"must be an IP address and a port, such as "127.0.0.1:8787""#.to_owned())
    }
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// A PEM certificate chain.
    pub cert_file: PathBuf,
    /// Its PEM private key.
    pub key_file: PathBuf,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Store {
    /// "sqlite:PATH" or "postgres://…". Default: SQLite in the user's data folder.
    pub url: Option<String>,
    /// The environment variable that holds the URL, for one with a password.
    pub url_env: Option<String>,
    /// Whether the ledger keeps sub-agents' tasks and results. Default: true.
    pub record_text: bool,
    /// How long the ledger keeps text. Default: "30d".
    pub keep_text: Period,
    /// How long hidden history is kept. Default: "7d".
    pub keep_threads: Period,
    /// All hidden history together; the oldest goes first. Default: 4 GiB.
    pub max_thread_bytes: u64,
    /// Ledger rows held in memory while the store cannot be written. Default: 200,000.
    pub max_backlog: usize,
}

impl Default for Store {
    fn default() -> Self {
        Self {
            url: None,
            url_env: None,
            record_text: true,
            keep_text: Period::seconds(30 * 86_400),
            keep_threads: Period::seconds(7 * 86_400),
            max_thread_bytes: 4 << 30,
            max_backlog: 200_000,
        }
    }
}

with_limits! {
    #[derive(Clone, Default, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    pub struct Delegation {
        /// Default: true.
        pub enabled: Option<bool>,
        /// Sub-agents that a model may start in one turn. Default: 16.
        pub max_dispatches: Option<u32>,
        /// Sub-agents that run at once in one request. Default: 5.
        pub max_parallel: Option<NonZeroU32>,
        /// Levels of sub-agents, from 1 to 10. Default: 1.
        pub max_depth: Option<u32>,
        /// The most that all sub-agents of a turn may spend. Default: 5.00.
        pub turn_budget_usd: Option<Usd>,
        /// When the sub-agents of a request that does not stream are stopped. Default: "4m".
        pub unstreamed_deadline: Option<Period>,
        /// The specialists that the main model sees. Default: every agent that is not `selectable`.
        pub team: Option<Vec<String>>,
        /// The most specialists on a team. Default: 20.
        pub max_team: Option<usize>,
        /// Patterns for the client's tools that sub-agents never get. Default: delegation, hand-off and end-of-turn tools.
        pub never_lend: Option<Vec<String>>,
        /// How a message that a client adds after tool results starts, if it is no new request from the user.
        pub note_prefixes: Option<Vec<String>>,
        /// Messages over this many tokens are set aside for sub-agents. Default: off.
        pub set_aside_tokens: Option<u32>,
        /// The share of conversations left without delegation, to measure savings. Default: 0.
        pub holdout: Option<f64>,
    }
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Provider {
    /// The API that it speaks. Default: its flavor's.
    pub api: Option<Api>,
    /// Other APIs that it serves at the same base URL. Default: its flavor's.
    pub also_serves: Option<Vec<Api>>,
    /// Default: its flavor's.
    pub base_url: Option<String>,
    /// The environment variable that holds its key. With none and no `[keys]`, each client's own key is sent.
    pub api_key_env: Option<String>,
    /// Whose quirks and cache hints apply. Default: by host, or "generic".
    pub flavor: Option<String>,
    /// Gets the models that are not listed. An only provider always does.
    #[serde(default)]
    pub default: bool,
    /// Sent with every call.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// Calls at once; the rest queue. Default: no cap.
    pub max_concurrent: Option<NonZeroU32>,
    /// A PEM file with a private certificate authority to trust.
    pub ca_file: Option<PathBuf>,
    /// Use HTTP/2 where the server offers it. Default: false, since one connection would carry every stream.
    #[serde(default)]
    pub http2: bool,
    /// How long a call that does not stream may take. Default: "1h".
    pub timeout: Option<Period>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Model {
    /// Default: the only provider, or the one that the catalogue names.
    pub provider: Option<String>,
    /// Default: the provider's.
    pub api: Option<Api>,
    /// The catalogue entry to take the other settings from, for a deployment with a name of its own.
    pub like: Option<String>,
    pub price: Option<Price>,
    pub context_window: Option<NonZeroU32>,
    pub max_output: Option<NonZeroU32>,
    /// The reasoning efforts that it takes.
    pub efforts: Option<Vec<Effort>>,
    /// Models to move to, in order, when this one is overloaded or down.
    #[serde(default)]
    pub fallbacks: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    Mini,
    Fast,
    Deep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

impl Effort {
    pub fn as_str(self) -> &'static str {
        ["none", "minimal", "low", "medium", "high", "xhigh", "max"][self as usize]
    }
}

with_limits! {
    #[derive(Clone, Default, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    pub struct TierSettings {
        /// Default: the catalogue's for the request's provider, or the request's own model.
        pub model: Option<String>,
        /// Default: none on mini, low on fast and high on deep, where the model's efforts are known.
        pub reasoning: Option<Effort>,
    }
}

/// Who reads a sub-agent's result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Output {
    #[default]
    MainAgent,
    Channel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Combine {
    #[default]
    List,
    Merge,
    Best,
}

with_limits! {
    #[derive(Clone, Default, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    pub struct Agent {
        /// What the main model reads about it.
        pub description: String,
        pub system_prompt: Option<String>,
        /// A file that holds the prompt, relative to the config file.
        pub system_prompt_file: Option<PathBuf>,
        /// Default: fast.
        pub tier: Option<Tier>,
        /// A model, in place of a tier.
        pub model: Option<String>,
        pub reasoning: Option<Effort>,
        /// Patterns for the tools that it may use. Default: all.
        pub tools: Option<Vec<String>>,
        /// The MCP servers that it may use. Default: all.
        pub mcp: Option<Vec<String>>,
        /// Chat Completions parameters for its calls, such as `temperature`.
        #[serde(default)]
        pub params: Map<String, Value>,
        /// Default: as the delegating model asks.
        pub output: Option<Output>,
        /// A JSON schema that its result must fit.
        pub output_schema: Option<Value>,
        /// Whether users can switch to it with `/agent`. Default: false.
        #[serde(default)]
        pub selectable: bool,
        /// The specialists that it may delegate to, beside the tiers. Default: none.
        #[serde(default)]
        pub team: Vec<String>,
        /// Guardrails on its text, beside the global ones.
        #[serde(default)]
        pub guardrails: Vec<String>,
    }
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Workflow {
    /// A note for whoever reads the config. No client or model sees it.
    pub description: Option<String>,
    /// A JSON schema that the input must fit.
    pub input_schema: Option<Value>,
    pub steps: Vec<Step>,
}

with_limits! {
    #[derive(Clone, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    pub struct Step {
        pub name: String,
        /// Default: fast.
        pub agent: Option<String>,
        /// A template, with `{{input}}`, `{{input.x}}`, `{{steps.NAME}}` and `{{item}}`.
        pub task: String,
        /// A template for facts that every task of the step gets.
        pub briefing: Option<String>,
        /// An expression for a list, such as `input.names`. The task runs once for each `item`.
        pub for_each: Option<String>,
        /// The task runs once from each.
        #[serde(default)]
        pub perspectives: Vec<Perspective>,
        /// Agents, of which the mini tier picks one for the task.
        #[serde(default)]
        pub route: Vec<String>,
        #[serde(default)]
        pub combine: Combine,
        /// Default: `delegation.max_parallel`.
        pub max_parallel: Option<NonZeroU32>,
        #[serde(default)]
        pub on_error: OnError,
    }
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Perspective {
    pub role: String,
    pub expertise: Option<String>,
    pub focus: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnError {
    Continue,
    #[default]
    Fail,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Guardrail {
    /// A regular expression.
    pub pattern: Option<String>,
    /// An agent whose prompt says what must not be sent.
    pub agent: Option<String>,
    pub action: Action,
    /// Whether it checks every reply, or only the agents that list it. Default: true.
    pub global: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Redact,
    Block,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mcp {
    /// A program that speaks MCP on stdio.
    pub command: Option<String>,
    #[serde(default)]
    pub args: Vec<String>,
    /// Variables to set for the program.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Variables of Sublet's own environment to hand to the program. Their values count as secrets.
    #[serde(default)]
    pub pass_env: Vec<String>,
    /// A Streamable HTTP endpoint, in place of a command.
    pub url: Option<String>,
    /// The environment variable that holds the endpoint's bearer token.
    pub token_env: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// How long one tool call may take. Default: "1m".
    pub timeout: Option<Period>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Key {
    /// The environment variable that holds the secret.
    pub secret_env: Option<String>,
    /// The secret's SHA-256 in hex, as `sublet key` prints it.
    pub secret_sha256: Option<String>,
    /// Patterns for the models that it and its sub-agents may use. Default: all.
    pub models: Option<Vec<String>>,
    /// Patterns for the specialists, named agents and workflows that it may use. Default: all.
    pub agents: Option<Vec<String>>,
    /// The MCP servers that its sub-agents may use. Default: none.
    #[serde(default)]
    pub mcp: Vec<String>,
    /// Lets it name a Responses `conversation`, and so reach any in the provider's account.
    #[serde(default)]
    pub conversations: bool,
    pub requests_per_minute: Option<NonZeroU32>,
    pub tokens_per_minute: Option<NonZeroU32>,
    pub budget: Option<Budget>,
    /// A budget for each end user of the key.
    pub user_budget: Option<Budget>,
    #[serde(default)]
    pub usage: UsageView,
    /// Replaces settings of `[delegation]`. Its per-execution limits also cap agents' own.
    #[serde(default)]
    pub delegation: Delegation,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    pub usd: Usd,
    /// Days and months are UTC's. Default: total.
    #[serde(default)]
    pub per: Per,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Per {
    Day,
    Month,
    #[default]
    Total,
    /// For rate limits that replicas share.
    #[serde(skip)]
    Minute,
}

/// What the standard fields of `usage` count.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UsageView {
    /// The main model's context and output.
    #[default]
    Context,
    /// Every call of the request.
    Billed,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Telemetry {
    /// An OTLP/HTTP collector for traces, such as "http://localhost:4318". Default: off.
    pub otlp_endpoint: Option<String>,
    /// The environment variable that holds the collector's `Authorization` header.
    pub otlp_authorization_env: Option<String>,
    /// Default: "sublet".
    pub service_name: Option<String>,
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}
