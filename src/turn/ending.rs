//! The end of a reply: guardrails' last word, its usage, and the record of what it hid.

use std::collections::VecDeque;
use std::sync::Arc;

use http::StatusCode;

use super::Job;
use super::outlet::Outlet;
use super::rounds::Turn;
use crate::agents::{Blocked, Crew, Level};
use crate::config::{Agent, Api, UsageView};
use crate::credits::Execution;
use crate::store::{Id, Status};
use crate::threads::{Continuation, Record, Thread, Transcript};
use crate::wire::json::{as_str, unescape};
use crate::wire::{Answer, Ending, Entry, Finish, Message, Refusal, Role, Text, Usage};

/// What must be in the store before the client gets the end of its reply.
pub struct Saving {
    shown: Message,
    continued_by: Option<String>,
    referenced_by: Option<String>,
    record: Record,
    transcripts: Vec<(Id, Transcript)>,
    documents: Vec<Message>,
}

impl Saving {
    pub async fn save(self: Box<Self>, thread: &mut Thread<'_>) {
        let (continued_by, referenced_by) = (self.continued_by.as_deref(), self.referenced_by.as_deref());
        thread.save(&self.shown, continued_by, referenced_by, self.record, self.transcripts, &self.documents).await;
    }
}

/// Sends what guardrails have held back, if they pass it. False if the client is not to get the reply as it was.
/// An error says why a judge could not be called.
pub async fn release(
    outlet: &Outlet,
    job: &Job,
    agent: Option<&Agent>,
    crew: &Crew<'_>,
    level: Level<'_>,
) -> Result<bool, Refusal> {
    let (held, reasoning) = {
        let reply = &mut outlet.lock().reply;
        (reply.close_screens(), reply.held_reasoning())
    };
    let ruled = match held {
        Ok(held) => {
            let labels: Vec<_> =
                held.calls.iter().flat_map(|call| [&call.name, as_str(&call.extra.0)]).map(Text::from).collect();
            let texts = [&reasoning, &held.text, &held.refusal]
                .into_iter()
                .chain(held.calls.iter().map(|call| &call.arguments))
                .chain(&labels);
            let rules = job.gateway.config.guardrails_for(agent);
            crew.passes_judges(&Text::join(texts).decode(), &rules, level).await.map(|passes| passes.then_some(held))
        }
        Err(blocked) => Err(blocked),
    };
    match &ruled {
        Ok(Some(held)) => outlet.lock().reply.release(&reasoning, held),
        Ok(None) => {
            outlet.lock().reply.release(&Text::default(), &Answer { text: "[redacted]".into(), ..Answer::default() })
        }
        Err(Blocked { unjudged: Some(refusal), .. }) => return Err(refusal.clone()),
        Err(blocked) => {
            job.tab.credits.metrics.refused("guardrail");
            tracing::info!(request_id = %job.tab.request_id, "{blocked}");
        }
    }
    Ok(matches!(ruled, Ok(Some(_))))
}

/// The ending of a reply that is not one relayed round. `usage` is the main model's.
pub fn ending(job: &Job, outlet: &Outlet, finish: Finish, usage: Usage) -> Ending {
    let reply = &outlet.lock().reply;
    let usage = if job.caller.key.usage == UsageView::Billed { job.tab.billed() } else { usage };
    Ending {
        finish,
        has_calls: reply.has_shown_calls(),
        untouched: false,
        usage,
        bill: Some(job.tab.bill(!reply.is_guarded())),
    }
}

/// Logs the request's own execution.
pub fn end_by(execution: Execution, finish: &Finish) {
    match finish {
        Finish::Stop => execution.end(Status::Ok, None),
        Finish::Filtered => execution.end(Status::Refused, Some(finish.as_str())),
        Finish::Length | Finish::Other(_) => execution.end(Status::Partial, Some(finish.as_str())),
    }
}

impl Turn<'_> {
    /// Holds a named agent's whole answer to its schema. The client gets the text as it is, so a code fence is a miss.
    pub fn check_output(&self, answer: &Answer, finish: &Finish) -> Result<(), Refusal> {
        let Some(schema) = self.cast.agent.as_ref().and_then(|agent| agent.output_schema.as_ref()) else {
            return Ok(());
        };
        let is_answer = *finish == Finish::Stop && answer.calls.is_empty() && answer.refusal.is_empty();
        if !is_answer || self.request.sets_format() || self.request.detached_by.is_some() {
            return Ok(());
        }
        schema.parse(&answer.text.decode()).map(drop).map_err(|problem| {
            // The problem can quote names that the model wrote, which no judge has read.
            let detail = if self.outlet.lock().reply.is_guarded() { ".".into() } else { format!(": {problem}") };
            let message = format!("The agent's answer does not fit its schema{detail}");
            Refusal::new(StatusCode::BAD_GATEWAY, "invalid_output", message)
        })
    }

    pub async fn pass_guardrails(&mut self, finish: Finish) -> Result<Finish, Refusal> {
        self.ensure_crew();
        let Some(crew) = &self.crew else { return Ok(finish) };
        let passed =
            release(self.outlet, self.job, self.cast.agent.as_deref(), crew, Level::under(&self.execution)).await;
        if passed == Ok(true) {
            return Ok(finish);
        }
        for run in
            self.record.paused.iter_mut().flat_map(|paused| &mut paused.batches).flat_map(|batch| &mut batch.runs)
        {
            crew.cancel(run, "A guardrail blocked the reply.", &self.execution.span);
        }
        passed.and(Ok(Finish::Filtered))
    }

    pub fn conclude(mut self, finish: Finish) -> (Ending, Option<Box<Saving>>) {
        let (is_relayed, has_calls) = {
            let state = self.outlet.lock();
            (state.is_all_relayed && state.begun_calls == 1 && self.crew.is_none(), state.reply.has_shown_calls())
        };
        self.usage.output += self.crew.as_ref().map_or(0, |crew| crew.channel_tokens());
        let is_kept = !self.job.options.dry_run && finish != Finish::Filtered && self.request.choices == 1;
        let saving = if is_kept { self.saving(is_relayed) } else { None };
        match &finish {
            _ if self.last.is_none() && self.execution.is_blank() => self.execution.discard(),
            finish => end_by(self.execution, finish),
        }
        let ending = match is_relayed {
            true => Ending { finish, has_calls, untouched: true, usage: self.usage, bill: None },
            false => ending(self.job, self.outlet, finish, self.usage),
        };
        (ending, saving)
    }

    /// `None` for the usual reply, which the client can send back whole.
    fn saving(&mut self, is_relayed: bool) -> Option<Box<Saving>> {
        let has_signatures =
            |answer: &Answer| !answer.native.is_empty() || answer.calls.iter().any(|call| !call.extra.is_empty());
        let is_signed = self.last.as_ref().is_some_and(|last| has_signatures(&last.answer));
        // A Responses client loses nothing, but only a record says which model its reasoning may go back to.
        let may_lose_them = !is_relayed
            || match self.request.api.kind() {
                Api::Responses => self.restored.has_delegated,
                _ => self.model.provider.flavor.keeps_reasoning,
            };
        let is_stored = self.request.is_stored();
        let hides = self.record.messages.len() > 1
            || self.record.paused.is_some()
            || self.restored.ends_in.is_some() && is_stored
            // One provider cannot resolve a reference to another's item.
            || self.has_changed_provider() && is_stored
            || may_lose_them && is_signed;
        let leads_on = is_stored
            && (hides || !is_relayed || self.restored.continuation.is_some() || !self.restored.documents.is_empty());
        // The client takes a fallback's reasoning for the model's own, and sends it back there. A chain sends nothing.
        let hides = hides || is_signed && self.model.name != self.cast.model.name;
        // An equal reply that drew on private tools must find this one in its way, so that both are forgotten.
        let exclusive = self.is_exclusive();
        let marks_its_place = exclusive
            || self.request.offers_hosted_tool
            || !self.job.caller.key.mcp.is_empty() && self.job.caller.key.delegation.enabled;
        if !(hides || leads_on || marks_its_place) {
            return None;
        }
        let mut record = Record { exclusive, ..std::mem::take(&mut self.record) };
        if hides {
            self.take_in_open_reply(&mut record);
            record.redacted = self.outlet.lock().reply.redacted_calls().to_vec();
        } else {
            record.messages.clear();
        }
        record.nonce();
        record.continuation = leads_on.then(|| self.continuation());
        let stored = record.continuation.as_ref().map_or(0, |continuation| continuation.documents.len());
        let reply = &self.outlet.lock().reply;
        Some(Box::new(Saving {
            shown: Message::Assistant(Arc::new(reply.shown())),
            continued_by: reply.writer.continuation_id().filter(|_| leads_on),
            referenced_by: reply.writer.reference().filter(|_| hides),
            record,
            transcripts: self.crew.take().map(|crew| crew.into_transcripts()).unwrap_or_default(),
            documents: self.restored.documents.drain(..).skip(stored).map(|(whole, _)| whole).collect(),
        }))
    }

    fn has_changed_provider(&self) -> bool {
        self.model.provider.index != self.cast.model.provider.index
    }

    fn is_exclusive(&self) -> bool {
        let is_hosted = |message: &Message| matches!(message, Message::Assistant(round) if self.request.api.used_hosted_tool(round));
        self.restored.exclusive
            || self.crew.as_ref().is_some_and(|crew| crew.has_used_servers())
            || self.request.has_hosted_items
            || self.record.messages.iter().any(is_hosted)
    }

    /// A reply that comes back joined to the message before it has one record, which must stand for both.
    fn take_in_open_reply(&self, record: &mut Record) {
        // A reply that wakes sub-agents follows their round, which is in an earlier record.
        let resumes = record.reopens || record.paused.as_ref().is_some_and(|paused| paused.round != record.nonce);
        let Some(open) = self.request.api.open_reply(self.request).filter(|_| !resumes) else { return };
        match &self.restored.ends_in {
            Some(earlier) => {
                let sequel = self.request.messages.last().and_then(|last| earlier.sequel(self.request, last));
                record.messages.splice(..0, sequel);
                record.joins = true;
            }
            None => record.messages.insert(0, open),
        }
    }

    fn continuation(&self) -> Continuation {
        let mut continuation = match &self.last {
            Some(last) => {
                let answer = Arc::new(Answer { calls: last.answer.calls.clone(), ..Answer::default() });
                let reply = Some(unescape(&last.reply_id).into_owned());
                let documents =
                    self.restored.continuation.iter().flat_map(|earlier| earlier.documents.clone()).collect();
                let fallback = self.has_changed_provider().then(|| self.model.name.clone());
                Continuation { reply, fallback, answer, documents, ..Continuation::default() }
            }
            None => self
                .restored
                .continuation
                .clone()
                .unwrap_or_else(|| Continuation { reply: self.cast.previous_reply.clone(), ..Continuation::default() }),
        };
        let messages = |entry: &Entry| match entry {
            Entry::Own(message) => vec![message.clone()],
            // What has no place among the items, such as `instructions`, is sent anew with each request.
            Entry::Client(run) => run
                .clone()
                .filter(|index| !self.request.messages[*index].span.is_empty())
                .map(|index| self.request.message(index))
                .filter(|message| !matches!(message, Message::System(text) if text.is_empty()))
                .collect(),
            Entry::Shared => Vec::new(),
        };
        let delivered = self.last.as_ref().map_or(0, |last| last.delivered);
        // What is inherited usually stands at the front, and is taken from there.
        let mut undelivered: VecDeque<_> = self.restored.history.so_far().skip(delivered).flat_map(messages).collect();
        // A long pause would otherwise store what waits for the main model again with every reply.
        let inherited = self.restored.continuation.as_ref().filter(|_| self.last.is_none() && !self.has_replies());
        continuation.adds_to_previous = inherited.is_some();
        for message in inherited.iter().flat_map(|inherited| &inherited.undelivered) {
            if let Some(place) = undelivered.iter().position(|own| own == message) {
                undelivered.remove(place);
            }
        }
        continuation.undelivered = undelivered.into();
        continuation
    }

    fn has_replies(&self) -> bool {
        self.request.messages.iter().any(|seen| seen.role == Role::Assistant)
    }
}
