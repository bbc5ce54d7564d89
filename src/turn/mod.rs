//! A client's request, from its history to its one reply: restore, inject, rounds, and what sub-agents add.

mod access;
mod delegations;
mod ending;
mod gateway;
mod handover;
mod injection;
mod outlet;
mod reply;
mod retreat;
mod rounds;
mod speaker;
mod streaming;
mod workflow;

use std::sync::Arc;

use http::StatusCode;

pub use access::{model_for, model_named, workflow_named};
pub use delegations::delegations;
pub use gateway::{Caller, Gateway, Shared};
pub use streaming::{Answered, Streaming, answer};

use crate::agents::Site;
use crate::config::{Agent, Api, Model};
use crate::credits::Tab;
use crate::store::{Cohort, Nanos, Trigger};
use crate::threads::{Conversation, Owner, Tenant, Thread};
use crate::upstream::{Failure, Passport};
use crate::wire::{Refusal, Request, Role};
use outlet::Outlet;
use speaker::Speaker;

/// What a client's `x-sublet-*` headers ask for.
#[derive(Clone, Copy, Default)]
pub struct Options {
    pub delegation_off: bool,
    pub progress: bool,
    pub dry_run: bool,
    pub set_aside_tokens: Option<u32>,
    pub budget: Option<Nanos>,
}

/// A request that has been let in.
pub struct Job {
    pub gateway: Arc<Gateway>,
    pub caller: Arc<Caller>,
    pub tenant: Tenant,
    pub tab: Tab,
    pub passport: Passport,
    pub options: Options,
    /// Whatever the server holds for as long as the request lasts.
    pub _admission: Box<dyn Send + Sync>,
}

impl Job {
    /// For sub-agents that have no conversation and no client to be heard by.
    fn site<'a>(&'a self, client_model: Option<&'a Arc<Model>>) -> Site<'a> {
        Site {
            tab: &self.tab,
            upstream: &self.gateway.upstream,
            passport: &self.passport,
            servers: &self.gateway.servers,
            stage: None,
            thread: None,
            client_model,
            can_lend: false,
            deadline: self.tab.deadline(),
        }
    }

    fn thread<'a>(&'a self, request: &'a Request) -> Thread<'a> {
        let (payer, keep) = (&self.tab.payer, self.gateway.config.store.keep_threads.0);
        let owner = Owner { tenant: self.tenant, key: payer.label.clone(), user: payer.user.clone(), keep };
        Thread::new(&self.gateway.shared.threads, request, owner)
    }

    /// For work that is nothing but sub-agents.
    fn require_delegation(&self) -> Result<(), Refusal> {
        if self.caller.key.delegation.enabled && !self.options.delegation_off {
            return Ok(());
        }
        Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "delegation_disabled",
            "Delegation is disabled, so no sub-agent can run.",
        ))
    }

    /// For a request that names a conversation. Sublet never gave out that id, so it cannot tell whose it is.
    pub fn require_conversations(&self) -> Result<(), Refusal> {
        if self.caller.key.conversations {
            return Ok(());
        }
        let message = "This key may not use `conversation`, since keys share the provider's account and the id could \
                       be another's. Use `previous_response_id`, or have `conversations = true` set on the key.";
        Err(Refusal::new(StatusCode::FORBIDDEN, "conversation_not_allowed", message))
    }

    /// Settles who answers, and what follows from that for the ledger and the client's key.
    fn prepare(&mut self, request: &Request) -> Result<Prepared, Refusal> {
        let speaker = Speaker::of(request, &self.gateway.config, &self.caller.key)?;
        self.tab.streams = request.stream;
        self.passport.addressed = speaker.addressed(&self.gateway.config).cloned();
        self.passport.check_own_key()?;
        if request.names_conversation() {
            self.require_conversations()?;
        }
        if let Some(field) = request.detached_by.filter(|_| self.tab.has_budget()) {
            return Err(Refusal::invalid_field(
                field,
                "cannot be used with a budget, since its cost is never reported",
            ));
        }
        match &speaker {
            Speaker::Model { model, agent, .. } => {
                access::check_judges_priced(agent.as_deref(), Some(model), &self.tab)?
            }
            Speaker::Workflow(workflow) => access::check_steps_priced(workflow, &self.tab)?,
            Speaker::Sublet(_) => {}
        }
        let continued = request.previous_reply.as_deref().map(|id| self.continued(id)).transpose()?;
        let holdout = self.caller.key.delegation.holdout;
        let mut conversation = continued.as_ref().map(|(_, conversation)| *conversation).unwrap_or_default();
        if request.api.kind() == Api::Responses {
            let may_store = self.caller.key.delegation.enabled && request.is_stored();
            conversation.rules = self.thread(request).keep_rules(conversation.rules, may_store);
        }
        match speaker {
            Speaker::Workflow(_) => self.tab.trigger = Trigger::Workflow,
            Speaker::Model { .. } if holdout > 0.0 => {
                let first = request
                    .messages
                    .iter()
                    .position(|seen| seen.role == Role::User)
                    .filter(|_| conversation.number == 0);
                if let Some(first) = first {
                    conversation.number =
                        self.tenant.scope(request.user.as_deref()).conversation(&request.message(first));
                }
                let held_out = as_fraction(conversation.number) < holdout;
                self.tab.cohort = Some(Cohort { conversation: conversation.number, held_out });
            }
            _ => {}
        }
        let is_json = request.json_output.is_some() || speaker.has_schema(&self.gateway.config);
        Ok(Prepared { speaker, is_json, previous_reply: continued.map(|(id, _)| id), conversation })
    }

    /// The provider's id for a reply that the client continues, and its conversation.
    pub fn continued(&self, id: &str) -> Result<(String, Conversation), Refusal> {
        // Where all callers are one party, or each has its own account, an id from before Sublet is theirs to use.
        let unsealed =
            self.tenant.unseal(id).or_else(|| (!self.gateway.config.has_keys()).then_some((id, Conversation::FOREIGN)));
        unsealed.map(|(id, conversation)| (id.to_owned(), conversation)).ok_or_else(|| {
            let message = "`previous_response_id` is not the id of a response that this key was given.";
            Refusal::new(StatusCode::BAD_REQUEST, "previous_response_not_found", message)
        })
    }
}

/// Spreads hashes evenly from 0 to below 1, by the 53 bits that a float holds exactly.
fn as_fraction(hash: i64) -> f64 {
    (hash as u64 >> 11) as f64 / (1_u64 << 53) as f64
}

struct Prepared {
    speaker: Speaker,
    /// The request or an agent's schema asks for an answer in JSON.
    is_json: bool,
    previous_reply: Option<String>,
    conversation: Conversation,
}

async fn work(job: &Job, request: &Request, prepared: Prepared, outlet: &Outlet) -> Result<(), Failure> {
    let checked = |failure, agent: Option<&Agent>| reply::checked(failure, &job.gateway.config.guardrails_for(agent));
    match prepared.speaker {
        Speaker::Model { model, agent, lens, .. } => {
            let cast =
                rounds::Cast { model, agent, lens, is_json: prepared.is_json, previous_reply: prepared.previous_reply };
            rounds::run(job, request, &cast, outlet).await.map_err(|failure| checked(failure, cast.agent.as_deref()))
        }
        Speaker::Workflow(workflow) => {
            Box::pin(workflow::run(job, request, &workflow, outlet)).await.map_err(|failure| checked(failure, None))
        }
        Speaker::Sublet(text) => {
            outlet.announce(&text, &job.tab);
            Ok(())
        }
    }
}
