//! Sub-agents. The `delegate` tool, `/v1/delegations` and workflow steps all make an [`Order`], a [`Crew`] plans it
//! into a batch of runs, and one runner runs them.

mod amendment;
mod channel;
mod fan_out;
mod forecast;
mod guard;
mod lending;
mod listener;
mod offer;
mod opening;
mod order;
mod plan;
mod prefix;
mod redaction;
mod results;
mod runner;
mod screen;
mod step;
mod stops;
mod template;
mod workflow;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use fan_out::Level;
pub use guard::Blocked;
pub use offer::{DELEGATE, Offer, RECALL};
pub use opening::Material;
pub use order::Order;
pub use plan::{Terms, split_budget};
pub use screen::Screen;
pub use workflow::Flow;

use crate::config::{Agent, Config, Effort, Key, Model};
use crate::credits::{Tab, Worker};
use crate::store::Id;
use crate::threads::{Run, Thread, Transcript};
use crate::tools::ToolServer;
use crate::upstream::{Passport, Upstream};
use crate::wire::Text;
use prefix::Prefix;

/// Where sub-agents can be seen and heard.
pub trait Stage: Sync {
    /// What is said next stands apart from what came before.
    fn begin_section(&self);

    /// Sends escaped text to the client, as part of the answer.
    fn say(&self, text: &[u8]) -> Result<(), Blocked>;

    fn progress(&self, event: &dyn Fn() -> Value);
}

/// What a request gives its sub-agents to work with.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub tab: &'a Tab,
    pub upstream: &'a Upstream,
    pub passport: &'a Passport,
    pub servers: &'a [Arc<ToolServer>],
    pub stage: Option<&'a dyn Stage>,
    /// The conversation, if there is one.
    pub thread: Option<&'a Thread<'a>>,
    /// The model that the client asked for, which decides the default tiers.
    pub client_model: Option<&'a Arc<Model>>,
    /// Whether the client would run calls to its tools.
    pub can_lend: bool,
    pub deadline: Option<Instant>,
}

/// The sub-agents of one request. They are futures within the request's own task, so dropping it stops them all.
pub struct Crew<'a> {
    site: Site<'a>,
    transcripts: Mutex<BTreeMap<Id, Transcript>>,
    /// Sub-agents with an execution that has not ended, which cannot be resumed.
    busy: Mutex<HashSet<Id>>,
    /// For each prefix that a sub-agent has begun to send, the signal that the provider has it cached.
    warming: Mutex<Vec<(Prefix, CancellationToken)>>,
    /// The client's system messages, once they have been read. `None` if some cannot be known.
    rules: OnceCell<Option<Vec<Text>>>,
    slots: Semaphore,
    dispatches: AtomicU32,
    channel_tokens: AtomicI64,
    used_servers: AtomicBool,
}

impl<'a> Crew<'a> {
    /// `dispatches` is how many the turn has used so far.
    pub fn new(site: Site<'a>, dispatches: u32) -> Self {
        Self {
            site,
            transcripts: Mutex::default(),
            busy: Mutex::default(),
            warming: Mutex::default(),
            rules: OnceCell::new(),
            slots: Semaphore::new(site.tab.payer.key.delegation.max_parallel as usize),
            dispatches: dispatches.into(),
            channel_tokens: 0.into(),
            used_servers: false.into(),
        }
    }

    pub fn dispatches(&self) -> u32 {
        self.dispatches.load(Relaxed)
    }

    /// Output tokens of the sub-agents that wrote to the client.
    pub fn channel_tokens(&self) -> i64 {
        self.channel_tokens.load(Relaxed)
    }

    pub fn has_used_servers(&self) -> bool {
        self.used_servers.load(Relaxed)
    }

    pub fn into_transcripts(self) -> Vec<(Id, Transcript)> {
        self.transcripts.into_inner().into_iter().collect()
    }

    /// Until this is done, nothing is lent and nobody is given the channel.
    pub async fn read_rules(&self) {
        self.rules.get_or_init(async || self.site.thread?.rules().await).await;
    }

    pub fn knows_rules(&self) -> bool {
        self.rules.get().is_some_and(Option::is_some)
    }

    fn may_lend(&self) -> bool {
        self.site.can_lend && self.knows_rules()
    }

    fn config(&self) -> &'a Config {
        &self.site.tab.config
    }

    fn key(&self) -> &'a Key {
        &self.site.tab.payer.key
    }

    fn model_of(&self, agent: &Agent) -> Option<Arc<Model>> {
        model_of(agent, self.site.client_model, self.config(), self.key())
    }

    fn worker(&self, run: &Run) -> Worker {
        let agent = self.config().agents.get(&*run.agent);
        Worker {
            agent: run.agent.clone(),
            tier: agent.map_or("none", |agent| agent.tier_label()),
            model: agent.and_then(|agent| self.model_of(agent)),
            task: Some(run.title.clone()),
        }
    }
}

/// The operator's choice, else the catalogue's for the client's own provider, unless that costs more than the client's
/// own model or the key may not use it.
pub fn model_of(agent: &Agent, client_model: Option<&Arc<Model>>, config: &Config, key: &Key) -> Option<Arc<Model>> {
    agent.model.clone().or_else(|| {
        let provider =
            client_model.map(|model| &model.provider).or(config.default_provider()).or(config.providers.first())?;
        let output_price = |model: &Model| model.price.map(|price| price.output);
        let is_dearer = |model: &Model| {
            client_model.and_then(|own| output_price(own)).is_some_and(|own| output_price(model) > Some(own))
        };
        let default = config.models.default_tier(agent.tier?, provider);
        default.filter(|model| key.may_use_model(&model.name) && !is_dearer(model)).or(client_model.cloned())
    })
}

/// A tier's usual effort is sent only to a model that is known to take one.
pub fn effort_of(agent: &Agent, model: &Model) -> Option<Effort> {
    agent.reasoning.or_else(|| model.effort_near(agent.tier?.effort()))
}
