//! A model's answer while it arrives, and the part of it that a client has not seen yet.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::Repeat;
use super::json::{Json, decoded_len};
use super::message::{Answer, BLANK_LINE, Call, Origin, Raw, Size, Text, ToolKind};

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

/// Tokens by how they are priced. Only `long_cache_write` and `reasoning` overlap others.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub input: i64,
    pub cached_input: i64,
    pub cache_write: i64,
    /// The part of `cache_write` that is kept for an hour or more.
    pub long_cache_write: i64,
    pub output: i64,
    /// The part of `output` that was reasoning.
    pub reasoning: i64,
    /// The provider's own figure, in US dollars.
    pub cost: Option<f64>,
}

impl Usage {
    pub fn prompt(&self) -> i64 {
        self.input + self.cached_input + self.cache_write
    }

    pub fn total(&self) -> i64 {
        self.prompt() + self.output
    }

    /// Reads either OpenAI API's usage. Counts can disagree: some providers leave reasoning out of the output.
    /// Cache writes whose lifetime it does not give are taken to have the one that was asked for.
    pub fn of_openai(usage: Json, wants_long_cache: bool) -> Option<Self> {
        let [prompt, input, completion, output, total, cost, is_byok, hits] = usage.pick([
            "prompt_tokens",
            "input_tokens",
            "completion_tokens",
            "output_tokens",
            "total_tokens",
            "cost",
            "is_byok",
            "prompt_cache_hit_tokens",
        ]);
        let prompt = prompt.count().or(input.count())?;
        let total = total.count().unwrap_or(0);
        let output = completion.count().or(output.count()).unwrap_or(0).max(total - prompt);
        let mut read = Self { output, cost: cost.number(), cached_input: hits.count().unwrap_or(0), ..Self::default() };
        if is_byok.is_true() {
            // OpenRouter's cost is then only its fee, and the model's maker bills the rest.
            let billed_by_maker = usage.get("cost_details").get("upstream_inference_cost").number();
            read.cost = billed_by_maker.map(|billed| billed + read.cost.unwrap_or(0.0));
        }
        let mut long_writes = None;
        for (_, details) in usage.members().filter(|(name, _)| name.ends_with(b"_details")) {
            let [cached, written, lifetimes, reasoning] =
                details.pick(["cached_tokens", "cache_write_tokens", "cache_write_tokens_details", "reasoning_tokens"]);
            long_writes = long_writes.or(lifetimes.given().and_then(|all| all.get("ttl_12h_tokens").count()));
            read.cached_input = read.cached_input.max(cached.count().unwrap_or(0));
            read.cache_write = read.cache_write.max(written.count().unwrap_or(0));
            read.reasoning = read.reasoning.max(reasoning.count().unwrap_or(0));
        }
        read.cached_input = read.cached_input.min(prompt);
        read.cache_write = read.cache_write.min(prompt - read.cached_input);
        let assumed = if wants_long_cache { read.cache_write } else { 0 };
        read.long_cache_write = long_writes.unwrap_or(assumed).min(read.cache_write);
        read.input = prompt - read.cached_input - read.cache_write;
        Some(read)
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input += other.input;
        self.cached_input += other.cached_input;
        self.cache_write += other.cache_write;
        self.long_cache_write += other.long_cache_write;
        self.output += other.output;
        self.reasoning += other.reasoning;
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

/// How much of a reply the client has been sent, over all its rounds.
#[derive(Debug, Default)]
pub struct Sent {
    /// The names of Sublet's own tools, whose calls are never sent.
    pub hidden_tools: Vec<&'static str>,
    text: usize,
    reasoning: usize,
    refusal: usize,
    calls: Vec<SentCall>,
    call_count: usize,
    has_text: bool,
    owes_blank_line: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct SentCall {
    index: Option<usize>,
    arguments: usize,
    extra: usize,
}

impl Sent {
    /// Starts on a new draft, or on other text that stands apart from what came before.
    pub fn begin_section(&mut self) {
        (self.text, self.reasoning, self.refusal) = (0, 0, 0);
        self.calls.clear();
        self.owes_blank_line = self.has_text;
    }

    pub fn hides(&self, tool: &str) -> bool {
        self.hidden_tools.contains(&tool)
    }

    pub fn owes_blank_line(&self) -> bool {
        self.owes_blank_line
    }

    /// What must go before text that is sent now.
    pub fn separator(&mut self) -> &'static [u8] {
        self.has_text = true;
        if std::mem::take(&mut self.owes_blank_line) { BLANK_LINE } else { b"" }
    }

    /// The index for one more call.
    pub fn next_call(&mut self) -> usize {
        self.call_count += 1;
        self.call_count - 1
    }

    pub fn call_count(&self) -> usize {
        self.call_count
    }

    pub fn has_calls(&self) -> bool {
        self.call_count > 0
    }

    /// Counts the draft's text as sent, for an event that was forwarded as it came.
    pub fn catch_up(&mut self, draft: &Draft) {
        (self.text, self.reasoning, self.refusal) = (draft.text.len(), draft.reasoning.len(), draft.refusal.len());
        self.has_text |= self.text > 0;
    }

    /// Counts a call's arguments as sent, if the client knows the call by its place in the draft.
    pub fn catch_up_call(&mut self, place: usize, draft: &Draft) -> bool {
        let call = self.calls.get_mut(place).filter(|call| call.index == Some(place));
        call.map(|call| call.arguments = draft.calls[place].arguments.len()).is_some()
    }

    /// Hands over the draft's new text. The caller puts `separator` before a `Piece::Text`.
    pub fn new_text<'a>(&mut self, draft: &'a Draft) -> impl Iterator<Item = Piece<'a>> + use<'a> {
        let new = |all: &'a [u8], sent: &mut usize| {
            Some(&all[std::mem::replace(sent, all.len())..]).filter(|new| !new.is_empty())
        };
        let pieces = [
            new(&draft.reasoning, &mut self.reasoning).map(Piece::Reasoning),
            new(&draft.text, &mut self.text).map(Piece::Text),
            new(&draft.refusal, &mut self.refusal).map(Piece::Refusal),
        ];
        pieces.into_iter().flatten()
    }

    /// Hands over what is new of the calls to the client's tools.
    pub fn new_calls<'a>(&mut self, draft: &'a Draft, mut send: impl FnMut(Piece<'a>)) {
        self.calls.resize(draft.calls.len(), SentCall::default());
        for (position, call) in draft.calls.iter().enumerate() {
            let mut sent = self.calls[position];
            let DraftCall { id, name, kind, .. } = call;
            if sent.index.is_none() {
                // A name can come in fragments, and one of Sublet's own must not be taken for the client's.
                let could_be_hidden =
                    call.arguments.is_empty() && self.hidden_tools.iter().any(|own| own.starts_with(name));
                let known = draft.finish.is_some() || call.named && !name.is_empty() && !could_be_hidden;
                if !known || self.hides(name) {
                    continue;
                }
                let index = *sent.index.insert(self.next_call());
                send(Piece::Call { index, id, name, kind: *kind });
            }
            let index = sent.index.unwrap_or_default();
            if sent.extra < call.extra.len() {
                send(Piece::CallExtra { index, members: &call.extra[sent.extra..] });
            }
            if sent.arguments < call.arguments.len() {
                send(Piece::Arguments { index, kind: *kind, text: &call.arguments[sent.arguments..] });
            }
            self.calls[position] =
                SentCall { index: sent.index, arguments: call.arguments.len(), extra: call.extra.len() };
        }
    }
}
