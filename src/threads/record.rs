//! What is stored for a reply that hid something. A record never changes, so retries, edits and branches are safe, and
//! it holds only what its request added, so stored bytes grow with the conversation and no faster.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::config::{Combine, Limits};
use crate::credits::Tally;
use crate::store::{Id, Millis, Nanos, RecordKey, Status, Tokens};
use crate::wire::{Answer, Message, Part, Refusal, Size, Text, Tool};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Default, Serialize, Deserialize)]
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
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pages: Vec<Page>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<Paused>,
    #[serde(skip_serializing_if = "is_default")]
    pub spent: Spent,
    /// Sublet's tool has been called in this conversation, and so stays in its list.
    #[serde(skip_serializing_if = "is_default")]
    pub has_delegated: bool,
    /// The conversation has drawn on Sublet's own tools, so its visible history does not imply what is hidden.
    #[serde(skip_serializing_if = "is_default")]
    pub exclusive: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continuation: Option<Continuation>,
    /// For a record that is a piece of sub-agents' prompts, stored once under its own digest.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Granted>,
}

impl Record {
    /// The main model's last round in it.
    pub fn last_answer(&self) -> Option<&Arc<Answer>> {
        self.messages.iter().rev().find_map(|message| match message {
            Message::Assistant(answer) => Some(answer),
            _ => None,
        })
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

/// The tasks of one `delegate` call, workflow step or request to `/v1/delegations`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    pub call_id: String,
    pub combine: Combine,
    pub runs: Vec<Run>,
}

/// One execution of a task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub agent: Arc<str>,
    /// The start of its task.
    pub title: Arc<str>,
    /// Names the sub-agent: the id of its first execution. `None` until that starts.
    pub handle: Option<Id>,
    pub tally: Option<Tally>,
    /// Where this execution starts in the transcript.
    pub start: usize,
    pub limits: Limits,
    /// What its children's ended batches have spent of its budget.
    pub passed_down: Nanos,
    pub channel: Option<ChannelUse>,
    /// Its success would cancel its siblings, so an empty reply is none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub competes: bool,
    pub state: State,
    /// Until it starts. Nothing is stored while a run is queued.
    #[serde(skip)]
    pub brief: Option<Brief>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ChannelUse {
    /// Its text goes out as it is written, and not only once it has ended well.
    pub live: bool,
    /// All that it has to show so far has reached the client.
    pub shown: bool,
    /// Its output limit is its share of the client's.
    pub has_clients_limit: bool,
}

#[derive(Clone, Debug)]
pub struct Brief {
    pub opening: Arc<Opening>,
    pub task: String,
    /// Material for a resumed sub-agent that its opening does not have.
    pub added: Vec<Part>,
    /// Of its first prompt.
    pub size: Size,
    pub briefing: Option<Arc<str>>,
    /// As much of that as the log keeps for each of the batch's runs.
    pub logged_briefing: Option<Arc<str>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Ready,
    Waiting { lent: Vec<Lent>, batches: Vec<Batch> },
    Ended(End),
}

impl Run {
    pub fn end(&self) -> Option<&End> {
        if let State::Ended(end) = &self.state { Some(end) } else { None }
    }

    pub fn is_ok(&self) -> bool {
        self.end().is_some_and(|end| end.status == Status::Ok)
    }
}

impl Batch {
    pub fn has_ended(&self) -> bool {
        self.runs.iter().all(|run| run.end().is_some())
    }

    pub fn has_succeeded(&self) -> bool {
        if self.combine == Combine::Best { self.runs.iter().any(Run::is_ok) } else { self.runs.iter().all(Run::is_ok) }
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        self.runs.iter().find_map(|run| run.end()?.refusal.as_ref())
    }

    /// What its runs and all below them have used of their budgets.
    pub fn spent(&self) -> Nanos {
        let below = |run: &Run| match &run.state {
            State::Waiting { batches, .. } => batches.iter().map(Self::spent).sum(),
            _ => 0,
        };
        self.runs
            .iter()
            .map(|run| run.tally.as_ref().map_or(0, |tally| tally.counted) + run.passed_down + below(run))
            .sum()
    }
}

impl End {
    pub fn new(status: Status, reason: impl Into<String>) -> Self {
        Self { status, reason: Some(reason.into()), cut_by_length: false, text: None, refusal: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct End {
    pub status: Status,
    pub reason: Option<String>,
    /// It ran into its output limit.
    pub cut_by_length: bool,
    /// Its result, where that is not what its transcript says.
    pub text: Option<Text>,
    /// Why Sublet would not make a call for it, for a request that has to fail with the same status.
    #[serde(skip)]
    pub refusal: Option<Refusal>,
}

/// A sub-agent's call to one of the client's tools.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lent {
    pub call_id: String,
    /// The id that the client knows it by. `None` until a reply has carried it.
    pub minted: Option<String>,
    /// The tool, and when the sub-agent called it, for its span.
    pub tool: String,
    pub called_at: Millis,
}
