//! The short way for a stream that has settled, so that each event is the one before it with other text and goes to the
//! client as it came.
//!
//! Between two tokens a stream's state leaves the CPU's cache, and fetching all of it again costs as much as the system
//! calls. So a call leaves the little that such events need in its client's lane, and the connection's task copies them
//! from socket to socket. Anything else that happens to the request hands it all back to the call first.

use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::route::Reply;
use crate::wire::{Draft, MAX_ANSWER_BYTES, Repeat, sse};

thread_local! {
    static ARRIVED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// One for each client's connection. It holds one call at a time, as the main model's rounds never overlap.
#[derive(Default)]
pub struct Lane(Mutex<Option<Run>>);

struct Run {
    reply: Reply,
    repeat: Repeat,
    max_event_bytes: usize,
    /// The draft's buffer that the events add to.
    written: Vec<u8>,
    exit: Exit,
}

#[derive(Default)]
pub(super) struct Exit {
    /// When the last event went out, if any did.
    pub spoke_at: Option<Instant>,
    pub unread: Option<Unread>,
}

/// What the lane took from the reply and could not forward: bytes, its end, or an error. The bytes are empty
/// if only the client's socket was full.
pub(super) type Unread = Result<Option<Bytes>, String>;

impl Lane {
    /// Gives whole events to `send`, which returns whether the client can take more. Ready when the call has to be
    /// polled. Call it only when the client has been sent all that the request has made.
    pub fn poll_forward(
        &self,
        context: &mut Context<'_>,
        send: impl FnMut(&mut Context<'_>, &[u8]) -> bool,
    ) -> Poll<()> {
        let mut run = self.0.lock();
        let Some(run) = run.as_mut().filter(|run| run.exit.unread.is_none()) else { return Poll::Pending };
        run.exit.unread = Some(ready!(ARRIVED.with_borrow_mut(|arrived| run.poll_forward(context, arrived, send))));
        Poll::Ready(())
    }

    /// Leaves the reply in the lane until the next poll, which is whenever anything but a repeat has happened.
    pub(super) fn enter<'a>(
        &'a self,
        reply: &'a mut Reply,
        draft: &'a mut Draft,
        repeat: Repeat,
        max_event_bytes: usize,
    ) -> Stay<'a> {
        let written = std::mem::take(repeat.buffer(draft));
        let run = Run { reply: std::mem::take(reply), repeat, max_event_bytes, written, exit: Exit::default() };
        *self.0.lock() = Some(run);
        Stay { lane: self, reply, draft, was_polled: false }
    }
}

impl Run {
    fn poll_forward(
        &mut self,
        context: &mut Context<'_>,
        arrived: &mut Vec<u8>,
        mut send: impl FnMut(&mut Context<'_>, &[u8]) -> bool,
    ) -> Poll<Unread> {
        while ready!(self.reply.poll_replace(context, arrived))? {
            let mut rest = &arrived[..];
            while let Some((event, after)) = sse::leading_event(rest, self.max_event_bytes)
                && let Some(text) = self.repeat.text_of(event)
            {
                self.written.extend_from_slice(text);
                rest = after;
            }
            let (events, mut has_room) = (&arrived[..arrived.len() - rest.len()], true);
            if !events.is_empty() {
                has_room = send(context, events);
                self.exit.spoke_at = Some(Instant::now());
            }
            if !has_room || !rest.is_empty() || self.written.len() > MAX_ANSWER_BYTES {
                return Poll::Ready(Ok(Some(Bytes::copy_from_slice(rest))));
            }
        }
        Poll::Ready(Ok(None))
    }
}

/// A call's time in the lane. However it ends, the draft gets its text back, so a call that is cut short is charged.
///
/// It registers no waker: the connection polls the request when the lane is ready. So nothing between the two may
/// filter wakes, as a `FuturesUnordered` does.
pub(super) struct Stay<'a> {
    lane: &'a Lane,
    reply: &'a mut Reply,
    draft: &'a mut Draft,
    was_polled: bool,
}

impl Stay<'_> {
    fn leave(&mut self) -> Exit {
        let Some(run) = self.lane.0.lock().take() else { return Exit::default() };
        (*self.reply, *run.repeat.buffer(self.draft)) = (run.reply, run.written);
        if let Reply::Direct(body) = self.reply {
            // After a client's long pause, a yield would be taken for the provider's silence.
            body.note_wait();
        }
        run.exit
    }
}

impl Future for Stay<'_> {
    type Output = Exit;

    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Exit> {
        if std::mem::replace(&mut self.was_polled, true) { Poll::Ready(self.leave()) } else { Poll::Pending }
    }
}

impl Drop for Stay<'_> {
    fn drop(&mut self) {
        self.leave();
    }
}
