//! Drives a request's work. A stream's work lives inside its HTTP body, so a client that reads slowly slows the
//! provider, and one that leaves drops all of it.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use tokio::time::Instant;

use super::outlet::{Outlet, Phase};
use super::reply::Reply;
use super::speaker::Speaker;
use super::{Job, Prepared, work};
use crate::alarm::Alarm;
use crate::config::Api;
use crate::upstream::{Failure, Lane};
use crate::wire::{Opening, Refusal, Request, Seal, forbid_retry};

pub enum Answered {
    Whole(Bytes),
    Stream(Streaming),
}

/// Returns once the status is known. The headers that it gives back add to `headers`, on failure too.
pub async fn answer(mut job: Job, request: Request, headers: HeaderMap) -> (HeaderMap, Result<Answered, Failure>) {
    let (prepared, reply) =
        match job.prepare(&request).and_then(|prepared| Ok((reply_for(&job, &request, &prepared)?, prepared))) {
            Ok((reply, prepared)) => (prepared, reply),
            Err(refusal) => return (headers, Err(refusal.into())),
        };
    let outlet = Arc::new(Outlet::new(reply, &request, headers, job.options.progress));
    let (streams, keepalive, shared) = (request.stream, job.gateway.config.server.keepalive.0, outlet.clone());
    let work = Box::pin(async move {
        let mut outcome = work(&job, &request, prepared, &shared).await;
        if let Err(failure) = &mut outcome
            && job.tab.sub_agents_were_billed()
        {
            // An SDK's retry would pay for them again.
            forbid_retry(&mut failure.headers);
        }
        outcome
    });
    let answered = if streams {
        let mut stream = Streaming {
            work: Some(work),
            outlet: outlet.clone(),
            alarm: Alarm::default(),
            keepalive,
            spoke_at: Instant::now(),
        };
        std::future::poll_fn(|context| stream.poll_start(context)).await.map(|()| Answered::Stream(stream))
    } else {
        work.await.map(|()| Answered::Whole(std::mem::take(&mut outlet.lock().reply.out).into_bytes()))
    };
    (std::mem::take(&mut outlet.lock().headers), answered)
}

fn reply_for(job: &Job, request: &Request, prepared: &Prepared) -> Result<Reply, Refusal> {
    let agent = if let Speaker::Model { agent, .. } = &prepared.speaker { agent.as_deref() } else { None };
    let rules = job.gateway.config.guardrails_for(agent);
    if !rules.is_empty()
        && let Some(field) = request.unreadable_output
    {
        return Err(Refusal::invalid_field(field, "asks for output that this gateway's guardrails cannot check"));
    }
    let (id, tenant, conversation) = (job.tab.request_id, job.tenant, prepared.conversation);
    let seal =
        (request.api.kind() == Api::Responses).then(|| Box::new(move |id: &str| tenant.seal(id, conversation)) as Seal);
    let writer = request.api.writer(request, Opening { id: id.0 as u64, created: id.started_at() / 1000, seal });
    Ok(Reply::new(writer, &rules, request, prepared.is_json))
}

pub struct Streaming {
    work: Option<BoxFuture<'static, Result<(), Failure>>>,
    outlet: Arc<Outlet>,
    alarm: Alarm,
    keepalive: Duration,
    spoke_at: Instant,
}

impl Streaming {
    /// Ready once the stream has begun, or has failed with nothing sent.
    fn poll_start(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        if let Poll::Ready(outcome) = self.poll_work(context) {
            let state = &mut *self.outlet.lock();
            return Poll::Ready(match outcome {
                Err(failure) if !state.reply.out.is_empty() => {
                    state.reply.writer.fail(&failure.refusal, &mut state.reply.out);
                    Ok(())
                }
                outcome => outcome,
            });
        }
        if self.outlet.lock().phase == Phase::Working {
            self.keep_alive(context);
        }
        let mut state = self.outlet.lock();
        if !state.reply.out.is_empty() {
            state.phase = Phase::Answering;
        }
        if state.phase == Phase::Answering { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    /// From now on, events may skip `take` and go through `lane`.
    pub fn offer(&self, lane: Arc<Lane>) {
        self.outlet.lock().lane = Some(lane);
    }

    /// Does all that can be done now. The task is woken when there is more.
    pub fn advance(&mut self, context: &mut Context<'_>) {
        match self.poll_work(context) {
            Poll::Ready(Err(failure)) => {
                let reply = &mut self.outlet.lock().reply;
                reply.writer.fail(&failure.refusal, &mut reply.out);
            }
            Poll::Pending if self.work.is_some() => {
                let mut state = self.outlet.lock();
                let earlier = state.lane_spoke_at.take().unwrap_or(self.spoke_at);
                self.spoke_at = if state.reply.out.is_empty() { earlier } else { Instant::now() };
                drop(state);
                self.keep_alive(context);
            }
            _ => {}
        }
    }

    /// The next of the bytes that `advance` has made for the client, or `None` at the end.
    pub fn take(&mut self) -> Poll<Option<Bytes>> {
        match self.outlet.lock().reply.out.pop() {
            Some(bytes) => Poll::Ready(Some(bytes)),
            None if self.work.is_some() => Poll::Pending,
            None => Poll::Ready(None),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.work.is_none() && self.outlet.lock().reply.out.is_empty()
    }

    fn poll_work(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        let outcome = std::task::ready!(self.work.as_mut().map_or(Poll::Pending, |work| work.as_mut().poll(context)));
        self.work = None;
        Poll::Ready(outcome)
    }

    fn keep_alive(&mut self, context: &mut Context<'_>) {
        if self.alarm.poll(self.spoke_at + self.keepalive, context).is_ready() {
            let reply = &mut self.outlet.lock().reply;
            reply.writer.keepalive(&mut reply.out);
            self.spoke_at = Instant::now();
            // The next poll sets the alarm again.
            context.waker().wake_by_ref();
        }
    }
}
