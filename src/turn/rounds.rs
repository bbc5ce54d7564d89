//! The main model's rounds: it is called until it answers, calls the client's tools, or has sub-agents that do.

use std::sync::Arc;

use http::StatusCode;

use super::Job;
use super::access::fallback_named;
use super::injection::Injection;
use super::outlet::{Outlet, Showing};
use super::retreat::Retreat;
use crate::agents::{Crew, Site, effort_of};
use crate::config::{Agent, LimitChanges, Model};
use crate::credits::{Execution, Tally, Worker, store_is_down};
use crate::store::Status;
use crate::threads::{Lens, Record, Restored, Thread, View};
use crate::upstream::{Allowance, Ask, Cause, Failure, Form, Outcome, Standing, Watcher};
use crate::wire::{Allowed, Answer, Call, Choice, Finish, Message, Prompt, Refusal, Request, Usage};

/// Rounds in a row in which a model may ask for sub-agents and start none, before it is made to stop.
const PATIENCE: u32 = 3;

/// Who plays the main model, and what it continues.
pub struct Cast {
    pub model: Arc<Model>,
    pub agent: Option<Arc<Agent>>,
    pub lens: Lens,
    pub is_json: bool,
    pub previous_reply: Option<String>,
}

pub struct Turn<'a> {
    pub job: &'a Job,
    pub request: &'a Request,
    pub cast: &'a Cast,
    pub outlet: &'a Outlet,
    pub thread: &'a Thread<'a>,
    pub execution: Execution<'a>,
    pub injection: Injection,
    pub restored: Restored,
    /// What this reply hides, so far.
    pub record: Record,
    pub crew: Option<Box<Crew<'a>>>,
    /// The model of the last round, which may be a fallback.
    pub model: Arc<Model>,
    pub last: Option<LastRound>,
    /// The last round's prompt, and all rounds' output.
    pub usage: Usage,
    /// Rounds in a row that called Sublet's tools to no effect.
    pub fruitless: u32,
    retreat: Retreat<'a>,
}

pub struct LastRound {
    pub answer: Arc<Answer>,
    pub reply_id: Vec<u8>,
    /// How many of the history's entries the provider then had.
    pub delivered: usize,
}

pub async fn run(job: &Job, request: &Request, cast: &Cast, outlet: &Outlet) -> Result<(), Failure> {
    let (settings, agent) = (&job.caller.key.delegation, cast.agent.as_deref());
    let off = Injection::obstacle(job, request, agent);
    let set_aside_tokens = job.options.set_aside_tokens.or(settings.set_aside_tokens).filter(|tokens| *tokens > 0);
    // A document is set aside only where the model could get at it again.
    let can_recall = off.is_none() && request.choice == Choice::Auto;
    let mut view = View {
        note_prefixes: &settings.note_prefixes,
        set_aside_tokens: set_aside_tokens.filter(|_| can_recall),
        lens: &cast.lens,
    };
    let mut thread = job.thread(request);
    let mut restored = thread.restore(&view).await.map_err(|_| store_is_down())?;
    if restored.has_delegated && request.choices > 1 {
        // Several choices pass as they are, so a call that imitated the hidden rounds would reach the client.
        restored = thread.as_it_came(&view);
    }
    let retreat = Retreat::new(job, request, &cast.model, restored.has_thread, restored.has_delegated);
    let off = off.or(retreat.concessions.adds_nothing.then_some("provider_refused"));
    let mut injection = Injection::new(job, request, agent, off, restored.has_delegated, set_aside_tokens.is_some());
    if restored.has_delegated {
        injection.hide_former_tools(request, &restored);
    }
    if injection.tools.is_empty() && view.set_aside_tokens.take().is_some() {
        restored = Box::pin(thread.restore(&view)).await.map_err(|_| store_is_down())?;
    }

    // Only the provider that holds a conversation's history can continue it.
    let holder = restored.continuation.as_ref().and_then(|continuation| continuation.fallback.as_deref());
    let holder = holder.and_then(|name| fallback_named(name, &cast.model, &job.gateway.config, &job.caller.key));
    let model = holder.filter(|holder| holder.provider.index != cast.model.provider.index);
    let mut tally = Tally::root(&job.tab);
    let worker = Worker {
        agent: agent.map_or_else(|| job.gateway.main_agent.clone(), |agent| agent.name.clone()),
        tier: agent.map_or("none", Agent::tier_label),
        model: Some(cast.model.clone()),
        task: None,
    };
    let mut turn = Turn {
        job,
        request,
        cast,
        outlet,
        thread: &thread,
        execution: Execution::open(&job.tab, &mut tally, worker, &job.tab.span),
        record: Record { spent: restored.spent, has_delegated: restored.has_delegated, ..Record::default() },
        injection,
        restored,
        crew: None,
        model: model.unwrap_or_else(|| cast.model.clone()),
        last: None,
        usage: Usage::default(),
        fruitless: 0,
        retreat,
    };
    let finish = match turn.rounds().await {
        Ok(finish) => finish,
        Err(_) if outlet.lock().reply.blocked().is_some() => Finish::Filtered,
        Err(failure) => return Err(turn.fail(failure)),
    };
    let passed =
        if outlet.lock().reply.is_guarded() { Box::pin(turn.pass_guardrails(finish)).await } else { Ok(finish) };
    let (ending, saving) = match passed {
        Ok(finish) => turn.conclude(finish),
        Err(refusal) => return Err(turn.fail(refusal.into())),
    };
    if let Some(saving) = saving {
        Box::pin(saving.save(&mut thread)).await;
    }
    let reply = &mut outlet.lock().reply;
    reply.writer.finish(&ending, &mut reply.out);
    Ok(())
}

impl<'a> Turn<'a> {
    async fn rounds(&mut self) -> Result<Finish, Failure> {
        self.announce_tools();
        match self.restored.waiting.take() {
            Some(waiting) if !self.job.options.dry_run => {
                if let Some(finish) = Box::pin(self.resume(waiting)).await {
                    return Ok(finish);
                }
            }
            Some(waiting) if !waiting.interrupted => {
                let message = "This request only continues paused sub-agents, so a dry run has nothing to plan.";
                return Err(Refusal::invalid(message).into());
            }
            _ => {}
        }
        loop {
            let (outcome, has_shown) = self.round().await;
            // A conversation that the provider holds cannot be sent as it came.
            let may_retreat = self.last.is_none() && !has_shown && self.restored.continuation.is_none();
            let finish = match outcome.end {
                Ok(finish) => finish,
                Err(failure) if may_retreat && self.has_lost_its_record(&failure) => {
                    return Err(self.cannot_continue(failure));
                }
                Err(failure) if may_retreat => {
                    self.give_way(failure, outcome.form, &outcome.model)?;
                    continue;
                }
                Err(failure) => return Err(failure),
            };
            if self.last.is_none() {
                self.retreat.learn(&outcome.model);
            }
            let answer = self.note_round(outcome.answer, outcome.usage, outcome.reply_id, outcome.model, &finish);
            if self.job.options.dry_run {
                return Box::pin(self.show_plan(&answer)).await;
            }
            if !answer.calls.iter().any(|call| self.injection.names.contains(&call.name.as_str())) {
                if self.crew.is_none() && !self.injection.tools.is_empty() {
                    let tokens = self.injection.tools.iter().map(|tool| tool.size().likely_tokens()).sum();
                    self.execution.note_unused_tool(tokens, &outcome.usage);
                }
                self.check_output(&answer, &finish)?;
                return Ok(finish);
            }
            if self.allowed() == Allowed::None {
                let message = "The model kept asking for sub-agents after it was told that it could have none.";
                return Err(Refusal::new(StatusCode::BAD_GATEWAY, "delegation_loop", message).into());
            }
            if let Some(finish) = Box::pin(self.hand_over(&answer)).await {
                return Ok(finish);
            }
        }
    }

    fn announce_tools(&self) {
        self.outlet.say_delegation(self.injection.off);
        self.outlet.lock().reply.sent.hidden_tools.clone_from(&self.injection.names);
    }

    pub fn allowed(&self) -> Allowed {
        match self.fruitless.checked_sub(PATIENCE) {
            None => self.injection.allowed,
            Some(0) if !self.request.tool_names.is_empty() && self.request.choice != Choice::Restricted => {
                Allowed::ClientsOnly
            }
            Some(_) => Allowed::None,
        }
    }

    fn is_first_round(&self) -> bool {
        self.crew.is_none() && self.last.is_none()
    }

    fn showing(&self) -> Showing {
        let (request, injection) = (self.request, &self.injection);
        // Where `tool_choice` rules Sublet's tools out, no call to them can come.
        let may_be_called = || {
            injection.tools.is_empty()
                || request.choice != Choice::Restricted
                    && !request.tool_names.is_empty()
                    && !self.model.provider.flavor.allowed_tools
        };
        if self.job.options.dry_run {
            Showing::Nothing
        } else if self.cast.is_json && !injection.names.is_empty() && may_be_called() {
            Showing::AnswerOnly
        } else {
            Showing::All
        }
    }

    /// Also gives whether the client has seen any of it.
    async fn round(&mut self) -> (Outcome, bool) {
        let (job, agent, allowed) = (self.job, self.cast.agent.as_deref(), self.allowed());
        let settings = &job.caller.key.delegation;
        let limits = agent.map(|agent| settings.limits(agent, &LimitChanges::NONE));
        let (previous_reply, previous_calls) = match &self.restored.continuation {
            Some(continuation) => (continuation.reply.as_deref(), &continuation.answer.calls[..]),
            None => (self.cast.previous_reply.as_deref(), &[][..]),
        };
        let standing = if self.is_first_round() { Standing::FirstRound } else { Standing::LaterRound };
        // `none` would overrule a client that demands a call, so Sublet's tools leave the list instead.
        let must_leave =
            allowed == Allowed::None && self.request.choice != Choice::Auto && !self.request.tool_names.is_empty();
        let mut watcher = self.outlet.watcher(self.showing());
        let ask = Ask {
            prompt: Prompt {
                base: Some(self.request),
                entries: self.restored.history.entries(),
                tools: if must_leave { &[] } else { &self.injection.tools },
                allowed,
                stream: self.request.stream,
                omits_usage: self.retreat.concessions.omits_usage,
                effort: agent.and_then(|agent| effort_of(agent, &self.model)),
                params: agent.map(|agent| &agent.params),
                schema: agent.and_then(|agent| agent.output_schema.as_ref()).map(|schema| &schema.json),
                previous_reply,
                previous_calls,
                ..Prompt::default()
            },
            model: &self.model,
            passport: &job.passport,
            standing,
            as_chat: self.retreat.concessions.as_chat,
            idle_timeout: limits.map_or_else(|| settings.idle_timeout(), |limits| limits.idle_timeout),
            deadline: None,
            allowance: limits.map(|limits| Allowance {
                budget: limits.budget - self.execution.tally().counted,
                max_output: limits.max_output_tokens.into(),
            }),
        };
        let outcome = job.gateway.upstream.call(&ask, &mut self.execution, &mut watcher).await;
        (outcome, watcher.has_shown())
    }

    /// Without its record, a reply's id leads to its first round, whose call to Sublet's tool has no result.
    fn has_lost_its_record(&self, failure: &Failure) -> bool {
        failure.is_refusal()
            && self.job.caller.key.delegation.enabled
            && self.request.previous_reply.as_ref().is_some_and(|id| self.job.tenant.unseal(id).is_some())
            && (failure.mentions(&["no tool output found"])
                || failure.mentions(&["no tool call found"]) && self.answers_lent_call())
    }

    fn answers_lent_call(&self) -> bool {
        let mut ids = (0..self.request.messages.len()).flat_map(|index| self.request.calls_of(index));
        ids.any(|id| self.thread.scope().minted_for(&id).is_some())
    }

    fn cannot_continue(&self, failure: Failure) -> Failure {
        let mut message = "`previous_response_id` names a response that Sublet can no longer continue, since its \
                           hidden rounds have expired. Send the whole conversation instead."
            .to_owned();
        // After a lent call, the call that the provider misses is sure to be a hidden one.
        if !self.answers_lent_call() {
            message += &format!(" Or else `input` lacks the result of one of its calls: {}", failure.refusal);
        }
        let refusal = Refusal::new(StatusCode::BAD_REQUEST, "previous_response_not_found", message);
        Failure { refusal, body: None, ..failure }
    }

    /// Sets the first round up again with less of Sublet's in it, if that could help.
    fn give_way(&mut self, failure: Failure, form: Form, model: &Arc<Model>) -> Result<(), Failure> {
        let reason = if failure.is_untranslatable() { "untranslatable" } else { "provider_refused" };
        let has_added = !self.injection.tools.is_empty() || self.restored.has_thread;
        // If a fallback refused, the models before it are busy or down.
        if failure.is_refusal() {
            self.model = model.clone();
        }
        self.retreat.give_way(failure, form, model, has_added)?;
        if self.retreat.concessions.adds_nothing {
            let view = View { note_prefixes: &[], set_aside_tokens: None, lens: &self.cast.lens };
            self.restored = self.thread.as_it_came(&view);
            self.injection = Injection::none(reason);
            self.announce_tools();
        }
        Ok(())
    }

    fn note_round(
        &mut self,
        mut answer: Answer,
        usage: Usage,
        reply_id: Vec<u8>,
        model: Arc<Model>,
        finish: &Finish,
    ) -> Arc<Answer> {
        self.usage = Usage {
            output: self.usage.output + usage.output,
            reasoning: self.usage.reasoning + usage.reasoning,
            ..usage
        };
        self.model = model;
        let is_hidden = |call: &Call| self.injection.names.contains(&call.name.as_str());
        // A call that was cut short is not run, and cannot be replayed.
        if *finish != Finish::Stop && answer.calls.iter().any(is_hidden) {
            answer.calls.retain(|call| !is_hidden(call));
            answer.native = Default::default();
            self.outlet.lock().is_all_relayed = false;
        }
        let answer = Arc::new(answer);
        self.add(Message::Assistant(answer.clone()));
        self.last = Some(LastRound { answer: answer.clone(), reply_id, delivered: self.restored.history.settled() });
        answer
    }

    /// Adds to what the main model reads, now and in later turns.
    pub fn add(&mut self, message: Message) {
        self.record.messages.push(message.clone());
        self.restored.history.add(message);
    }

    /// Most requests never need one, so it is made at first use.
    pub fn ensure_crew(&mut self) {
        let site = || Site {
            stage: Some(self.outlet),
            thread: Some(self.thread),
            can_lend: self.request.choice != Choice::Restricted,
            ..self.job.site(Some(&self.cast.model))
        };
        self.crew.get_or_insert_with(|| Box::new(Crew::new(site(), self.record.spent.dispatches)));
        self.outlet.start_working();
    }

    fn fail(self, mut failure: Failure) -> Failure {
        if let Some(refusal) = failure.own_refusal() {
            failure = refusal.into();
        }
        // The provider's own words could quote the prompt, and these rows hold no text.
        let reason =
            format!("{} {}", failure.refusal.status.as_u16(), failure.cause.provider_fault().unwrap_or("refused"));
        match failure.cause {
            Cause::Refused if self.execution.is_blank() => self.execution.discard(),
            _ => self.execution.end(Status::Failed, Some(&reason)),
        }
        failure
    }
}
