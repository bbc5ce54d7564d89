//! What is stored for a reply that hid something. A record never changes, so retries, edits and branches are safe, and
//! it holds only what its request added, so stored bytes grow with the conversation and no faster.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::batch::Batch;
use crate::store::{Id, Millis, Nanos, RecordKey, Tokens};
use crate::wire::{Answer, Call, Message, Request, Seen, Tool};

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub written_at: Millis,
    /// Tells this record from another that was written under the same key.
    pub nonce: u64,
    /// The conversation's record before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous: Option<Link>,
    /// What the main model reads in place of the reply.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<Message>,
    /// The first message repeats the round that was paused, in case the client has trimmed that round's reply away.
    #[serde(skip_serializing_if = "is_default")]
    pub reopens: bool,
    /// The reply comes back joined to that of `previous`, whose messages go first.
    #[serde(skip_serializing_if = "is_default")]
    pub joins: bool,
    /// The calls that a guardrail changed, as the client got them. Sending these back is no edit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub redacted: Vec<Call>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pages: Vec<Page>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<Paused>,
    #[serde(skip_serializing_if = "is_default")]
    pub spent: Spent,
    /// Sublet's tool has been called in this conversation, and so stays in its list.
    #[serde(skip_serializing_if = "is_default")]
    pub has_delegated: bool,
    /// The conversation has drawn on a tool server or a hosted tool, so its digest does not imply what is hidden.
    #[serde(skip_serializing_if = "is_default")]
    pub exclusive: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continuation: Option<Continuation>,
    /// For a record that is a piece of sub-agents' prompts, stored once under its own digest.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Granted>,
}

impl Record {
    /// Whether it only marks that its reply was given.
    pub fn is_marker(&self) -> bool {
        self.messages.is_empty() && self.paused.is_none()
    }

    /// The main model's last round in it.
    pub fn last_answer(&self) -> Option<&Arc<Answer>> {
        self.messages.iter().rev().find_map(|message| match message {
            Message::Assistant(answer) => Some(answer),
            _ => None,
        })
    }

    /// What the client has joined to the end of its reply. Calls would have had their results in between.
    pub fn sequel(&self, request: &Request, reply: &Seen) -> Option<Message> {
        let has_ended = self.paused.is_none() && self.last_answer()?.calls.is_empty();
        (request.has_references && has_ended).then(|| request.api.after_reference(request, reply))?
    }

    /// Drawn at first use. Minted ids are made from it, so it must not be guessable.
    pub fn nonce(&mut self) -> u64 {
        if self.nonce == 0 {
            self.nonce = getrandom::u64().expect("the system gives random bytes");
        }
        self.nonce
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub key: Key,
    pub nonce: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key(#[serde(with = "hex")] pub RecordKey);

/// What the turn's sub-agents have used up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spent {
    pub dispatches: u32,
    pub budget: Nanos,
}

/// How to go on from a reply whose history only the provider holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Continuation {
    /// The provider's id for the last round.
    pub reply: Option<String>,
    /// The fallback that wrote it, if that is at another provider than the model that was asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<Arc<str>>,
    /// That round, with its calls alone.
    pub answer: Arc<Answer>,
    /// What came after it, which the provider has not been sent.
    pub undelivered: Vec<Message>,
    /// So did all that the record before it has as undelivered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adds_to_previous: bool,
    /// The documents set aside so far.
    pub documents: Vec<Key>,
}

/// What one request added to a sub-agent's transcript.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page {
    pub handle: Id,
    /// On its first page.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opening: Option<StoredOpening>,
    pub messages: Vec<Message>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub amendments: Vec<Amendment>,
}

/// A change to the client's rules that a sub-agent was told of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amendment {
    pub removed: Vec<Sentence>,
    pub added: Vec<Sentence>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sentence {
    /// The one before it, so that a sentence that moves is a change.
    pub after: String,
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredOpening {
    pub agent: Arc<str>,
    pub pieces: Vec<Key>,
}

/// All of a sub-agent's prompt that comes before its task, which siblings share.
#[derive(Debug, Default, PartialEq)]
pub struct Opening {
    pub agent: Arc<str>,
    pub tools: Vec<Granted>,
    /// From most shared to least: its agent's prompt, the client's rules, context, briefing.
    pub messages: Vec<Message>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Granted {
    pub tool: Tool,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Client,
    Server { server: String, tool: String },
    Delegate,
}

#[derive(Clone, Debug)]
pub struct Transcript {
    pub opening: Arc<Opening>,
    pub messages: Vec<Message>,
    /// How many of the messages are in earlier records.
    pub stored: usize,
    /// To the rules in its opening, oldest first.
    pub amendments: Vec<Amendment>,
    pub stored_amendments: usize,
}

impl Transcript {
    pub fn new(opening: Arc<Opening>) -> Self {
        Self { opening, messages: Vec::new(), stored: 0, amendments: Vec::new(), stored_amendments: 0 }
    }
}

/// A round of the main model's whose sub-agents wait for the client.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Paused {
    /// The nonce of the record whose last answer is that round.
    pub round: u64,
    /// That round's usage, which stays the size of the main model's context.
    pub context: Tokens,
    pub batches: Vec<Batch>,
}
