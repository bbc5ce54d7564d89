//! One run, from wherever it was left: a call to its model, the tools that the model asks for, and again.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::SemaphorePermit;

use super::Crew;
use super::channel::Seat;
use super::fan_out::Level;
use super::step::Step;
use crate::config::{Agent, Limits};
use crate::credits::{Execution, Tally};
use crate::store::{Id, Nanos, Status};
use crate::threads::{Batch, Brief, End, Run, State, Transcript};
use crate::wire::{Message, Part, Size, Text};

/// A run while it is being driven.
pub(super) struct Running<'r> {
    pub crew: &'r Crew<'r>,
    pub agent: &'r Agent,
    pub handle: Id,
    pub start: usize,
    pub limits: Limits,
    pub is_channel: bool,
    pub competes: bool,
    /// Where its text goes as it is written.
    pub seat: Option<Seat<'r>>,
    pub level: Level<'r>,
    pub execution: Execution<'r>,
    pub state: &'r mut State,
    pub passed_down: &'r mut Nanos,
}

impl Crew<'_> {
    /// Returns once the run has ended or waits for the client.
    pub(super) async fn run(&self, run: &mut Run, seat: Option<Seat<'_>>, level: Level<'_>) {
        match &run.state {
            State::Ended(_) => return,
            State::Waiting { lent, batches } if !lent.is_empty() && batches.is_empty() => return,
            _ => {}
        }
        let slot = self.slot(&level).await;
        // Boxed after the wait, so that a long queue holds little memory.
        Box::pin(self.drive(run, seat, level, slot)).await;
    }

    pub(super) async fn slot<'s>(&'s self, level: &Level<'s>) -> Option<SemaphorePermit<'s>> {
        level.slots.unwrap_or(&self.slots).acquire().await.ok()
    }

    async fn drive(&self, run: &mut Run, seat: Option<Seat<'_>>, level: Level<'_>, slot: Option<SemaphorePermit<'_>>) {
        let Some(agent) = self.config().agents.get(&*run.agent) else {
            return self.abandon(run, End::new(Status::Failed, "Its agent is no longer configured."), level.span);
        };
        let (worker, brief, tab) = (self.worker(run), run.brief.take(), self.site.tab);
        let tally = run.tally.get_or_insert_with(|| Tally::child(tab, &level.parent));
        let handle = *run.handle.get_or_insert(tally.id);
        let mut execution = Execution::open(tab, tally, worker, level.span);
        self.busy.lock().insert(handle);
        if let Some(brief) = brief {
            self.amend_rules(handle, run.channel.is_some());
            run.start = self.begin(handle, &brief);
            let detail = execution.detail();
            (detail.task, detail.briefing) = (Some(brief.task), brief.logged_briefing.as_deref().map(str::to_owned));
            detail.phase = level.phase.map(str::to_owned);
            execution.checkpoint();
            self.progress(execution.tally(), &run.agent, &run.title, &level, Status::Running);
            if level.depth >= 5 && !level.is_own_question() {
                tracing::warn!(request_id = %tab.request_id, depth = level.depth, "sub-agents are deeply nested");
            }
        }
        let (start, limits, is_channel) = (run.start, run.limits, run.channel.is_some());
        let (state, passed_down) = (&mut run.state, &mut run.passed_down);
        let mut running = Running {
            crew: self,
            agent,
            handle,
            start,
            limits,
            is_channel,
            competes: run.competes,
            seat,
            level,
            execution,
            state,
            passed_down,
        };
        let Some(end) = running.work(slot).await else { return running.execution.pause() };
        let end = running.conclude(end).await;
        self.progress(running.execution.tally(), &run.agent, &run.title, &level, end.status);
        let Running { execution, state, .. } = running;
        execution.end(end.status, end.reason.as_deref());
        self.busy.lock().remove(&handle);
        *state = State::Ended(end);
    }

    /// Adds the task to the sub-agent's transcript, and returns its place there.
    fn begin(&self, handle: Id, brief: &Brief) -> usize {
        let mut transcripts = self.transcripts.lock();
        let fresh = || Transcript::new(brief.opening.clone());
        let messages = &mut transcripts.entry(handle).or_insert_with(fresh).messages;
        messages.push(Message::User([&brief.added[..], &[Part::Text(brief.task.as_str().into())]].concat()));
        messages.len() - 1
    }

    pub(super) fn progress(&self, tally: &Tally, agent: &str, task: &str, level: &Level, status: Status) {
        let Some(stage) = self.site.stage else { return };
        let event = if status == Status::Running { "started" } else { "ended" };
        stage.progress(&|| {
            json!({
                "event": event, "id": tally.id.to_string(), "agent": agent, "task": task,
                "depth": (!level.is_own_question()).then_some(level.depth),
                "phase": level.phase, "status": status, "credits": self.config().credits(tally.cost),
            })
        });
    }
}

impl<'r> Running<'r> {
    /// `None` if it waits for the client.
    async fn work<'s>(&mut self, mut slot: Option<SemaphorePermit<'s>>) -> Option<End>
    where
        'r: 's,
    {
        loop {
            if let State::Waiting { lent, batches } = &mut *self.state {
                if !batches.is_empty() {
                    // A parent holds no slot while it waits, so nesting cannot deadlock.
                    slot = None;
                    self.execution.checkpoint();
                    let (parent, span) = (self.execution.tally().as_parent(), &self.execution.span);
                    self.crew.advance(batches, Level { parent, span, depth: self.level.depth + 1, ..self.level }).await;
                    for batch in batches.extract_if(.., |batch| Batch::has_ended(batch)) {
                        *self.passed_down += batch.spent();
                        self.crew
                            .append(self.handle, Message::result(&batch.call_id, self.crew.report(&batch).to_string()));
                    }
                }
                if !lent.is_empty() || !batches.is_empty() {
                    return None;
                }
                *self.state = State::Ready;
                if self.is_going_in_circles() {
                    let times = self.limits.max_identical_calls;
                    return Some(End::new(
                        Status::Partial,
                        format!("It made the same call with the same result {times} times."),
                    ));
                }
                self.crew.amend_rules(self.handle, self.is_channel);
            }
            if slot.is_none() {
                slot = self.crew.slot(&self.level).await;
            }
            if let Step::Ended(end) = self.step().await {
                return Some(end);
            }
        }
    }

    /// Reads what this execution has added to the transcript.
    pub fn with_messages<T>(&self, read: impl FnOnce(&[Message]) -> T) -> T {
        read(&self.crew.transcripts.lock()[&self.handle].messages[self.start..])
    }

    pub fn budget_left(&self) -> Nanos {
        self.limits.budget - self.execution.tally().counted - *self.passed_down
    }

    /// Whether a call of the last step has now had the same arguments and result too often.
    fn is_going_in_circles(&self) -> bool {
        self.with_messages(|messages| {
            let steps = messages.chunk_by(|_, next| !matches!(next, Message::Assistant(_)));
            let exchanges: Vec<Vec<_>> = steps.map(exchanges_of).collect();
            let times = |exchange| exchanges.iter().flatten().filter(|other| *other == exchange).count();
            exchanges.last().is_some_and(|last| {
                last.iter().any(|exchange| times(exchange) >= self.limits.max_identical_calls as usize)
            })
        })
    }

    /// Logs its text, and settles what its result is.
    async fn conclude(&mut self, mut end: End) -> End {
        let is_live = self.seat.is_some();
        let (mut text, calls) = self.with_messages(|messages| {
            let calls = answers(messages).flat_map(|answer| &answer.calls);
            let calls: Vec<_> =
                calls.map(|call| json!({"name": call.name, "arguments": call.arguments.decode()})).collect();
            (result_in(messages, end.status == Status::Ok && !is_live), calls)
        });
        text = end.text.clone().unwrap_or(text);
        let detail = self.execution.detail();
        detail.result = Some(text.decode().into_owned());
        detail.tool_calls = (!calls.is_empty()).then(|| Value::from(calls).to_string());

        let rules = self.crew.config().guardrails.iter().filter(|rule| self.agent.guardrails.contains(&rule.name));
        let rules: Vec<_> = rules.filter(|_| !self.level.is_own_question()).collect();
        if !rules.is_empty() {
            let level = Level { parent: self.execution.tally().as_parent(), span: &self.execution.span, ..self.level };
            if let Some(reason) = &mut end.reason {
                *reason = self.crew.check_reason(reason, end.status, &rules, level).await;
            }
            match self.crew.check(&text.decode(), &rules, level).await {
                Ok(checked) => text = end.text.insert(checked.into()).clone(),
                Err(blocked) => {
                    let refused = End::new(Status::Refused, blocked.to_string());
                    return End { text: Some(Text::default()), refusal: blocked.unjudged, ..refused };
                }
            }
        }
        if let Some(cut) = cut_to_fit(&text, &self.limits) {
            end.text = Some(cut);
            if end.status == Status::Ok {
                let reason = format!("Its result was cut to about {} tokens.", self.limits.max_result_tokens);
                (end.status, end.reason) = (Status::Partial, Some(reason));
            }
        }
        end
    }
}

pub fn answers(messages: &[Message]) -> impl DoubleEndedIterator<Item = &Arc<crate::wire::Answer>> {
    messages.iter().filter_map(|message| if let Message::Assistant(answer) = message { Some(answer) } else { None })
}

/// An execution's last words, or all of them.
pub fn result_in(messages: &[Message], last_only: bool) -> Text {
    let mut texts = answers(messages).map(|answer| &answer.text).filter(|text| !text.is_empty());
    if last_only { texts.next_back().cloned().unwrap_or_default() } else { Text::join(texts) }
}

/// The start of a result that is over its limit.
pub fn cut_to_fit(result: &Text, limits: &Limits) -> Option<Text> {
    let (whole, room) = (result.decode(), limits.max_result_tokens as usize * Size::BYTES_PER_TOKEN);
    (whole.len() > room).then(|| whole[..whole.floor_char_boundary(room)].into())
}

/// Each call of one step, with its result.
fn exchanges_of(step: &[Message]) -> Vec<(&str, &Text, &[Part])> {
    let result =
        |id: &str| step.iter().find(|message| matches!(message, Message::Result { call_id, .. } if call_id == id));
    let calls = answers(step).flat_map(|answer| &answer.calls);
    calls.filter_map(|call| Some((call.name.as_str(), &call.arguments, result(&call.id)?.parts()))).collect()
}
