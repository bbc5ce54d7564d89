//! Turns the history that a client sent into the one that the main model reads.

use std::collections::HashMap;
use std::sync::Arc;

use super::history::History;
use super::record::*;
use super::thread::{Found, Thread};
use crate::store;
use crate::wire::{Answer, Entry, Message, Part, Request, Role, Size, Text};

/// How much of each end of a set-aside document the main model still reads.
const EXCERPT_CHARS: usize = 240;

/// How the main model is to see the conversation.
pub struct View<'a> {
    pub note_prefixes: &'a [String],
    pub set_aside_tokens: Option<u32>,
    pub lens: &'a Lens,
}

/// Where agents share a conversation, the part that one of them sees.
#[derive(Default)]
pub struct Lens {
    /// Goes before everything.
    pub prompt: Option<Text>,
    /// By their place in the request: messages to leave out, or to read differently.
    pub changes: HashMap<usize, Option<Message>>,
}

#[derive(Default)]
pub struct Restored {
    pub history: History,
    /// In order: the first is `doc-1`. Each with the stand-in that the main model reads.
    pub documents: Vec<(Message, Message)>,
    pub waiting: Option<Box<Waiting>>,
    pub spent: Spent,
    pub has_delegated: bool,
    pub exclusive: bool,
    /// Something hidden was put back.
    pub has_thread: bool,
    /// From the record of the reply that the request continues. Its documents are the first of `documents`.
    pub continuation: Option<Continuation>,
    /// The last message that is the user's own, and no note.
    pub asked: Option<usize>,
    /// The record that stands in for the request's last message, if that is a reply.
    pub ends_in: Option<Arc<Record>>,
}

/// Sub-agents that the last reply left paused, and what the client has sent since.
pub struct Waiting {
    /// The main model's round that started them.
    pub answer: Arc<Answer>,
    pub paused: Paused,
    /// By minted id.
    pub results: HashMap<String, Vec<Part>>,
    pub notes: Vec<Message>,
    /// The user has said something new.
    pub interrupted: bool,
}

impl Thread<'_> {
    /// If the store fails, the history goes as it came. That is an error only for a request that continues a reply,
    /// or whose pause was found without the results that wait in it.
    pub async fn restore(&mut self, view: &View<'_>) -> Result<Restored, store::Error> {
        let request = self.request();
        let mut found = match self.find().await {
            Err(_) if request.previous_reply.is_none() => Vec::new(),
            found => found?,
        };
        if found.is_empty() {
            return Ok(self.as_it_came(view));
        }
        found.retain(|found| found.index.is_none_or(|index| !view.lens.changes.contains_key(&index)));
        Box::pin(self.restore_from(found, view)).await
    }

    /// The history with nothing hidden put back.
    pub fn as_it_came(&self, view: &View) -> Restored {
        self.lay_out(&[], None, Vec::new(), view).restored
    }

    async fn restore_from(&mut self, parts: Vec<Found>, view: &View<'_>) -> Result<Restored, store::Error> {
        let mut found = Vec::with_capacity(parts.len());
        for part in parts {
            found.extend(self.with_joined_replies(part).await);
        }
        let link = |found: &Found| Link { key: found.key, nonce: found.record.nonce };
        let mut paused_round = None;
        if let Some(paused) = found.last().and_then(|last| last.record.paused.as_ref()) {
            let round = |record: &Record| record.last_answer().filter(|_| record.nonce == paused.round).cloned();
            paused_round = self.search(found.last().map(link), round).await;
        }
        found = with_split_replies(found, self.request());
        drop_unclosed(&mut found, paused_round.is_some(), self.request(), view.lens);
        self.latest = found.last().map(link);

        let mut continuation = self.continuation(found.first().filter(|first| first.index.is_none()).map(link)).await?;
        let earlier = self.pieces(continuation.as_ref().map_or(&[], |continuation| &continuation.documents)).await?;
        if let (Some(continuation), None) = (&mut continuation, &earlier) {
            continuation.documents.clear();
        }
        let documents = earlier.iter().flatten().flat_map(|piece| piece.messages.clone()).collect();
        let Layout { mut restored, since, .. } = self.lay_out(&found, continuation, documents, view);
        if let Some((answer, mut paused)) = paused_round.zip(found.last().and_then(|last| last.record.paused.clone())) {
            self.load_results(&mut paused).await?;
            let Since { results, notes, interrupted, .. } = since;
            restored.waiting = Some(Box::new(Waiting { answer, paused, results, notes, interrupted }));
        }
        Ok(restored)
    }

    /// Makes one record stand for replies that came back as one message. `None` if any of theirs is gone.
    async fn with_joined_replies(&self, found: Found) -> Option<Found> {
        if !found.record.joins || found.index.is_none() {
            return Some(found);
        }
        let mut newest_first = vec![found.record.messages.clone()];
        let gather = |record: &Record| {
            newest_first.push(record.messages.clone());
            (!record.joins).then_some((record.previous, record.reopens))
        };
        let (previous, reopens) = self.search(found.record.previous, gather).await?;
        let messages = newest_first.into_iter().rev().flatten().collect();
        Some(Found {
            record: Arc::new(Record { previous, reopens, messages, ..Record::clone(&found.record) }),
            ..found
        })
    }

    /// How to go on from a reply, with all that is undelivered.
    async fn continuation(&self, reply: Option<Link>) -> Result<Option<Continuation>, store::Error> {
        let mut newest_first = Vec::new();
        let gather = |record: &Record| {
            newest_first.extend(record.continuation.clone());
            record.continuation.as_ref().is_none_or(|continuation| !continuation.adds_to_previous).then_some(())
        };
        self.try_search(reply, gather).await?;
        let undelivered =
            newest_first.iter_mut().rev().flat_map(|each| std::mem::take(&mut each.undelivered)).collect();
        Ok(newest_first.into_iter().next().map(|newest| Continuation { undelivered, ..newest }))
    }

    fn lay_out<'v>(
        &'v self,
        found: &[Found],
        continuation: Option<Continuation>,
        documents: Vec<Message>,
        view: &'v View,
    ) -> Layout<'v> {
        let request = self.request();
        let mut layout = Layout { thread: self, view, restored: Restored::default(), since: Since::default() };
        for document in documents {
            layout.set_aside(document);
        }
        if let Some(prompt) = &view.lens.prompt {
            layout.restored.history.add(Message::System(prompt.clone()));
        }
        let last = found.last().filter(|last| last.index.is_some_and(|index| index + 1 == request.messages.len()));
        layout.restored.ends_in = last.map(|last| last.record.clone()).filter(|record| !record.is_marker());
        let mut found = found.iter().peekable();
        if let Some(continued) = found.next_if(|found| found.index.is_none()) {
            layout.continue_from(&continued.record, continuation.unwrap_or_default());
        }
        let (mut after_results, mut last_key) = (false, None);
        for (index, seen) in request.messages.iter().enumerate() {
            let changed = view.lens.changes.get(&index);
            match (seen.role, found.next_if(|found| found.index == Some(index))) {
                _ if matches!(changed, Some(None)) => continue,
                // Some clients give each call of one reply a message of its own, with its result after it.
                (Role::Assistant, Some(found)) if last_key == Some(found.key) => {}
                (Role::Assistant, Some(this)) => {
                    last_key = Some(this.key);
                    let rest = found.clone().take_while(|next| next.key == this.key).filter_map(|next| next.index);
                    let edited = edited_round(&this.record, [index].into_iter().chain(rest), request);
                    layout.recorded_reply(index, &this.record, edited)
                }
                (Role::Assistant, None) => {
                    last_key = None;
                    layout.plain_reply(index)
                }
                (Role::Tool, _) => layout.result(index),
                (Role::User, _) if after_results && is_note(&request.message(index), view.note_prefixes) => {
                    layout.note(index)
                }
                (Role::User, _) => layout.question(index, changed.cloned().flatten()),
                (Role::System, _) => layout.restored.history.add_entry(Entry::Client(index..index + 1)),
            }
            after_results = seen.role == Role::Tool
                || after_results && seen.role != Role::Assistant && layout.restored.asked != Some(index);
        }
        layout
    }
}

/// Where a client gives each call a message of its own, only those with lent calls are recognised. The main model's
/// own calls of the same reply stand just before them, and belong to the same record.
fn with_split_replies(found: Vec<Found>, request: &Request) -> Vec<Found> {
    let mut all: Vec<Found> = Vec::with_capacity(found.len());
    for this in found {
        if let (Some(index), Some(round), Some(_)) = (this.index, this.record.last_answer(), &this.record.paused) {
            let mut elsewhere: Vec<_> =
                round.calls.iter().filter(|call| request.calls_of(index).all(|id| id != call.id)).collect();
            let mut is_part = |index: &usize| {
                let Message::Assistant(part) = request.message(*index) else { return false };
                let before = elsewhere.len();
                // Some providers use the same ids in every round.
                elsewhere.retain(|own| !part.calls.iter().any(|call| call.id == own.id && call.name == own.name));
                !part.calls.is_empty() && before - elsewhere.len() == part.calls.len()
            };
            let unclaimed = all.last().and_then(|last| last.index).map_or(0, |last| last + 1)..index;
            let replies = unclaimed.rev().filter(|index| request.messages[*index].role == Role::Assistant);
            let parts: Vec<_> = replies.take_while(&mut is_part).collect();
            all.extend(parts.into_iter().rev().map(|index| Found { index: Some(index), ..this.clone() }));
        }
        all.push(this);
    }
    all
}

/// A record's last round with the client's version of its calls, if those in the messages `parts` differ.
fn edited_round(record: &Record, parts: impl Iterator<Item = usize>, request: &Request) -> Option<Arc<Answer>> {
    let round = record.last_answer()?;
    let mut edited = None;
    for index in parts.filter(|index| request.calls_of(*index).any(|id| round.calls.iter().any(|own| own.id == id))) {
        let Message::Assistant(sent) = request.message(index) else { continue };
        // What cannot be read is empty, as in a reference or a built-in tool's call, and is no edit.
        for call in sent.calls.iter().filter(|call| !call.name.is_empty() && !call.arguments.is_empty()) {
            let Some(place) = round.calls.iter().position(|own| own.id == call.id && own.kind == call.kind) else {
                continue;
            };
            let shown = record.redacted.iter().find(|shown| shown.id == call.id).unwrap_or(&round.calls[place]);
            if !call.means(shown) {
                let own = &mut edited.get_or_insert_with(|| Answer::clone(round)).calls[place];
                (own.name, own.arguments) = (call.name.clone(), call.arguments.clone());
            }
        }
    }
    edited.map(Arc::new)
}

/// A pause that led nowhere is forgotten, so that its calls and results go as they came and nothing is lost.
fn drop_unclosed(found: &mut Vec<Found>, can_resume: bool, request: &Request, lens: &Lens) {
    let is_reply =
        |index: &usize| request.messages[*index].role == Role::Assistant && !lens.changes.contains_key(index);
    let mut kept: Vec<Found> = Vec::with_capacity(found.len());
    for this in found.drain(..).rev() {
        let next_reply = (this.index.map_or(0, |index| index + 1)..request.messages.len()).find(is_reply);
        let follows = |next: &Found| {
            let is_linked = next.record.previous.is_some_and(|link| link.nonce == this.record.nonce);
            next.index == next_reply && (is_linked || next.key == this.key)
        };
        let leads_on = if next_reply.is_none() { can_resume } else { kept.last().is_some_and(follows) };
        if this.record.paused.is_none() || leads_on || this.index.is_none() {
            kept.push(this);
        }
    }
    found.extend(kept.into_iter().rev());
}

/// Whether a message after tool results is the client program's, and nothing new from the user.
pub fn is_note(message: &Message, prefixes: &[String]) -> bool {
    message.parts().iter().all(|part| {
        let Some(text) = part.text().map(Text::decode) else { return part.is_image() };
        let mut rest = text.trim_start();
        while let Some(prefix) = prefixes.iter().find(|prefix| rest.starts_with(*prefix)) {
            // A tag's note ends with the tag, since some clients put the user's words in the same text.
            let close = prefix.strip_prefix('<').map(|name| format!("</{name}"));
            rest = close.and_then(|close| rest.split_once(&close)).map_or("", |(_, after)| after.trim_start());
            if rest.is_empty() {
                break;
            }
        }
        rest.is_empty()
    })
}

struct Layout<'a> {
    thread: &'a Thread<'a>,
    view: &'a View<'a>,
    restored: Restored,
    since: Since,
}

/// What has come since the last reply.
#[derive(Default)]
struct Since {
    is_paused: bool,
    /// That reply also carried calls of the main model's own.
    has_own_calls: bool,
    results: HashMap<String, Vec<Part>>,
    notes: Vec<Message>,
    interrupted: bool,
}

impl Layout<'_> {
    fn adopt(&mut self, record: &Record) {
        self.restored.spent = record.spent;
        self.restored.has_thread |= !record.is_marker();
        self.restored.has_delegated |= record.has_delegated;
        self.restored.exclusive |= record.exclusive;
        self.since = Since { is_paused: record.paused.is_some(), ..Since::default() };
    }

    fn continue_from(&mut self, record: &Record, continuation: Continuation) {
        self.adopt(record);
        self.restored.has_thread = true;
        let continuation = self.restored.continuation.insert(continuation);
        self.restored.history.await_results(continuation.answer.clone());
        continuation.undelivered.iter().for_each(|message| self.restored.history.add(message.clone()));
    }

    fn recorded_reply(&mut self, index: usize, record: &Record, edited: Option<Arc<Answer>>) {
        if record.is_marker() {
            self.plain_reply(index);
        }
        self.adopt(record);
        let history = &mut self.restored.history;
        let is_repeat = record.reopens
            && matches!(record.messages.first(), Some(Message::Assistant(answer)) if history.awaits(answer));
        let last_round = record.messages.iter().rposition(|message| matches!(message, Message::Assistant(_)));
        for (place, message) in record.messages.iter().enumerate().skip(is_repeat.into()) {
            let edited = edited.clone().filter(|_| Some(place) == last_round);
            history.add(edited.map_or_else(|| message.clone(), Message::Assistant));
        }
        let request = self.thread.request();
        if let Some(sequel) = record.sequel(request, &request.messages[index]) {
            history.add(sequel);
        }
    }

    fn plain_reply(&mut self, index: usize) {
        self.since = Since::default();
        self.restored.history.add_reply(Entry::Client(index..index + 1));
    }

    fn result(&mut self, index: usize) {
        let request = self.thread.request();
        if !self.restored.has_thread {
            let entry = self.entry(index, None);
            return self.restored.history.add_entry(entry);
        }
        let id = request.calls_of(index).next().unwrap_or_default();
        if self.since.is_paused && self.thread.scope().minted_for(&id).is_some() {
            self.since.results.insert(id.into_owned(), request.message(index).parts().to_vec());
            return;
        }
        self.since.has_own_calls = true;
        let entry = self.entry(index, None);
        if let Err(entry) = self.restored.history.try_result(&id, entry)
            && !self.since.is_paused
        {
            self.restored.history.add_entry(entry);
        }
    }

    fn note(&mut self, index: usize) {
        if self.since.is_paused {
            self.since.notes.push(self.thread.request().message(index));
        }
        if !self.since.is_paused || self.since.has_own_calls {
            self.restored.history.add_entry(Entry::Client(index..index + 1));
        }
    }

    fn question(&mut self, index: usize, rewritten: Option<Message>) {
        (self.restored.asked, self.restored.spent, self.since.interrupted) = (Some(index), Spent::default(), true);
        let entry = self.entry(index, rewritten);
        self.restored.history.add_entry(entry);
    }

    /// The message as the main model reads it: as it came, or set aside if it is long.
    fn entry(&mut self, index: usize, rewritten: Option<Message>) -> Entry {
        let request = self.thread.request();
        let is_long = |size: Size| {
            self.view.set_aside_tokens.is_some_and(|limit| Size::text(size.text_bytes).likely_tokens() > limit.into())
        };
        if is_long(request.messages[index].size) {
            let message = rewritten.clone().unwrap_or_else(|| request.message(index));
            if is_long(Size::text(message.text().decode().len())) {
                return Entry::Own(self.set_aside(message));
            }
        }
        rewritten.map_or(Entry::Client(index..index + 1), Entry::Own)
    }

    /// Returns its stand-in, which depends on nothing but the message and its number.
    fn set_aside(&mut self, message: Message) -> Message {
        let (whole, number) = (message.text(), self.restored.documents.len() + 1);
        let text = whole.decode();
        let excerpt = EXCERPT_CHARS.min(text.len() / 8);
        let (head, tail) =
            (&text[..text.floor_char_boundary(excerpt)], &text[text.ceil_char_boundary(text.len() - excerpt)..]);
        let summary = format!(
            "[doc-{number}: about {} tokens, set aside. Give it to a sub-agent as context, or recall it.]\n{head}\n[…]\n{tail}",
            Size::text(text.len()).likely_tokens()
        );
        let attached = message.parts().iter().filter(|part| part.text().is_none()).cloned();
        let content = [Part::Text(summary.into())].into_iter().chain(attached).collect();
        let stand_in = match &message {
            Message::Result { call_id, .. } => Message::Result { call_id: call_id.clone(), content },
            _ => Message::User(content),
        };
        self.restored.documents.push((message, stand_in.clone()));
        stand_in
    }
}
