//! The runner's state: batches, their runs and how far each has got. The record of a paused reply holds it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::record::{Key, Opening, is_default};
use crate::config::{Combine, Limits};
use crate::credits::Tally;
use crate::store::{Id, Millis, Nanos, Status};
use crate::wire::{Part, Refusal, Size, Text};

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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct End {
    pub status: Status,
    pub reason: Option<String>,
    /// It ran into its output limit.
    pub cut_by_length: bool,
    /// Its result, where that is not what its transcript says.
    pub text: Option<Text>,
    /// The piece that holds `text`, once a pause has stored that. In a record, `text` is then empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub piece: Option<Key>,
    /// Why Sublet would not make a call for it, for a request that has to fail with the same status.
    #[serde(skip)]
    pub refusal: Option<Refusal>,
}

/// Of the runs that have ended, at every depth.
pub(super) fn ends_in(batches: &mut [Batch]) -> Vec<&mut End> {
    let runs = batches.iter_mut().flat_map(|batch| &mut batch.runs);
    runs.flat_map(|run| match &mut run.state {
        State::Ended(end) => vec![end],
        State::Waiting { batches, .. } => ends_in(batches),
        State::Ready => Vec::new(),
    })
    .collect()
}

impl End {
    pub fn new(status: Status, reason: impl Into<String>) -> Self {
        Self { status, reason: Some(reason.into()), cut_by_length: false, text: None, piece: None, refusal: None }
    }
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
