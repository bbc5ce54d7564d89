//! The one way out to the client, shared by the rounds, the sub-agents and the keep-alive clock. All of them run in one
//! task, so its lock is never contended, and a keep-alive can never land inside an event.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::time::Instant;

use super::reply::Reply;
use crate::agents::{Blocked, Stage};
use crate::config::Api;
use crate::credits::Tab;
use crate::upstream::{Lane, Watcher, pass_back};
use crate::wire::{Draft, Ending, Finish, Refusal, Request, Text, Usage};

const DELEGATION: HeaderName = HeaderName::from_static("x-sublet-delegation");

pub struct Outlet(Mutex<State>);

pub struct State {
    pub reply: Reply,
    pub headers: HeaderMap,
    pub phase: Phase,
    pub lane: Option<Arc<Lane>>,
    /// When the lane last sent something, until the keep-alive clock has taken note.
    pub lane_spoke_at: Option<Instant>,
    api: Api,
    streams: bool,
    wants_progress: bool,
    /// Provider calls that began to answer.
    pub begun_calls: u32,
    /// Every one of them went to the client in the provider's own words.
    pub is_all_relayed: bool,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    /// The client waits as it would for the provider.
    Waiting,
    /// Work is going on that a keep-alive must cover, but an error could still have its own status.
    Working,
    Answering,
}

impl Outlet {
    pub fn new(reply: Reply, request: &Request, headers: HeaderMap, wants_progress: bool) -> Self {
        let (api, streams, phase) = (request.api.kind(), request.stream, Phase::Waiting);
        Self(Mutex::new(State {
            reply,
            headers,
            phase,
            lane: None,
            lane_spoke_at: None,
            api,
            streams,
            wants_progress,
            begun_calls: 0,
            is_all_relayed: true,
        }))
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn say_delegation(&self, off: Option<&'static str>) {
        let value = off.and_then(|reason| format!("off; reason={reason}").try_into().ok());
        self.lock().headers.insert(DELEGATION, value.unwrap_or(HeaderValue::from_static("on")));
    }

    pub fn start_working(&self) {
        let mut state = self.lock();
        if state.phase == Phase::Waiting {
            state.phase = Phase::Working;
        }
    }

    /// Makes a whole reply of Sublet's own text.
    pub fn announce(&self, text: &str, tab: &Tab) {
        self.say_delegation(Some("command"));
        let reply = &mut self.lock().reply;
        reply.begin_section();
        reply.release(&Text::default(), &crate::wire::Answer { text: text.into(), ..Default::default() });
        let ending = Ending {
            finish: Finish::Stop,
            has_calls: false,
            untouched: false,
            usage: Usage::default(),
            bill: Some(tab.bill(false)),
        };
        reply.writer.finish(&ending, &mut reply.out);
    }

    /// For one round of the main model's.
    pub fn watcher(&self, showing: Showing) -> Round<'_> {
        Round { outlet: self, showing, relays: false, has_shown: false }
    }
}

impl Stage for Outlet {
    fn begin_section(&self) {
        let mut state = self.lock();
        state.is_all_relayed = false;
        state.reply.begin_section();
    }

    fn say(&self, text: &[u8]) -> Result<(), Blocked> {
        self.lock().reply.say(text)
    }

    fn progress(&self, event: &dyn Fn() -> Value) {
        let State { reply, wants_progress: true, streams: true, .. } = &mut *self.lock() else { return };
        let mut event = event();
        // A task is a model's text, which no guardrail has read.
        if let Some(event) = event.as_object_mut().filter(|_| reply.is_guarded()) {
            event.shift_remove("task");
        }
        reply.writer.progress(&event, &mut reply.out);
    }
}

/// How much of a round the client gets.
#[derive(Clone, Copy, PartialEq)]
pub enum Showing {
    All,
    /// The reply must be JSON, which words before a call to Sublet's own tools would spoil.
    AnswerOnly,
    /// In a dry run, the round's own output is not the reply.
    Nothing,
}

pub struct Round<'a> {
    outlet: &'a Outlet,
    showing: Showing,
    relays: bool,
    has_shown: bool,
}

impl Watcher for Round<'_> {
    fn begin(&mut self, api: Api, headers: &HeaderMap) {
        let mut state = self.outlet.lock();
        let can_relay = self.showing == Showing::All || self.showing == Showing::AnswerOnly && !state.streams;
        self.relays = can_relay && api == state.api && !state.reply.is_guarded();
        if state.phase != Phase::Answering {
            pass_back(headers, &mut state.headers);
            if state.streams {
                // Another API may report within its stream what the client's would report by a status.
                state.phase = if api == state.api { Phase::Answering } else { Phase::Working };
            }
        }
        state.begun_calls += 1;
        state.reply.begin_section();
    }

    fn event(&mut self, data: &Bytes, draft: &Draft) -> Result<(), Refusal> {
        let State { reply, streams: true, .. } = &mut *self.outlet.lock() else { return Ok(()) };
        match self.showing {
            _ if self.relays => reply.writer.relay(data, draft, &mut reply.sent, &mut reply.out),
            Showing::All => reply.translate(draft)?,
            Showing::AnswerOnly if draft.text.starts_with(b"{") => reply.translate(draft)?,
            Showing::AnswerOnly | Showing::Nothing => return Ok(()),
        }
        self.has_shown = has_shown(draft, reply);
        Ok(())
    }

    fn lane(&mut self, draft: &Draft) -> Option<Arc<Lane>> {
        let State { reply, lane, .. } = &mut *self.outlet.lock();
        lane.as_ref().filter(|_| self.relays && reply.writer.try_mark_sent(draft, &mut reply.sent)).cloned()
    }

    fn catch_up(&mut self, draft: &Draft, spoke_at: Instant) {
        let State { reply, lane_spoke_at, .. } = &mut *self.outlet.lock();
        reply.writer.try_mark_sent(draft, &mut reply.sent);
        (self.has_shown, *lane_spoke_at) = (has_shown(draft, reply), Some(spoke_at));
    }

    fn end(&mut self, body: Option<&Bytes>, draft: &Draft) -> Result<(), Refusal> {
        let State { reply, streams, is_all_relayed, .. } = &mut *self.outlet.lock();
        let is_muted = match self.showing {
            Showing::All => false,
            Showing::AnswerOnly => {
                !draft.calls.is_empty() && draft.calls.iter().all(|call| reply.sent.hides(&call.name))
            }
            Showing::Nothing => true,
        };
        if self.relays && *streams == body.is_none() && !is_muted {
            if let Some(body) = body {
                reply.writer.relay_whole(body, draft, &mut reply.sent);
            }
            reply.relayed(draft);
            return Ok(());
        }
        *is_all_relayed = false;
        if is_muted { Ok(()) } else { Ok(reply.translate(draft)?) }
    }

    fn has_shown(&self) -> bool {
        self.has_shown
    }
}

fn has_shown(draft: &Draft, reply: &Reply) -> bool {
    !(draft.text.is_empty() && draft.reasoning.is_empty() && draft.refusal.is_empty()) || reply.sent.has_calls()
}
