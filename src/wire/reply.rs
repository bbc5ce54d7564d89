//! How a client's one reply is written, whatever its API.

use bytes::Bytes;
use serde::Serialize;

use super::{Draft, Finish, Piece, Refusal, Rope, Sent, Usage};

/// Writes one reply, streamed or whole, from any number of rounds and sub-agents.
///
/// A round from a provider of the client's own API comes through `relay` or `relay_whole`, so that nothing of it is
/// lost. All else comes through `write`. Then comes one `finish` or `fail`. A whole reply is written only at `finish`.
pub trait Writer: Send {
    /// Takes one event, after the reader has added it to `draft`, and marks in `sent` what it passed on.
    fn relay(&mut self, event: &Bytes, draft: &Draft, sent: &mut Sent, out: &mut Rope);

    /// Marks the draft as sent, if its last event and any repeats of that can go to the client as they came.
    fn try_mark_sent(&self, _draft: &Draft, _sent: &mut Sent) -> bool {
        false
    }

    /// Takes a round that was not streamed. Only called for a reply that is not streamed either.
    fn relay_whole(&mut self, body: &Bytes, draft: &Draft, sent: &mut Sent);

    /// A piece of text already has its separator.
    fn write(&mut self, piece: Piece, out: &mut Rope);

    /// A round, or one sub-agent's channel output, is about to start.
    fn begin_section(&mut self, _out: &mut Rope) {}

    fn keepalive(&mut self, out: &mut Rope);

    /// Puts `event` in a `sublet` field.
    fn progress(&mut self, event: &serde_json::Value, out: &mut Rope);

    /// The id by which the client may continue this reply, in an API that has one.
    fn continuation_id(&self) -> Option<String> {
        None
    }

    /// The id of the item that names this reply if the client sends it back by reference.
    fn reference(&self) -> Option<String> {
        None
    }

    fn finish(&mut self, ending: &Ending, out: &mut Rope);

    /// Ends a stream that has begun.
    fn fail(&mut self, refusal: &Refusal, out: &mut Rope);
}

/// What a writer starts from.
pub struct Opening {
    /// Unique, for a reply that takes no id from a provider.
    pub id: u64,
    /// Seconds since the Unix epoch.
    pub created: i64,
    /// Makes the id that the client sees from the provider's, in an API whose ids can be continued.
    pub seal: Option<Seal>,
}

pub type Seal = Box<dyn Fn(&str) -> String + Send>;

pub struct Ending {
    pub finish: Finish,
    pub has_calls: bool,
    /// The reply is one relayed round with nothing hidden, so the provider's own ending and usage can stand.
    pub untouched: bool,
    pub usage: Usage,
    /// `None` where the reply is untouched.
    pub bill: Option<Bill>,
}

/// Added to `usage`.
#[derive(Serialize)]
pub struct Bill {
    /// US dollars, or null if a model had no price.
    pub cost: Option<f64>,
    pub sublet: serde_json::Value,
}
