//! One answer from a model, over as many attempts and fallbacks as that takes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use tokio::time::Instant;

use super::failure::{Cause, Failure};
use super::mending::Mending;
use super::{Lane, Passport, Upstream};
use crate::config::{Api, Model};
use crate::credits::Execution;
use crate::store::Nanos;
use crate::wire::{Answer, Draft, Finish, Prompt, Refusal, Usage};

pub struct Ask<'a> {
    pub prompt: Prompt<'a>,
    pub model: &'a Arc<Model>,
    pub passport: &'a Passport,
    pub standing: Standing,
    /// Use the provider's chat endpoint, whatever API the model prefers.
    pub as_chat: bool,
    /// How long a stream may be silent.
    pub idle_timeout: Duration,
    pub deadline: Option<Instant>,
    /// For a sub-agent, or an agent that answers in the main model's place.
    pub allowance: Option<Allowance>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// Nothing has been spent yet, so retrying is left to the client's SDK.
    FirstRound,
    LaterRound,
    SubAgent,
}

#[derive(Clone, Copy)]
pub struct Allowance {
    /// What is left of the execution's budget.
    pub budget: Nanos,
    pub max_output: i64,
}

/// Follows a call as it goes. An error from it ends the call.
pub trait Watcher: Send {
    /// The provider has accepted the call, and will answer in `api`.
    fn begin(&mut self, _api: Api, _headers: &HeaderMap) {}

    fn event(&mut self, data: &Bytes, draft: &Draft) -> Result<(), Refusal>;

    /// Where repeats of the last event can go to the client, unseen by `event`.
    fn lane(&mut self, _draft: &Draft) -> Option<Arc<Lane>> {
        None
    }

    /// Repeats have gone through the lane, the last of them at this time, and are now in the draft.
    fn catch_up(&mut self, _draft: &Draft, _spoke_at: Instant) {}

    /// The whole answer is in the draft. `body` is the reply, if it was not streamed.
    fn end(&mut self, body: Option<&Bytes>, draft: &Draft) -> Result<(), Refusal>;

    /// Whether some of this call has reached a client, so that a retry would repeat it.
    fn has_shown(&self) -> bool;
}

pub struct Outcome {
    /// As far as it got.
    pub answer: Answer,
    pub usage: Usage,
    /// The provider's id for the reply.
    pub reply_id: Vec<u8>,
    pub model: Arc<Model>,
    pub form: Form,
    pub end: Result<Finish, Failure>,
}

/// What Sublet chose for a call, and so may be to blame for its refusal.
#[derive(Clone, Copy)]
pub struct Form {
    pub api: Api,
    /// The limit on output, where the client set none.
    pub own_cap: Option<i64>,
    /// It added `stream_options`.
    pub asked_for_usage: bool,
}

impl Upstream {
    pub async fn call(&self, ask: &Ask<'_>, execution: &mut Execution<'_>, watcher: &mut dyn Watcher) -> Outcome {
        let (tab, mut model) = (execution.tab, ask.model.clone());
        let spent_before = execution.tally().counted;
        let (mut fallbacks, mut retries) = (ask.model.fallbacks.iter(), 0);
        let (mut providers_failure, mut mending) = (None, Mending::recall(&self.mends, ask, &model));
        loop {
            let spent = execution.tally().counted - spent_before;
            let allowance = ask.allowance.map(|allowance| Allowance { budget: allowance.budget - spent, ..allowance });
            let mut outcome = self.attempt(ask, allowance, &model, mending.mends, execution, watcher).await;
            let Err(failure) = &mut outcome.end else {
                mending.keep(&self.mends, ask, &model);
                return outcome;
            };
            failure.report(tab, &model.provider, &model.label);
            if !watcher.has_shown() && mending.mend(failure, outcome.form, &model) {
                continue;
            }
            // A fallback that Sublet cannot call says nothing about why the model itself failed.
            if failure.is_unusable_model()
                && outcome.usage.total() == 0
                && let Some(earlier) = providers_failure.take()
            {
                (*failure, retries) = (earlier, u32::MAX);
            }
            let is_down = failure.is_transient() || failure.cause == Cause::Silent && outcome.answer.text.is_empty();
            if watcher.has_shown() || !is_down {
                return outcome;
            }
            let in_time = |wait: &Duration| ask.deadline.is_none_or(|deadline| Instant::now() + *wait < deadline);
            if let Some(wait) =
                failure.backoff(retries).filter(in_time).filter(|_| ask.standing != Standing::FirstRound)
            {
                retries += 1;
                Box::pin(tokio::time::sleep(wait)).await;
                continue;
            }
            // Only the provider that holds a conversation's history can continue it.
            let can_continue =
                |next: &Model| ask.prompt.previous_reply.is_none() || next.provider.index == model.provider.index;
            let mut allowed = fallbacks.by_ref().filter(|name| tab.payer.key.may_use_model(name));
            let Some(next) = allowed.find_map(|name| tab.config.models.get(name).filter(|next| can_continue(next)))
            else {
                return outcome;
            };
            mending = Mending::recall(&self.mends, ask, &next);
            (model, retries, providers_failure) = (next, 0, outcome.end.err());
        }
    }
}
