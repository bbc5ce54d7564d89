//! Runs batches side by side, until each of their runs has ended or waits for the client.

use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::Crew;
use super::channel::{Channel, Seat};
use crate::config::Combine;
use crate::credits::{Execution, Parent};
use crate::store::Status;
use crate::threads::{Batch, End, Run, State};
use crate::trace::Span;

/// A cache or a mock can answer before the provider has accepted a rival's connection. What follows the contest would
/// then overtake that rival's call, on a connection that is already open. No model answers this soon.
const SHORTEST_CONTEST: Duration = Duration::from_millis(25);

/// The depth of Sublet's own questions, to a judge or a router. It is past any `max_depth`, so they cannot delegate.
pub(super) const OWN_QUESTION: u32 = u32::MAX;

/// Where in the tree of executions some runs are.
#[derive(Clone, Copy)]
pub struct Level<'a> {
    pub parent: Parent,
    pub span: &'a Span,
    pub depth: u32,
    /// A workflow step's name, and its own cap on runs at once.
    pub phase: Option<&'a str>,
    pub slots: Option<&'a Semaphore>,
}

impl<'a> Level<'a> {
    /// For the children of a request's own execution.
    pub fn under(execution: &'a Execution) -> Self {
        Self { parent: execution.tally().as_parent(), span: &execution.span, depth: 1, phase: None, slots: None }
    }

    pub(super) fn for_own_question(self) -> Self {
        Self { depth: OWN_QUESTION, ..self }
    }

    pub(super) fn is_own_question(&self) -> bool {
        self.depth == OWN_QUESTION
    }
}

/// A run that has paused is no longer driven, so it would not notice that its siblings were dropped.
struct CancelOnDrop<'a> {
    crew: &'a Crew<'a>,
    batches: &'a mut [Batch],
    span: &'a Span,
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        for run in self.batches.iter_mut().flat_map(|batch| &mut batch.runs) {
            self.crew.cancel(run, "The work that it was part of was stopped.", self.span);
        }
    }
}

impl Crew<'_> {
    /// Boxed, because runs can have batches of their own.
    pub fn advance<'f>(&'f self, batches: &'f mut [Batch], level: Level<'f>) -> BoxFuture<'f, ()> {
        Box::pin(async move {
            let channel = self.site.stage.map(Channel::new);
            let seated: Vec<_> = batches.iter().map(|batch| self.seats(batch, channel.as_ref())).collect();
            let mut unfinished = CancelOnDrop { crew: self, batches, span: level.span };
            let seated_batches = unfinished.batches.iter_mut().zip(&seated);
            join_all(seated_batches.map(|(batch, seats)| self.advance_batch(batch, seats, level))).await;
            let batches = std::mem::take(&mut unfinished.batches);
            for (batch, seats) in batches.iter_mut().zip(&seated) {
                for (run, seat) in batch.runs.iter_mut().zip(seats) {
                    let is_showing = run.is_ok() || run.channel.is_some_and(|channel| channel.live);
                    if let Some((channel, seat)) = run.channel.as_mut().zip(*seat) {
                        channel.shown |= is_showing && seat.was_heard();
                    }
                }
            }
        })
    }

    /// A seat for each run that writes to the client, holding what it wrote in an earlier request and was not heard.
    fn seats<'c>(&self, batch: &Batch, channel: Option<&'c Channel<'c>>) -> Vec<Option<Seat<'c>>> {
        let seat = |run: &Run| {
            let (usage, seat) = (run.channel?, channel?.seat());
            if usage.live && !usage.shown {
                seat.say(self.text_so_far(run).bytes(), true).ok();
            }
            Some(seat)
        };
        batch.runs.iter().map(seat).collect()
    }

    async fn advance_batch(&self, batch: &mut Batch, seats: &[Option<Seat<'_>>], level: Level<'_>) {
        let (first_wins, began) = (batch.combine == Combine::Best, Instant::now());
        let running = batch.runs.iter_mut().zip(seats).map(|(run, seat)| async move {
            self.run(run, seat.filter(|_| run.channel.is_some_and(|channel| channel.live)), level).await;
            if let Some(seat) = seat.filter(|_| run.end().is_some()) {
                if run.is_ok() && run.channel.is_some_and(|channel| !channel.live && !channel.shown) {
                    seat.say(self.result_of(run).bytes(), true).ok();
                }
                seat.end();
            }
            run.is_ok()
        });
        let mut running: FuturesUnordered<_> = running.collect();
        while running.next().await.is_some_and(|is_ok| !(first_wins && is_ok)) {}
        drop(running);
        if first_wins && batch.has_succeeded() {
            for run in batch.runs.iter_mut().filter(|run| run.end().is_none()) {
                self.cancel(run, "Another task succeeded first.", level.span);
                if let Some(tally) = &run.tally {
                    self.progress(tally, &run.agent, &run.title, &level, Status::Cancelled);
                }
            }
            seats.iter().flatten().for_each(Seat::end);
            if batch.runs.len() > 1 {
                tokio::time::sleep_until(began + SHORTEST_CONTEST).await;
            }
        }
    }

    /// Ends a run that is not being driven, and all below it. Its sub-agent can be resumed.
    pub fn cancel(&self, run: &mut Run, reason: &str, span: &Span) {
        self.abandon(run, End::new(Status::Cancelled, reason), span);
    }

    pub(super) fn abandon(&self, run: &mut Run, end: End, span: &Span) {
        if run.end().is_some() {
            return;
        }
        let (worker, reason) = (self.worker(run), end.reason.clone().unwrap_or_default());
        if let State::Waiting { batches, .. } = &mut run.state {
            batches.iter_mut().flat_map(|batch| &mut batch.runs).for_each(|child| self.cancel(child, &reason, span));
            run.passed_down += batches.iter().map(Batch::spent).sum::<i64>();
        }
        if let Some(tally) = run.tally.as_mut().filter(|tally| !tally.ended) {
            Execution::open(self.site.tab, tally, worker, span).end(end.status, Some(&reason));
        }
        run.handle.map(|handle| self.busy.lock().remove(&handle));
        run.state = State::Ended(end);
    }
}
