//! The part of a draft that a client has not seen yet.

use super::draft::{Draft, DraftCall, Piece};
use super::message::BLANK_LINE;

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
