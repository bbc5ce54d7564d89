//! One step of a run: a call to its model, and what is done about the tools that the model asks for.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::fan_out::Level;
use super::lending::unavailable;
use super::listener::Listener;
use super::opening::Material;
use super::order::Order;
use super::plan::{Terms, split_budget};
use super::prefix::prompt_of;
use super::results::unfenced;
use super::runner::{Running, answers};
use super::stops::cut_at_stop;
use super::{Crew, effort_of};
use crate::alarm::now;
use crate::store::Status;
use crate::threads::{End, Lent, Opening, Source, State};
use crate::tools::Content;
use crate::trace::Span;
use crate::upstream::{Allowance, Ask, Cause, Failure, Outcome, Standing};
use crate::wire::{Answer, Call, Finish, Message, Part, Prompt};

const MAX_SERVER_CALLS_AT_ONCE: usize = 8;

pub enum Step {
    /// Its state says what it waits for, if anything.
    Continues,
    Ended(End),
}

impl Running<'_> {
    pub async fn step(&mut self) -> Step {
        let (opening, steps) = (self.opening(), self.with_messages(|messages| answers(messages).count()) as u32 + 1);
        let Outcome { mut answer, end, .. } = match self.call(&opening).await {
            Ok(outcome) => outcome,
            Err(end) => return Step::Ended(end),
        };
        let refusal = std::mem::take(&mut answer.refusal);
        let is_whole = matches!(end, Ok(Finish::Stop));
        // Calls that were cut short are not run, and reasoning without its signature cannot be sent back.
        let answer = Arc::new(if is_whole { answer } else { Answer { text: answer.text, ..Answer::default() } });
        if !answer.text.is_empty() || !answer.calls.is_empty() {
            self.crew.append(self.handle, Message::Assistant(answer.clone()));
        }
        Step::Ended(match end {
            Err(failure) => End { refusal: failure.own_refusal(), ..self.failed(&failure) },
            Ok(_) if !refusal.is_empty() => End::new(Status::Refused, refusal.decode()),
            Ok(Finish::Filtered) => End::new(Status::Refused, "The provider's content filter stopped it."),
            Ok(Finish::Length) => {
                End { cut_by_length: true, ..End::new(Status::Partial, "It reached its output limit or its budget.") }
            }
            Ok(Finish::Other(reason)) => End::new(Status::Partial, format!("The provider stopped it: {reason}.")),
            Ok(Finish::Stop) if answer.calls.is_empty() && self.competes && answer.text.canonical().is_empty() => {
                End::new(Status::Failed, "Its reply was empty.")
            }
            Ok(Finish::Stop) if answer.calls.is_empty() => return self.answered(&answer, steps),
            Ok(Finish::Stop) if steps >= self.limits.max_steps => {
                End::new(Status::Partial, format!("It used all {steps} of its steps."))
            }
            Ok(Finish::Stop) => {
                self.dispatch(&answer, &opening).await;
                return Step::Continues;
            }
        })
    }

    fn opening(&self) -> Arc<Opening> {
        self.crew.transcripts.lock()[&self.handle].opening.clone()
    }

    async fn call(&mut self, opening: &Arc<Opening>) -> Result<Outcome, End> {
        let (crew, agent) = (self.crew, self.agent);
        let is_allowed = |name: &str| self.level.is_own_question() || crew.key().may_use_model(name);
        let model = crew.model_of(agent).filter(|model| is_allowed(&model.name));
        let model = model.ok_or_else(|| End::new(Status::Refused, "This key may no longer use its model."))?;
        // A judge rules on what the others wrote before their time ran out.
        let deadline = crew.site.deadline.filter(|_| !self.level.is_own_question() || agent.is_tier());
        if deadline.is_some_and(|deadline| deadline <= tokio::time::Instant::now()) {
            return Err(self.failed(&Failure::out_of_time()));
        }
        let is_first_call = self.start == 0 && self.with_messages(<[_]>::len) == 1;
        let warming = if is_first_call { crew.await_warm_cache(opening).await } else { Vec::new() };
        let entries = prompt_of(&crew.transcripts.lock()[&self.handle]);
        let tools: Vec<_> = opening.tools.iter().map(|granted| granted.tool.clone()).collect();
        let ask = Ask {
            prompt: Prompt {
                entries: &entries,
                tools: &tools,
                stream: true,
                effort: effort_of(agent, &model),
                params: Some(&agent.params),
                // Some servers stop calling tools once output is constrained. The prompt has the schema too.
                schema: agent.output_schema.as_ref().map(|schema| &schema.json).filter(|_| tools.is_empty()),
                is_read_as_json: agent.output_schema.is_some(),
                ..Prompt::default()
            },
            model: &model,
            passport: crew.site.passport,
            standing: Standing::SubAgent,
            as_chat: false,
            idle_timeout: self.limits.idle_timeout,
            deadline,
            allowance: Some(Allowance { budget: self.budget_left(), max_output: self.limits.max_output_tokens.into() }),
        };
        let stops = crew.site.thread.filter(|_| self.is_channel).map(|thread| thread.request().stops());
        let stops = stops.unwrap_or_default();
        let mut listener = Listener::new(self.seat, &stops, warming);
        let mut outcome = crew.site.upstream.call(&ask, &mut self.execution, &mut listener).await;
        if !outcome.answer.text.is_empty() {
            listener.finish();
        }
        let is_for_client = self.is_channel && (self.seat.is_some() || outcome.answer.calls.is_empty());
        if is_for_client && let Some(text) = cut_at_stop(&outcome.answer.text, &stops) {
            (outcome.answer, outcome.end) = (Answer { text, ..Answer::default() }, Ok(Finish::Stop));
        }
        if self.is_channel {
            crew.channel_tokens.fetch_add(outcome.usage.output, Relaxed);
        }
        Ok(outcome)
    }

    fn failed(&self, failure: &Failure) -> End {
        let has_text = self.with_messages(|messages| answers(messages).any(|answer| !answer.text.is_empty()));
        let message = &failure.refusal.message;
        let message = &message[..message.floor_char_boundary(500)];
        match failure.cause {
            Cause::Budget | Cause::Deadline => End::new(Status::Partial, message),
            Cause::Silent | Cause::Refused if has_text => End::new(Status::Partial, message),
            Cause::Refused => End::new(Status::Refused, message),
            Cause::Status => End::new(
                Status::Failed,
                format!("The provider answered {}: {message}", failure.refusal.status.as_u16()),
            ),
            _ => End::new(Status::Failed, message),
        }
    }

    /// A result that does not fit its agent's schema is sent back once to be mended.
    fn answered(&mut self, answer: &Answer, steps: u32) -> Step {
        let mut end =
            End { status: Status::Ok, reason: None, cut_by_length: false, text: None, piece: None, refusal: None };
        let Some(schema) = &self.agent.output_schema else { return Step::Ended(end) };
        match schema.parse(unfenced(&answer.text.decode())) {
            Ok(value) => end.text = Some(value.to_string().into()),
            Err(problem) => {
                const MEND: &str = "That does not fit the schema, so reply again with JSON alone";
                let was_asked = self
                    .with_messages(|all| all.iter().any(|message| message.text().bytes().starts_with(MEND.as_bytes())));
                if !was_asked && steps < self.limits.max_steps {
                    self.crew.append(self.handle, Message::user(format!("{MEND}: {problem}")));
                    return Step::Continues;
                }
                end = End::new(Status::Failed, format!("Its result does not fit its schema: {problem}"));
            }
        }
        Step::Ended(end)
    }

    async fn dispatch(&mut self, answer: &Answer, opening: &Opening) {
        let (crew, handle) = (self.crew, self.handle);
        let (mut lent, mut batches, mut served) = (Vec::new(), Vec::new(), Vec::new());
        let material = || {
            let messages = crew.transcripts.lock()[&handle].messages.clone();
            let given = opening.messages.iter().filter(|message| !matches!(message, Message::System(_)));
            let messages: Vec<_> = given.chain(&messages[..messages.len() - 1]).cloned().collect();
            Material { messages, latest: Some(0), ..Material::default() }
        };
        let terms = Terms {
            team: crew.team_of(self.agent),
            is_a_models: true,
            depth: self.level.depth.saturating_add(1),
            tools: Some(&opening.tools),
            material: &material,
            ..Terms::PLAIN
        };
        let refuse = |call: &Call, problem: String| crew.append(handle, Message::problem(&call.id, &problem));
        for call in &answer.calls {
            let source =
                opening.tools.iter().find(|granted| granted.tool.name == call.name).map(|granted| &granted.source);
            if source.is_some() {
                let level =
                    Level { parent: self.execution.tally().as_parent(), span: &self.execution.span, ..self.level };
                let is_served = matches!(source, Some(Source::Server { .. }));
                if let Err(blocked) = crew.check_call(self.agent, call, is_served, level).await {
                    refuse(call, format!("{blocked} The call was not made."));
                    continue;
                }
            }
            match source {
                Some(Source::Client) if crew.can_lend(&call.name) => lent.push(Lent {
                    call_id: call.id.clone(),
                    minted: None,
                    tool: call.name.clone(),
                    called_at: now(),
                }),
                Some(Source::Server { server, tool }) if crew.key().mcp.contains(server) => {
                    served.push((call, server, tool))
                }
                Some(Source::Delegate) => match crew.plan_call(call, &terms).await {
                    Ok(batch) => batches.push(batch),
                    Err(problem) => refuse(call, problem),
                },
                Some(_) => crew.append(handle, unavailable(&call.id, &call.name)),
                None => refuse(call, format!("You have no tool named `{}`. Go on without it.", call.name)),
            }
        }
        split_budget(&mut batches, self.budget_left(), None);
        *self.state = State::Waiting { lent, batches };
        self.execution.checkpoint();
        for calls in served.chunks(MAX_SERVER_CALLS_AT_ONCE) {
            let calls = calls.iter().map(|(call, server, tool)| crew.serve(call, server, tool, &self.execution.span));
            futures_util::future::join_all(calls).await.into_iter().for_each(|result| crew.append(handle, result));
        }
    }
}

impl Crew<'_> {
    /// Plans a model's call to `delegate`.
    pub async fn plan_call(&self, call: &Call, terms: &Terms<'_>) -> Result<crate::threads::Batch, String> {
        self.plan(&call.id, &Order::parse(call.arguments.decode().as_bytes())?, terms).await
    }

    async fn serve(&self, call: &Call, server: &str, tool: &str, span: &Span) -> Message {
        self.used_servers.store(true, Relaxed);
        let (span, arguments) = (span.tool_call(&call.name, &call.id), call.arguments.decode());
        let served = async {
            let server =
                self.site.servers.iter().find(|known| known.spec().name == server).ok_or("Its server is gone.")?;
            let called = server.call(tool, &arguments, &self.config().secrets);
            match self.site.deadline {
                Some(deadline) => tokio::time::timeout_at(deadline, called).await.map_err(|_| "Time ran out.")?,
                None => called.await,
            }
        };
        let part = |content| match content {
            Content::Text(text) => Part::Text(text.into()),
            Content::Image { data_url } => Part::Image { url: data_url.into(), detail: None },
        };
        match served.await {
            Ok(content) => {
                Message::Result { call_id: call.id.clone(), content: content.into_iter().map(part).collect() }
            }
            Err(problem) => {
                span.fail("tool_error");
                Message::problem(&call.id, &problem)
            }
        }
    }
}
