//! The short cut for a chunk that is the one before it with other text.

use crate::wire::json::Json;
use crate::wire::mould::Mould;
use crate::wire::{Draft, Lone};

/// Learning costs more than parsing, so a stream whose chunks never repeat stops trying.
const PATIENCE: u8 = 6;

#[derive(Default)]
pub struct Repeats {
    last: Option<Repeat>,
    misses: u8,
}

#[derive(Clone)]
pub struct Repeat {
    /// Its values are the text, OpenAI's padding and the time.
    mould: Mould<3>,
    target: Target,
}

#[derive(Clone, Copy)]
enum Target {
    Text,
    Reasoning,
    /// By the call's place in the draft, which is also its `index`.
    Arguments(usize),
}

impl Repeat {
    /// The escaped text of a chunk that is such a repeat.
    #[inline]
    pub fn text_of<'a>(&self, chunk: &'a [u8]) -> Option<&'a [u8]> {
        self.mould.fit(chunk)?[0].escaped()
    }

    /// Where that text belongs.
    pub fn buffer<'a>(&self, draft: &'a mut Draft) -> &'a mut Vec<u8> {
        match self.target {
            Target::Text => &mut draft.text,
            Target::Reasoning => &mut draft.reasoning,
            Target::Arguments(place) => &mut draft.calls[place].arguments,
        }
    }
}

impl Repeats {
    /// What the last chunk was a repeat of, if it was one.
    pub fn current(&self) -> Option<&Repeat> {
        self.last.as_ref().filter(|_| self.misses == 0)
    }

    /// Adds the chunk to the draft if it repeats the last one.
    #[inline]
    pub fn read(&mut self, chunk: &[u8], draft: &mut Draft) -> bool {
        let Some((repeat, text)) = self.last.as_ref().and_then(|repeat| Some((repeat, repeat.text_of(chunk)?))) else {
            self.last = None;
            return false;
        };
        repeat.buffer(draft).extend_from_slice(text);
        (draft.plain, draft.lone) = match repeat.target {
            Target::Text => (true, Some(Lone::Text)),
            Target::Reasoning => (true, None),
            Target::Arguments(place) => (false, Some(Lone::Arguments(place))),
        };
        self.misses = 0;
        true
    }

    /// Takes a chunk of one choice, with no finish and no usage, that has just been read in full. `place_of` finds a
    /// call in the draft by its `index`.
    pub fn learn(&mut self, chunk: &[u8], place_of: impl Fn(i64) -> Option<usize>) {
        if self.misses >= PATIENCE {
            return;
        }
        let [choices, padding, time] = Json::checked(chunk).pick(["choices", "obfuscation", "created"]);
        let choice = choices.items().next().unwrap_or_default();
        let [delta, finish, logprobs] = choice.pick(["delta", "finish_reason", "logprobs"]);
        // A repeat is forwarded as it is or rebuilt from its text, which would keep an empty finish or lose logprobs.
        if !finish.is_null() || !logprobs.is_null() {
            return;
        }
        let found = match sole_member(delta, "") {
            Some((b"content", text)) => Some((text, Target::Text)),
            Some((b"reasoning" | b"reasoning_content", text)) => Some((text, Target::Reasoning)),
            Some((b"tool_calls", calls)) => arguments_in(calls, place_of),
            _ => None,
        };
        if let Some((text, target)) = found.filter(|(text, _)| text.escaped().is_some()) {
            self.last = Some(Repeat { mould: Mould::of(chunk, [text, padding, time]), target });
            self.misses += 1;
        }
    }
}

fn arguments_in<'a>(calls: Json<'a>, place_of: impl Fn(i64) -> Option<usize>) -> Option<(Json<'a>, Target)> {
    let call = calls.items().next().filter(|_| calls.items().count() == 1)?;
    let index = call.get("index").count()?;
    let place = place_of(index).filter(|place| *place as i64 == index)?;
    let (b"function", function) = sole_member(call, "index")? else { return None };
    let (b"arguments", text) = sole_member(function, "")? else { return None };
    Some((text, Target::Arguments(place)))
}

/// The only member that is not null, leaving one name aside.
fn sole_member<'a>(object: Json<'a>, except: &str) -> Option<(&'a [u8], Json<'a>)> {
    let mut members = object.members().filter(|(name, value)| !value.is_null() && *name != except.as_bytes());
    members.next().filter(|_| members.next().is_none())
}
