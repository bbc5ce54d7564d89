//! Whether a request gets Sublet's tools, and which.

use std::sync::{Arc, OnceLock};

use super::Job;
use crate::agents::{DELEGATE, Offer, RECALL};
use crate::config::Agent;
use crate::threads::Restored;
use crate::wire::{Allowed, Choice, Entry, Message, Request, Tool};

/// A key's tool lists, built once for each of the shapes that a request can call for.
#[derive(Default)]
pub struct Offers([OnceLock<Arc<[Tool]>>; 16]);

pub struct Injection {
    /// Why the model may not delegate, if it may not.
    pub off: Option<&'static str>,
    pub tools: Arc<[Tool]>,
    /// Of `delegate`, then of `recall`, as far as they are in `tools`. Then any that only the history has.
    pub names: Vec<&'static str>,
    pub allowed: Allowed,
}

impl Injection {
    pub fn none(reason: &'static str) -> Self {
        Self { off: Some(reason), tools: Arc::default(), names: Vec::new(), allowed: Allowed::All }
    }

    /// Why the request is to do without delegation, as far as can be told before its thread is known.
    pub fn obstacle(job: &Job, request: &Request, agent: Option<&Agent>) -> Option<&'static str> {
        [
            (job.options.delegation_off, "header"),
            (!job.caller.key.delegation.enabled, "disabled"),
            (request.obstacle.is_some(), request.obstacle.unwrap_or_default()),
            (agent.is_some_and(|agent| agent.team.is_empty() || agent.output_schema.is_some()), "no_team"),
            (job.tab.cohort.is_some_and(|cohort| cohort.held_out), "holdout"),
            (request.choice == Choice::Required, "tool_choice"),
        ]
        .into_iter()
        .find_map(|(applies, reason)| applies.then_some(reason))
    }

    /// Once a conversation has delegated, the tools stay in its list for the cache's sake, and are only kept unused.
    pub fn new(
        job: &Job,
        request: &Request,
        agent: Option<&Agent>,
        off: Option<&'static str>,
        has_delegated: bool,
        sets_aside: bool,
    ) -> Self {
        if let Some(reason) = off.filter(|_| !has_delegated) {
            return Self::none(reason);
        } else if request.has_legacy_functions {
            return Self::none("legacy_functions");
        }
        let taken = [DELEGATE, RECALL].map(|names| request.has_tool(names[0]));
        let mut names = vec![DELEGATE[usize::from(taken[0])]];
        names.extend(sets_aside.then_some(RECALL[usize::from(taken[1])]));
        if request.tool_names.len() + names.len() > Request::MAX_TOOLS {
            return Self::none("full_tool_list");
        } else if taken.contains(&true) && names.iter().any(|name| request.has_tool(name)) {
            return Self::none("name_taken");
        }
        let (key, has_tools) = (&job.caller.key, !request.tool_names.is_empty());
        let build = || {
            let team = agent.map_or(&key.delegation.team, |agent| &agent.team);
            let offer = Offer { name: names[0], team, has_tools, has_documents: sets_aside, is_top: true };
            let delegate = offer.delegate(&job.gateway.config, key);
            delegate
                .into_iter()
                .flat_map(|tool| [tool].into_iter().chain(names.get(1).map(|name| Offer::recall(name))))
                .collect()
        };
        let shape =
            [has_tools, sets_aside, taken[0], taken[1]].into_iter().fold(0, |bits, bit| bits << 1 | usize::from(bit));
        let tools: Arc<[Tool]> =
            if agent.is_some() { build() } else { job.caller.offers.0[shape].get_or_init(build).clone() };
        if tools.is_empty() {
            return Self::none("no_agents");
        }
        let allowed =
            if off.is_some() && request.choice != Choice::Restricted { Allowed::ClientsOnly } else { Allowed::All };
        Self { off, tools, names, allowed }
    }

    /// A model imitates the calls in its history, also to a tool that has left the list or changed its name.
    pub fn hide_former_tools(&mut self, request: &Request, restored: &Restored) {
        let was_called = |name: &str| {
            restored.history.so_far().any(|entry| {
                matches!(entry, Entry::Own(Message::Assistant(answer)) if answer.calls.iter().any(|call| call.name == name))
            })
        };
        for name in DELEGATE.into_iter().chain(RECALL) {
            // A history that the provider holds cannot be searched.
            let may_be_unseen = restored.continuation.is_some() && DELEGATE.contains(&name);
            if !self.names.contains(&name) && !request.has_tool(name) && (may_be_unseen || was_called(name)) {
                self.names.push(name);
            }
        }
    }
}
