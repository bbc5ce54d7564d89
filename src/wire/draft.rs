//! A model's answer while it arrives.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::json::{Json, decoded_len};
use super::message::{Answer, Call, Origin, Raw, Size, Text, ToolKind};
use super::{Repeat, Usage};

/// Far more than any model writes in one call.
pub const MAX_ANSWER_BYTES: usize = 64 << 20;
const MAX_CALLS: usize = 1024;

/// Reads one call's reply into a draft.
pub trait Reader: Send {
    /// Takes the data of one event.
    fn event(&mut self, data: &Bytes, draft: &mut Draft) -> Result<(), Fault>;

    /// What the last event was a repeat of. Further repeats change nothing but their buffer, and may skip the reader.
    fn repeat(&self) -> Option<&Repeat> {
        None
    }

    /// Takes a reply that was not streamed.
    fn whole(&mut self, body: &Bytes, draft: &mut Draft) -> Result<(), Fault>;

    /// What must be echoed, for `Answer::native`. Called once, at the end.
    fn native(&mut self, draft: &Draft) -> Raw;
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    /// The provider said that it failed. Holds its error object, or whatever stood in for one.
    #[error("the provider reported an error")]
    Reported(Raw),
    #[error("the provider's reply is unreadable: {0}")]
    Unreadable(String),
}

impl Fault {
    pub fn reported(error: Json) -> Self {
        Self::Reported(Raw(Bytes::copy_from_slice(error.bytes())))
    }
}

impl From<super::json::Malformed> for Fault {
    fn from(error: super::json::Malformed) -> Self {
        Self::Unreadable(error.to_string())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finish {
    /// The model ended by itself, with or without calls.
    Stop,
    Length,
    Filtered,
    /// A provider's own reason for ending early.
    Other(String),
}

impl Finish {
    /// Servers that speak Chat Completions often pass on their engine's or their upstream's own word.
    pub fn named(reason: &str) -> Self {
        match &*reason.to_ascii_lowercase() {
            "stop" | "stop_sequence" | "eos" | "eos_token" | "end" | "end_turn" | "complete" | "completed"
            | "finished" => Self::Stop,
            "tool_calls" | "tool_call" | "tool_use" | "function_call" => Self::Stop,
            "length" | "model_length" | "max_tokens" | "max_output_tokens" | "model_context_window_exceeded" => {
                Self::Length
            }
            "content_filter" | "content_filtered" | "refusal" | "guardrail_intervened" | "sensitive" => Self::Filtered,
            "safety" | "recitation" | "prohibited_content" | "blocklist" | "spii" => Self::Filtered,
            _ => Self::Other(reason.to_owned()),
        }
    }

    /// As Chat Completions names it.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Stop => "stop",
            Self::Length => "length",
            Self::Filtered => "content_filter",
            Self::Other(reason) => reason,
        }
    }
}

/// Its buffers hold escaped text and only grow, so what is new is whatever lies past the last length seen.
#[derive(Debug, Default)]
pub struct Draft {
    /// The provider's id for the reply, escaped.
    pub id: Vec<u8>,
    pub text: Vec<u8>,
    /// The provider's messages end to end, once `text` is not just that.
    pub verbatim_text: Option<Vec<u8>>,
    pub reasoning: Vec<u8>,
    pub refusal: Vec<u8>,
    pub calls: Vec<DraftCall>,
    pub finish: Option<Finish>,
    /// Whether each choice after the first has finished, by its index.
    pub other_choices: BTreeMap<u16, bool>,
    /// The last that was reported.
    pub usage: Option<Usage>,
    /// Whether `usage` came with or after the finish. Before that it is only a lower bound.
    pub usage_is_final: bool,
    /// The stream's last event has come.
    pub ended: bool,
    /// The last event can go to a client of the same API as it is.
    pub plain: bool,
    /// The one thing that the last event held, where its reader knows that it held no more.
    pub lone: Option<Lone>,
    /// Output that no buffer here holds, such as further choices, for estimates and the size limit.
    pub other_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Lone {
    Text,
    /// For the call at this place, which the provider numbers the same.
    Arguments(usize),
}

#[derive(Debug, Default)]
pub struct DraftCall {
    pub id: String,
    pub id_was_replaced: bool,
    pub name: String,
    pub kind: ToolKind,
    /// The name is whole, or as good as.
    pub named: bool,
    pub arguments: Vec<u8>,
    /// Members to echo, each after a comma.
    pub extra: Vec<u8>,
}

impl Draft {
    /// Starts a call. An empty or repeated id is replaced, since results are matched by id.
    pub fn open_call(&mut self, id: &str) -> Result<&mut DraftCall, Fault> {
        if self.calls.len() >= MAX_CALLS {
            return Err(Fault::Unreadable(format!("it makes over {MAX_CALLS} tool calls")));
        }
        let usable = !id.is_empty() && self.calls.iter().all(|call| call.id != id);
        let id = if usable { id.to_owned() } else { format!("call_{:024x}", fastrand::u128(..) >> 32) };
        Ok(self.calls.push_mut(DraftCall { id, id_was_replaced: !usable, ..DraftCall::default() }))
    }

    /// Gathers pieces again, for a reply that is written at its end.
    pub fn add(&mut self, piece: Piece) {
        match piece {
            Piece::Text(text) => self.text.extend_from_slice(text),
            Piece::Reasoning(text) => self.reasoning.extend_from_slice(text),
            Piece::Refusal(text) => self.refusal.extend_from_slice(text),
            Piece::Call { id, name, kind, .. } => {
                self.calls.push(DraftCall {
                    id: id.into(),
                    name: name.into(),
                    kind,
                    named: true,
                    ..DraftCall::default()
                });
            }
            Piece::Arguments { index, text, .. } => self.calls[index].arguments.extend_from_slice(text),
            Piece::CallExtra { index, members } => self.calls[index].extra.extend_from_slice(members),
        }
    }

    pub fn written_bytes(&self) -> usize {
        let calls = self.calls.iter().map(|call| call.name.len() + call.arguments.len() + call.extra.len());
        self.text.len() + self.reasoning.len() + self.refusal.len() + self.other_bytes + calls.sum::<usize>()
    }

    /// For an estimate of the output.
    pub fn written_size(&self) -> Size {
        let arguments = self.calls.iter().map(|call| &call.arguments);
        let escaped = [&self.text, &self.reasoning, &self.refusal].into_iter().chain(arguments);
        Size::text(self.written_bytes() - escaped.map(|text| text.len() - decoded_len(text)).sum::<usize>())
    }

    /// The text of a client that was relayed the provider's own events.
    pub fn relayed_text(&self) -> &[u8] {
        self.verbatim_text.as_ref().unwrap_or(&self.text)
    }

    /// Leaves the draft's buffers empty.
    pub fn take_answer(&mut self, native: Raw, origin: Option<Origin>) -> Answer {
        let call = |mut call: DraftCall| {
            if let Some(comma) = call.extra.first_mut() {
                *comma = b'{';
                call.extra.push(b'}');
            }
            let (arguments, extra) = (Text::from_escaped(call.arguments), Raw(call.extra.into()));
            Call { id: call.id, name: call.name, kind: call.kind, arguments, extra }
        };
        Answer {
            text: Text::from_escaped(std::mem::take(&mut self.text)),
            refusal: Text::from_escaped(std::mem::take(&mut self.refusal)),
            calls: self.calls.drain(..).map(call).collect(),
            native,
            origin,
        }
    }
}

/// Something to send a client. Text is escaped, and `index` counts the calls that the client sees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Piece<'a> {
    Text(&'a [u8]),
    Reasoning(&'a [u8]),
    Refusal(&'a [u8]),
    Call {
        index: usize,
        id: &'a str,
        name: &'a str,
        kind: ToolKind,
    },
    Arguments {
        index: usize,
        kind: ToolKind,
        text: &'a [u8],
    },
    /// Members for the call, each after a comma, in the provider's API's shape.
    CallExtra {
        index: usize,
        members: &'a [u8],
    },
}
