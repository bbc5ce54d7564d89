//! What happens between rounds: the main model's calls to Sublet's tools, and sub-agents that pause and wake.

use std::sync::Arc;

use serde_json::json;

use super::rounds::Turn;
use crate::agents::{Level, Material, Stage, Terms, split_budget};
use crate::store::Tokens;
use crate::threads::{Batch, Paused, Spent, Waiting};
use crate::upstream::Failure;
use crate::wire::json::Json;
use crate::wire::{Allowed, Answer, Call, Choice, Entry, Finish, Message, Text, Usage};

/// The most calls that the Node SDK takes in one reply.
const MAX_CALLS_IN_A_REPLY: usize = 128;

impl Turn<'_> {
    /// Answers a round's calls to Sublet's tools. Returns how the reply ends, or `None` for another round.
    pub async fn hand_over(&mut self, answer: &Arc<Answer>) -> Option<Finish> {
        self.record.has_delegated = true;
        self.ensure_crew();
        self.execution.checkpoint();
        let may_call =
            self.injection.off.is_none() && self.request.choice == Choice::Auto && self.allowed() == Allowed::All;
        let (mut batches, mut has_recalled) = (Vec::new(), false);
        for call in &answer.calls {
            let problem = match self.injection.names.iter().position(|name| *name == call.name) {
                None => continue,
                Some(place) if !may_call || place >= self.injection.tools.len() => {
                    "This tool cannot be used now. Go on without it.".to_owned()
                }
                Some(0) => match self.plan(call, answer).await {
                    Ok(batch) => {
                        batches.push(batch);
                        continue;
                    }
                    Err(problem) => problem,
                },
                Some(_) => match self.recall(call) {
                    Ok(document) => {
                        has_recalled = true;
                        self.add(Message::result(&call.id, document));
                        continue;
                    }
                    Err(problem) => problem,
                },
            };
            self.add(Message::problem(&call.id, &problem));
        }
        let is_fruitful = has_recalled || batches.iter().any(|batch| !batch.has_ended());
        self.fruitless = if is_fruitful { 0 } else { self.fruitless + 1 };
        let left = self.job.caller.key.delegation.turn_budget - self.record.spent.budget;
        split_budget(&mut batches, left, self.request.max_output);
        self.carry_on(answer, batches, None).await
    }

    /// Wakes the sub-agents that the last reply left paused, or cancels them.
    pub async fn resume(&mut self, waiting: Box<Waiting>) -> Option<Finish> {
        let Waiting { answer, mut paused, results, notes, interrupted } = *waiting;
        let Tokens { input, cached_input, cache_write, .. } = paused.context;
        self.usage = Usage { input, cached_input, cache_write, ..Usage::default() };
        self.ensure_crew();
        let (crew, span) = (self.crew.as_ref()?, &self.execution.span);
        crew.read_rules().await;
        crew.deliver(&mut paused.batches, &results, &notes, span).await;
        let reason = match self.injection.off {
            _ if interrupted => Some("The user sent a new message."),
            _ if !crew.knows_rules() => Some("The client's system messages can no longer be found."),
            None | Some("tool_choice") => None,
            Some(_) => Some("Delegation is off for this request."),
        };
        if let Some(reason) = reason {
            paused.batches.iter_mut().flat_map(|batch| &mut batch.runs).for_each(|run| crew.cancel(run, reason, span));
        }
        let finish = self.carry_on(&answer, paused.batches, Some(paused.round)).await;
        if interrupted {
            // What they spent belongs to the turn that has ended.
            self.record.spent = Spent::default();
        }
        finish.filter(|_| reason.is_none())
    }

    /// Runs a round's batches as far as they go. `paused_round` names the record that holds the round, if another does.
    async fn carry_on(
        &mut self,
        answer: &Arc<Answer>,
        mut batches: Vec<Batch>,
        paused_round: Option<u64>,
    ) -> Option<Finish> {
        let crew = self.crew.as_ref()?;
        if !batches.iter().all(Batch::has_ended) {
            crew.advance(&mut batches, Level::under(&self.execution)).await;
        }
        self.record.spent.dispatches = crew.dispatches();
        if self.outlet.lock().reply.blocked().is_some() {
            batches
                .iter_mut()
                .flat_map(|batch| &mut batch.runs)
                .for_each(|run| crew.cancel(run, "A guardrail blocked the reply.", &self.execution.span));
            return Some(Finish::Filtered);
        }
        if !batches.iter().all(Batch::has_ended) {
            self.pause(batches, paused_round);
            return Some(Finish::Stop);
        }

        let runs = || batches.iter().flat_map(|batch| &batch.runs);
        let is_all_heard = batches.len() == answer.calls.len() && runs().all(|run| run.channel.is_some());
        let text = (is_all_heard && !self.request.demands_a_call() && batches.iter().all(Batch::has_succeeded))
            .then(|| Text::join(&batches.iter().flat_map(|batch| crew.successes(batch)).collect::<Vec<_>>()))
            .filter(|text| !text.is_empty());
        let is_answered = text.is_some();
        let met_clients_limit = runs().any(|run| {
            run.channel.is_some_and(|channel| channel.has_clients_limit && channel.shown)
                && run.end().is_some_and(|end| end.cut_by_length)
        });
        let report = |batch: &Batch| if is_answered { crew.receipt(batch) } else { crew.report(batch) };
        let mut messages: Vec<_> =
            batches.iter().map(|batch| Message::result(&batch.call_id, report(batch).to_string())).collect();
        messages.extend(text.map(|text| Message::Assistant(Arc::new(Answer { text, ..Answer::default() }))));
        self.record.spent.budget += batches.iter().map(Batch::spent).sum::<i64>();
        if paused_round.is_some() {
            self.record.reopens = true;
            self.record.messages.push(Message::Assistant(answer.clone()));
            if !self.restored.history.awaits(answer) {
                self.restored.history.add(Message::Assistant(answer.clone()));
            }
        }
        messages.into_iter().for_each(|message| self.add(message));
        let waits_for_client = self.outlet.lock().reply.sent.has_calls();
        if met_clients_limit && !waits_for_client {
            Some(Finish::Length)
        } else {
            (is_answered || waits_for_client).then_some(Finish::Stop)
        }
    }

    fn pause(&mut self, mut batches: Vec<Batch>, paused_round: Option<u64>) {
        let (scope, nonce, mut calls) = (self.thread.scope(), self.record.nonce(), Vec::new());
        let reply = &mut self.outlet.lock().reply;
        let limit = if self.request.parallel_calls {
            MAX_CALLS_IN_A_REPLY.saturating_sub(reply.sent.call_count()).max(1)
        } else {
            1
        };
        if let Some(crew) = &self.crew {
            crew.lend(&mut batches, limit, &|index| scope.mint(nonce, index), &mut calls);
        }
        calls.iter().for_each(|call| reply.lend(call));
        let Usage { input, cached_input, cache_write, .. } = self.usage;
        let context = Tokens { input, cached_input, cache_write, output: 0 };
        self.record.paused = Some(Paused { round: paused_round.unwrap_or(nonce), context, batches });
    }

    async fn plan(&self, call: &Call, round: &Arc<Answer>) -> Result<Batch, String> {
        let team = self.cast.agent.as_ref().map_or(&self.job.caller.key.delegation.team, |agent| &agent.team);
        let material = || self.material(round);
        let terms = Terms { team, is_a_models: true, may_use_channel: true, material: &material, ..Terms::PLAIN };
        self.crew.as_ref().ok_or("There are no sub-agents here.")?.plan_call(call, &terms).await
    }

    /// The conversation as the main model has read it, up to `round`, and with its documents whole.
    fn material(&self, round: &Arc<Answer>) -> Material {
        let documents = &self.restored.documents;
        let mut material = Material {
            documents: documents.iter().map(|(whole, _)| whole.clone()).collect(),
            is_partial: self.request.previous_reply.is_some(),
            ..Material::default()
        };
        for entry in self.restored.history.so_far() {
            match entry {
                Entry::Own(Message::Assistant(answer)) if Arc::ptr_eq(answer, round) => break,
                Entry::Own(Message::System(_)) | Entry::Shared => {}
                Entry::Own(message) => {
                    material.latest =
                        matches!(message, Message::User(_)).then_some(material.messages.len()).or(material.latest);
                    let whole =
                        documents.iter().find(|(_, stand_in)| stand_in == message).map_or(message, |(whole, _)| whole);
                    material.messages.push(whole.clone());
                }
                Entry::Client(run) => {
                    for index in run.clone() {
                        material.latest =
                            (self.restored.asked == Some(index)).then_some(material.messages.len()).or(material.latest);
                        material.messages.extend(
                            Some(self.request.message(index)).filter(|message| !matches!(message, Message::System(_))),
                        );
                    }
                }
            }
        }
        material
    }

    fn recall(&self, call: &Call) -> Result<Text, String> {
        let (arguments, documents) = (call.arguments.decode(), &self.restored.documents);
        let handle = Json::parse(arguments.as_bytes()).unwrap_or_default().get("handle").string().unwrap_or_default();
        let number = handle.strip_prefix("doc-").and_then(|number| number.parse::<usize>().ok());
        let document = number.and_then(|number| documents.get(number.checked_sub(1)?)).map(|(whole, _)| whole.text());
        let document = document
            .ok_or_else(|| format!("`handle` must be like doc-1, and {} documents are set aside.", documents.len()))?;
        let is_it =
            |entry: &Entry| matches!(entry, Entry::Own(result @ Message::Result { .. }) if result.text() == document);
        if self.restored.history.so_far().any(is_it) {
            Err(format!("You have recalled {handle} already, above."))
        } else {
            Ok(document)
        }
    }

    /// For a dry run: the reply is what the round's calls would have started.
    pub async fn show_plan(&mut self, answer: &Arc<Answer>) -> Result<Finish, Failure> {
        self.ensure_crew();
        let (mut batches, mut problems, mut plan) = (Vec::new(), Vec::new(), Vec::new());
        for call in answer.calls.iter().filter(|call| self.injection.names.first() == Some(&call.name.as_str())) {
            match self.plan(call, answer).await {
                Ok(batch) => batches.push(batch),
                Err(problem) => problems.push(problem),
            }
        }
        split_budget(
            &mut batches,
            self.job.caller.key.delegation.turn_budget - self.record.spent.budget,
            self.request.max_output,
        );
        for (batch, crew) in batches.iter().zip(self.crew.iter().cycle()) {
            match crew.forecast(batch).await {
                Ok(entries) => plan.extend(entries),
                Err(problem) => problems.push(problem),
            }
        }
        let text = if problems.is_empty() { json!({"plan": plan}) } else { json!({"plan": plan, "errors": problems}) };
        self.outlet.begin_section();
        self.outlet.say(Text::from(text.to_string()).bytes()).map_err(crate::wire::Refusal::from)?;
        Ok(Finish::Stop)
    }
}
