//! One HTTP call to a provider, from its reservation to its charge.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderMap, HeaderValue, header};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::Upstream;
use super::call::{Allowance, Ask, Form, Outcome, Standing, Watcher};
use super::demand::demand;
use super::failure::{Cause, Failure, MAX_ERROR_BYTES};
use super::lane::{Exit, Unread};
use super::mending::Mends;
use super::patience::Patience;
use super::route::{Reply, Route};
use crate::alarm::Alarm;
use crate::config::{Api, Model};
use crate::credits::{Demand, Execution, Meter, OutputLimit, Tab};
use crate::wire::json::without_bom;
use crate::wire::sse::Framer;
use crate::wire::{self, Answer, Draft, Fault, MAX_ANSWER_BYTES, Origin, Prompt, Reader, Refusal, Rope, Usage};

const ERROR_BODY_WAIT: Duration = Duration::from_secs(10);
/// A connection is kept only if its reply is read to the end, which normally comes with the last event.
const CLOSE_WAIT: Duration = Duration::from_millis(200);

impl Upstream {
    pub(super) async fn attempt(
        &self,
        ask: &Ask<'_>,
        allowance: Option<Allowance>,
        model: &Arc<Model>,
        mends: Mends,
        execution: &mut Execution<'_>,
        watcher: &mut dyn Watcher,
    ) -> Outcome {
        let unsent = |failure| {
            let (answer, usage) = (Answer::default(), Usage::default());
            let form = Form { api: model.api, own_cap: None, asked_for_usage: false };
            Outcome { answer, usage, reply_id: Vec::new(), model: model.clone(), form, end: Err(failure) }
        };
        let (api, demand) = match api_for(ask, model).and_then(|api| Ok((api, demand(&ask.prompt, allowance, model)?)))
        {
            Ok(planned) => planned,
            Err(failure) => return unsent(failure),
        };
        let (tab, route) = (execution.tab, self.route(&model.provider));
        let reader = wire::provider_api(api).reader(&ask.prompt);
        let mut attempt = Attempt { ask, tab, route, model, api, reader, watcher, alarm: Alarm::default() };
        let (_slot, mut meter) = match attempt.admit(execution, demand.with_history(&ask.prompt, tab)).await {
            Ok(admitted) => admitted,
            Err(failure) => return unsent(failure),
        };
        let is_open = matches!(demand.output, OutputLimit::Open);
        let own_cap = meter.max_output.or(wire::provider_api(api).default_cap(model).filter(|_| is_open));
        let own_cap = own_cap.map(|cap| cap.min(mends.ceiling.unwrap_or(cap)));
        let max_output = match (demand.output, ask.prompt.base) {
            (OutputLimit::Fixed(limit), Some(base)) if base.max_output != Some(limit) => Some(limit),
            _ => own_cap,
        };
        let prompt = Prompt { max_output, omits_usage: ask.prompt.omits_usage || mends.omits_usage, ..ask.prompt };
        let form =
            Form { api, own_cap, asked_for_usage: api == Api::Chat && prompt.asks_for_usage(model.provider.flavor) };
        let ended = attempt.run(&prompt, &mut meter).await;
        if let Err(failure) = &ended {
            meter.span.fail(failure.cause.provider_fault().unwrap_or("stopped"));
            let has_worked = meter.draft.usage.is_some() || meter.draft.written_bytes() > 0;
            meter.billable &=
                has_worked || !matches!(failure.cause, Cause::Unreachable | Cause::Status | Cause::Reported);
        }
        let usage = meter.settle();
        let (native, draft) = (attempt.reader.native(&meter.draft), &mut meter.draft);
        Outcome {
            answer: draft.take_answer(native, Some(Origin::of(model, api))),
            usage,
            reply_id: std::mem::take(&mut draft.id),
            model: model.clone(),
            form,
            end: ended.and_then(|()| draft.finish.take().ok_or_else(|| cut("it ended without a finish"))),
        }
    }
}

fn api_for(ask: &Ask, model: &Model) -> Result<Api, Failure> {
    // The catalogue moves a model off the chat endpoint only for the sake of tools.
    let was_moved =
        model.provider.apis[0] == Api::Chat && model.entry.is_some_and(|entry| entry.api == Some(model.api));
    match ask.prompt.base.map(|base| (base.api.kind(), base)) {
        Some((Api::Responses, _)) if model.serves(Api::Responses) => Ok(Api::Responses),
        Some((Api::Responses, _)) => Err(Refusal::invalid(format!(
            "The model `{}` is not served on the Responses API. Call /v1/chat/completions instead.",
            model.name
        ))
        .into()),
        Some(_) if ask.as_chat && model.serves(Api::Chat) => Ok(Api::Chat),
        Some((_, base)) if was_moved && ask.prompt.tools.is_empty() && base.tool_names.is_empty() => Ok(Api::Chat),
        _ => Ok(model.api),
    }
}

struct Attempt<'a> {
    ask: &'a Ask<'a>,
    tab: &'a Tab,
    route: &'a Route,
    model: &'a Arc<Model>,
    api: Api,
    reader: Box<dyn Reader>,
    watcher: &'a mut dyn Watcher,
    alarm: Alarm,
}

impl<'a> Attempt<'a> {
    /// A call that has to wait for money leaves its slot to others meanwhile, since other keys share the slots.
    async fn admit<'e, 't>(
        &mut self,
        execution: &'e mut Execution<'t>,
        demand: Demand,
    ) -> Result<(Option<OwnedSemaphorePermit>, Meter<'e, 't>), Failure>
    where
        'a: 'e,
    {
        let slot = self.slot().await?;
        let mut metering = pin!(execution.meter(self.model, demand));
        if let Some(meter) = metering.as_mut().now_or_never() {
            return Ok((slot, meter?));
        }
        drop(slot);
        let meter = match metering.await {
            _ if self.ask.deadline.is_some_and(|deadline| deadline <= Instant::now()) => Err(Failure::out_of_time()),
            meter => meter.map_err(Failure::from),
        }?;
        Ok((self.slot().await?, meter))
    }

    async fn slot(&mut self) -> Result<Option<OwnedSemaphorePermit>, Failure> {
        let route = self.route;
        self.wait(Instant::now() + self.ask.idle_timeout, pin!(route.slot())).await
    }

    async fn run(&mut self, prompt: &Prompt<'_>, meter: &mut Meter<'_, '_>) -> Result<(), Failure> {
        let patience = if self.ask.prompt.stream { self.ask.idle_timeout } else { self.model.provider.timeout };
        let (sent_at, route) = (Instant::now(), self.route);
        // Boxed, so that an open stream does not keep the room that sending took.
        let sending =
            self.request(prompt, meter).map(|(headers, body)| Box::pin(route.post(self.api, headers, body)))?;
        meter.billable = true;
        let (head, mut body) = self.wait(sent_at + patience, sending).await??.into_parts();
        if !head.status.is_success() {
            meter.billable = false;
            return Err(Box::pin(self.refusal(head, body)).await);
        }
        let is_events = head
            .headers
            .get(header::CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        self.watcher.begin(self.api, &head.headers);
        drop(head);
        let draft = &mut meter.draft;
        let mut first = Bytes::new();
        // Blank lines, with which a server keeps the connection alive, do not show what is to come.
        while self.ask.prompt.stream
            && !is_events
            && first.trim_ascii_start().is_empty()
            && let Some(bytes) = self.next_bytes(&mut body, sent_at + patience).await?
        {
            first = bytes;
        }
        // Some servers label a stream wrongly, and some ignore `stream`.
        if is_events || !first.is_empty() && !without_bom(&first).trim_ascii_start().starts_with(b"{") {
            self.read_events(first, &mut body, draft, sent_at).await?;
            return Ok(self.watcher.end(None, draft)?);
        }
        let whole = self.read_all(first, &mut body, sent_at + patience, MAX_ANSWER_BYTES).await?;
        let whole = whole.slice_ref(without_bom(&whole));
        self.reader.whole(&whole, draft).map_err(|fault| self.fault(fault))?;
        Ok(self.watcher.end(Some(&whole), draft)?)
    }

    fn request(&self, prompt: &Prompt, meter: &Meter) -> Result<(HeaderMap, Rope), Failure> {
        let (ask, provider) = (self.ask, &self.model.provider);
        let mut headers = ask.passport.headers_for(provider, ask.standing == Standing::SubAgent);
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if ask.standing == Standing::SubAgent {
            // A tier that points at a Sublet cannot loop.
            headers.insert("x-sublet-delegation", HeaderValue::from_static("off"));
        }
        if let Some(parent) = meter.span.traceparent().and_then(|parent| parent.try_into().ok()) {
            headers.insert("traceparent", parent);
        }
        let effort = ask.prompt.effort.map(|effort| self.model.effort_near(effort).unwrap_or(effort));
        let prompt = Prompt { effort, cache_key: &ask.passport.cache_key, ..*prompt };
        let body = wire::provider_api(self.api).encode(&prompt, self.model, &mut headers)?;
        self.route.sign(self.api, ask.passport.key_for(provider), &mut headers);
        Ok((headers, body))
    }

    async fn wait<F: Future + Unpin>(&mut self, until: Instant, work: F) -> Result<F::Output, Failure> {
        let deadline = self.ask.deadline.filter(|deadline| *deadline < until);
        self.alarm.before(deadline.unwrap_or(until), work).await.ok_or_else(|| match deadline {
            Some(_) => Failure::out_of_time(),
            None => Failure::silent(),
        })
    }

    async fn next_bytes(&mut self, body: &mut Reply, until: Instant) -> Result<Option<Bytes>, Failure> {
        self.wait(until, std::future::poll_fn(|context| body.poll_next(context)))
            .await?
            .map_err(|problem| cut(&problem))
    }

    async fn read_all(
        &mut self,
        first: Bytes,
        body: &mut Reply,
        until: Instant,
        limit: usize,
    ) -> Result<Bytes, Failure> {
        let (mut first, mut joined) = (first, Vec::new());
        while !body.has_ended()
            && let Some(more) = self.next_bytes(body, until).await?
        {
            if first.len() + joined.len() + more.len() > limit {
                return Err(cut(&format!("it is over {limit} bytes")));
            } else if first.is_empty() && joined.is_empty() {
                first = more;
            } else {
                joined.extend_from_slice(&std::mem::take(&mut first));
                joined.extend_from_slice(&more);
            }
        }
        Ok(if joined.is_empty() { first } else { joined.into() })
    }

    async fn read_events(
        &mut self,
        first: Bytes,
        body: &mut Reply,
        draft: &mut Draft,
        sent_at: Instant,
    ) -> Result<(), Failure> {
        let mut framer = Framer::new(self.tab.config.server.max_event_bytes);
        framer.push(first);
        let choices = self.ask.prompt.base.map_or(1, |base| base.choices);
        let mut patience = Patience::new(sent_at, self.ask.idle_timeout, choices);
        let (mut sent_at, mut is_open) = (Some(sent_at), true);
        loop {
            let mut progressed = false;
            while !draft.ended
                && let Some(event) = framer.next_event().map_err(|error| cut(&error.to_string()))?
            {
                progressed = true;
                self.reader.event(&event, draft).map_err(|fault| self.fault(fault))?;
                self.watcher.event(&event, draft)?;
                patience.note_event(draft);
            }
            if let Some(sent_at) = sent_at.take_if(|_| progressed) {
                let labels = [&*self.model.label, &*self.model.provider.name];
                self.tab
                    .credits
                    .metrics
                    .first_token
                    .with_label_values(&labels)
                    .observe(sent_at.elapsed().as_secs_f64());
            }
            if draft.ended && is_open && !body.has_ended() {
                self.next_bytes(body, Instant::now() + CLOSE_WAIT).await.ok();
            }
            if draft.ended || !is_open {
                let has_open_choices = !draft.ended && draft.other_choices.values().any(|has_finished| !has_finished);
                let is_whole = draft.finish.is_some() && !has_open_choices;
                return if is_whole { Ok(()) } else { Err(cut("it ended without a finish")) };
            }
            if draft.written_bytes() > MAX_ANSWER_BYTES {
                return Err(cut(&format!("it is over {MAX_ANSWER_BYTES} bytes")));
            }
            // Comments are not progress.
            if progressed {
                patience.renew(draft, Instant::now());
            }
            let may_settle = progressed && framer.ends_plainly();
            let unread = if may_settle { self.use_lane(body, draft, &mut patience).await? } else { None };
            let next = match unread {
                Some(next) => next.map_err(|problem| cut(&problem)),
                None => self.next_bytes(body, patience.until).await,
            };
            match next {
                Ok(Some(bytes)) => framer.push(bytes),
                Err(_) if patience.is_finished() => return Ok(()),
                Err(failure) => return Err(failure),
                Ok(None) => {
                    is_open = false;
                    framer.close();
                }
            }
        }
    }

    /// If the stream has settled, leaves it to the client's lane for as long as that lasts.
    async fn use_lane(
        &mut self,
        body: &mut Reply,
        draft: &mut Draft,
        patience: &mut Patience,
    ) -> Result<Option<Unread>, Failure> {
        let Some(repeat) = self.reader.repeat() else { return Ok(None) };
        let Some(lane) = self.watcher.lane(draft) else { return Ok(None) };
        let stay = lane.enter(body, draft, repeat.clone(), self.tab.config.server.max_event_bytes);
        let Exit { spoke_at, unread } = self.wait(patience.until, stay).await?;
        if let Some(spoke_at) = spoke_at {
            tracing::debug!(request_id = %self.tab.request_id, "events took the lane");
            patience.renew(draft, spoke_at);
            self.watcher.catch_up(draft, spoke_at);
        }
        Ok(unread)
    }

    async fn refusal(&mut self, head: http::response::Parts, mut body: Reply) -> Failure {
        let read = self.read_all(Bytes::new(), &mut body, Instant::now() + ERROR_BODY_WAIT, MAX_ERROR_BYTES).await;
        Failure::of_status(&self.model.provider, self.api, &head, self.scrub(&read.unwrap_or_default()).into())
    }

    fn fault(&self, fault: Fault) -> Failure {
        match fault {
            Fault::Unreadable(problem) => cut(&problem),
            Fault::Reported(error) => Failure::of_report(self.scrub(&error.0).as_bytes()),
        }
    }

    /// Providers quote a key that they refuse.
    fn scrub(&self, body: &[u8]) -> String {
        self.tab.config.scrub(&String::from_utf8_lossy(body), self.ask.passport.own_key.as_deref())
    }
}

fn cut(problem: &str) -> Failure {
    Failure::new(Cause::Cut, format!("The provider's reply could not be read whole: {problem}."))
}
