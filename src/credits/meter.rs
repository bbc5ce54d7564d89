//! One call to a model: reserved before, and charged exactly once after, also when it is cut short.

use std::sync::Arc;

use super::execution::Execution;
use super::price::{Rates, require_price};
use super::reservation::Reservation;
use super::tab::Tab;
use crate::config::{Api, Model, Usd};
use crate::trace::Span;
use crate::wire::{Draft, Finish, Prompt, Refusal, Size, Usage};

/// Assumed where a model's own are not known.
const CONTEXT_WINDOW: u32 = 1_050_000;
const MAX_OUTPUT: u32 = 128_000;
/// What a chat template and a provider's own tool instructions can add to a prompt.
const TEMPLATE_TOKENS: i64 = 64;
/// Less output than this is not worth a call.
pub const MIN_OUTPUT: i64 = 16;

/// Code and other scripts take more tokens than prose, and a miss would overspend or overflow.
pub fn cautious_tokens(prompt: Size) -> i64 {
    prompt.likely_tokens() * 4 / 3
}

/// Some providers refuse a limit that does not fit beside the prompt. Caution takes at most a quarter of what is left.
pub fn room_for_output(window: i64, prompt: Size) -> i64 {
    let left = window - prompt.likely_tokens();
    (window - cautious_tokens(prompt)).max(left * 3 / 4).max(256)
}

/// What a call could use.
#[derive(Clone, Copy)]
pub struct Demand {
    pub prompt: Size,
    /// What the provider adds to the prompt from an earlier reply, where that is known.
    pub kept_tokens: i64,
    /// The provider holds more of the prompt than Sublet knows of.
    pub has_unseen_history: bool,
    /// The provider keeps the reply, and a later call may continue it.
    pub is_kept: bool,
    pub wants_long_cache: bool,
    pub output: OutputLimit,
    /// How many answers share the prompt.
    pub choices: i64,
}

impl Demand {
    /// Takes account of what a Responses provider adds to the prompt from its own store.
    pub fn with_history(mut self, prompt: &Prompt, tab: &Tab) -> Self {
        let Some(base) = prompt.base.filter(|base| base.api.kind() == Api::Responses) else {
            return self;
        };
        let kept = prompt.previous_reply.and_then(|id| tab.credits.kept_tokens(id));
        (self.kept_tokens, self.is_kept) = (kept.unwrap_or(0), base.is_stored());
        self.has_unseen_history &= kept.is_none();
        self.has_unseen_history |= base.has_stored_prompt();
        self
    }
}

#[derive(Clone, Copy)]
pub enum OutputLimit {
    /// The client's own, or its agent's where that is lower. A key's budget never shrinks it.
    Fixed(i64),
    AtMost(i64),
    Open,
}

/// Charges the call when dropped. Usage that the provider never reported is estimated from the draft.
pub struct Meter<'e, 'a> {
    execution: &'e mut Execution<'a>,
    model: &'e Arc<Model>,
    likely_input: i64,
    is_kept: bool,
    reservation: Reservation,
    /// The output limit to send, unless the client has its own.
    pub max_output: Option<i64>,
    pub draft: Draft,
    /// The provider has the request, and has not turned it down.
    pub billable: bool,
    pub span: Span,
}

impl<'a> Execution<'a> {
    pub async fn meter<'e>(&'e mut self, model: &'e Arc<Model>, demand: Demand) -> Result<Meter<'e, 'a>, Refusal> {
        let (reservation, max_output) = match (self.tab.has_budget(), demand.output) {
            (true, _) => self.reserve(model, demand).await?,
            (false, OutputLimit::AtMost(limit)) => (Reservation::default(), Some(limit)),
            (false, _) => (Reservation::default(), None),
        };
        self.use_model(model);
        let span = self.span.model_call(&model.provider.name, &model.name);
        let likely_input = demand.prompt.likely_tokens() + demand.kept_tokens;
        let (is_kept, draft) = (demand.is_kept, Draft::default());
        Ok(Meter {
            execution: self,
            model,
            likely_input,
            is_kept,
            reservation,
            max_output,
            draft,
            billable: false,
            span,
        })
    }

    async fn reserve(&self, model: &Model, demand: Demand) -> Result<(Reservation, Option<i64>), Refusal> {
        let price = require_price(model)?;
        let window = i64::from(model.context_window.unwrap_or(CONTEXT_WINDOW));
        let prompt = if demand.has_unseen_history {
            window
        } else {
            (demand.prompt.most_tokens() + demand.kept_tokens + TEMPLATE_TOKENS).min(window)
        };
        let (rates, ceiling) = (Rates::new(price, prompt), model.max_output.map(i64::from));
        let rates =
            if model.api == Api::Anthropic || demand.wants_long_cache { rates.with_long_writes() } else { rates };
        let (least, most) = match demand.output {
            OutputLimit::Fixed(limit) => (limit.min(ceiling.unwrap_or(limit)), limit.min(ceiling.unwrap_or(limit))),
            OutputLimit::AtMost(limit) => (limit.min(MIN_OUTPUT), limit),
            OutputLimit::Open => (MIN_OUTPUT, ceiling.unwrap_or(MAX_OUTPUT.into()).min(window)),
        };
        let [least_cost, most_cost] = [least, most].map(|output| rates.worst_case(prompt, output * demand.choices));
        let (reservation, granted) = self.tab.reserve(least_cost, most_cost.max(least_cost)).await?;
        let max_output = match demand.output {
            OutputLimit::Fixed(_) => None,
            _ if granted < most_cost => {
                let room = room_for_output(window - demand.kept_tokens, demand.prompt);
                Some((rates.output_within(granted, prompt) / demand.choices).clamp(1, room))
            }
            OutputLimit::AtMost(limit) => Some(limit),
            OutputLimit::Open => None,
        };
        Ok((reservation, max_output))
    }
}

impl Meter<'_, '_> {
    /// Charges the call now, and returns what it used. Call it before the draft's text is taken.
    pub fn settle(&mut self) -> Usage {
        if !std::mem::take(&mut self.billable) {
            return Usage::default();
        }
        let estimated = !self.draft.usage_is_final;
        let mut usage = self.draft.usage.unwrap_or(Usage { input: self.likely_input, ..Usage::default() });
        if estimated {
            usage.output = usage.output.max(self.draft.written_size().likely_tokens());
        }
        let cost = self.execution.charge(self.model, &usage, estimated);
        std::mem::take(&mut self.reservation).settle(cost.unwrap_or(0));
        if self.is_kept && !estimated {
            let tab = self.execution.tab;
            tab.credits.kept_replies[usize::from(tab.has_budget())].insert(blake3::hash(&self.draft.id), usage.total());
        }
        self.span.usage(usage.input, usage.cached_input, usage.cache_write, usage.output, cost.map(Usd::dollars));
        if let Some(finish) = &self.draft.finish {
            self.span.finish_reason(match finish {
                Finish::Stop if !self.draft.calls.is_empty() => "tool_calls",
                other => other.as_str(),
            });
        }
        usage
    }
}

impl Drop for Meter<'_, '_> {
    fn drop(&mut self) {
        self.settle();
    }
}
