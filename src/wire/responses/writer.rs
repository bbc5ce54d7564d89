//! Writes one response, streamed or whole, however many rounds and sub-agents made it.

use bytes::Bytes;

use super::envelope::{Envelope, State};
use super::event::{Event, Places, TEXT_DELTA};
use super::item::{self, Item, Kind};
use super::output::{Output, PartShape};
use super::{CallShape, marks, open_typed, written};
use crate::wire::json::{Json, as_str};
use crate::wire::*;

const EMPTY_MESSAGE: &[u8] = br#"{"type":"message","status":"in_progress","role":"assistant","content":[]}"#;
const EMPTY_REASONING: &[u8] = br#"{"type":"reasoning","summary":[]}"#;

pub struct ResponseWriter {
    envelope: Envelope,
    output: Output,
    round: Round,
    /// Whether the provider stores the items, and so knows which one followed a reasoning item.
    is_stored: bool,
    /// The last item is reasoning that led to something which the client does not get.
    has_gap: bool,
    /// Each call that came in pieces: its index among the client's calls, and its item's.
    written_calls: Vec<(usize, usize)>,
    /// The id of the last call to a built-in tool that came in pieces.
    built_in_call: String,
    /// The items from here on were made from pieces.
    first_written: Option<usize>,
}

/// The round that is being relayed.
#[derive(Default)]
struct Round {
    items: Places<Relayed>,
    events: usize,
    /// How many of the draft's calls have been matched with their items.
    calls: usize,
    /// Something has been renumbered or renamed, so no event can pass as it came.
    is_shifted: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Relayed {
    /// A call that cannot yet be told from Sublet's own.
    #[default]
    Waiting,
    Hidden,
    Shown(usize),
}

impl ResponseWriter {
    pub fn new(request: &Request, opening: Opening) -> Self {
        Self {
            envelope: Envelope::new(request, opening),
            output: Output::new(request.stream),
            round: Round::default(),
            is_stored: request.is_stored(),
            has_gap: false,
            written_calls: Vec::new(),
            built_in_call: String::new(),
            first_written: None,
        }
    }

    fn snapshot(&mut self, stage: &str, state: State, out: &mut Rope) {
        let envelope = &self.envelope;
        self.output.event(["response.", stage], out, |output, out| {
            envelope.write(state, output.finished(), out.key("response"));
        });
    }

    fn start(&mut self, out: &mut Rope) {
        if self.output.sequence == 0 {
            self.snapshot("created", State::Running, out);
        }
    }

    /// Decides whether the client sees a provider's item, and announces it if so.
    fn announce(&mut self, place: usize, item: &Item, draft: &Draft, sent: &Sent, out: &mut Rope) {
        let mut call = None;
        // The reader has opened a call just now, unless this one has no name yet or is to a built-in tool.
        if matches!(item.kind(), Kind::Call(ToolKind::Function | ToolKind::Custom)) {
            let Some(opened) = draft.calls.get(self.round.calls) else { return };
            self.round.calls += 1;
            if sent.hides(&opened.name) {
                self.has_gap |= self.is_stored && self.last_is_reasoning();
                self.round.items.all[place].state = Relayed::Hidden;
                self.round.is_shifted = true;
                return;
            }
            call = Some(opened);
        }
        let prefix = match item.kind() {
            Kind::Message(_) => "msg",
            Kind::Reasoning => "rs",
            Kind::Call(kind @ (ToolKind::Function | ToolKind::Custom)) => CallShape::of(kind).id_prefix,
            _ => "",
        };
        let is_new = |id: &&[u8]| !id.is_empty() && self.output.items.iter().all(|shown| shown.id != *id);
        let mut id = item.id.escaped().filter(is_new).map_or_else(|| self.made_id(prefix, "_"), <[u8]>::to_vec);
        // The ids of other items may be named elsewhere, such as in an approval.
        if std::mem::take(&mut self.has_gap) && !prefix.is_empty() {
            id.extend_from_slice(marks::AFTER_GAP.as_bytes());
        }
        self.round.is_shifted |= item.id.escaped() != Some(&id) || place != self.output.items.len();
        let call_id = call.filter(|call| call.id_was_replaced).map(|call| call.id.clone());
        self.round.items.all[place].state = Relayed::Shown(self.output.announce(item, id, call_id, out));
    }

    fn made_id(&self, prefix: &str, joint: &str) -> Vec<u8> {
        format!("{prefix}{joint}{:016x}{:x}", self.envelope.unique(), self.output.items.len()).into_bytes()
    }

    fn last_is_reasoning(&self) -> bool {
        self.output.items.last().is_some_and(|last| last.kind == Kind::Reasoning)
    }

    fn complete(&mut self, place: usize, item: &Item, draft: &Draft, sent: &mut Sent, out: &mut Rope) {
        if self.round.items.all[place].state == Relayed::Waiting {
            self.announce(place, item, draft, sent, out);
        }
        self.round.calls += usize::from(item.kind() == Kind::Call(ToolKind::Other));
        if let Relayed::Shown(index) = self.round.items.all[place].state {
            self.output.complete(index, item, sent, out);
        }
    }

    fn end_round(&mut self, response: Json, draft: &Draft, sent: &mut Sent, out: &mut Rope) {
        self.envelope.follow(response, draft, sent);
        self.start(out);
        for (place, item) in self.round.items.close_rest(response.get("output")) {
            self.complete(place, &item, draft, sent, out);
        }
        self.close_open(if draft.finish == Some(Finish::Stop) { "completed" } else { "incomplete" }, out);
    }

    fn relay_event(&mut self, event: &Event, draft: &Draft, sent: &mut Sent, out: &mut Rope) {
        if event.is_last() {
            return self.end_round(event.response, draft, sent, out);
        }
        if event.response.is_object() {
            // Only the round that opens the response may describe it: a client starts afresh from each snapshot.
            if self.output.sequence + 1 == self.round.events && self.output.items.is_empty() {
                self.envelope.follow(event.response, draft, sent);
                self.start(out);
                if let Some(stage) = as_str(event.type_name).strip_prefix("response.").filter(|s| *s != "created") {
                    self.snapshot(stage, State::Running, out);
                }
            }
            return;
        }
        self.envelope.id(&draft.id);
        self.start(out);
        match event.type_name {
            b"response.output_item.added" => {
                let item = Item::of(event.item);
                let place = self.round.items.open(item.key(), event.index());
                self.announce(place, &item, draft, sent, out);
            }
            b"response.output_item.done" => {
                let item = Item::of(event.item);
                let place = self.round.items.close(item.key(), event.index());
                self.complete(place, &item, draft, sent, out);
            }
            b"" => {}
            name if event.item_id.is_empty() && event.output_index.is_null() && !is_about_an_item(name) => {
                self.output.event([as_str(name), ""], out, |_, out| {
                    out.members_except(event.json, &["type", "sequence_number"]);
                });
            }
            name => {
                let mut place = self.round.items.find(event.item_id, event.index());
                if place.is_none() && name == TEXT_DELTA {
                    let opened = *place.insert(self.round.items.open(event.item_id, event.index()));
                    self.announce(opened, &Item::of(Json::checked(EMPTY_MESSAGE)), draft, sent, out);
                }
                if let Some(Relayed::Shown(index)) = place.map(|place| self.round.items.all[place].state) {
                    self.output.forward(index, event, sent, out);
                }
            }
        }
    }

    /// Forwards a text delta as it came, if its numbers are the client's too.
    fn pass(&mut self, event: &Bytes, draft: &Draft, sent: &mut Sent, out: &mut Rope) -> bool {
        let in_step = self.output.sequence + 1 == self.round.events && !self.round.is_shifted;
        let may_pass = draft.plain && in_step && !sent.owes_blank_line();
        let Some(latest) = self.output.items.last_mut().filter(|latest| may_pass && !latest.text.is_empty()) else {
            return false;
        };
        for piece in sent.new_text(draft) {
            if let Piece::Text(text) = piece {
                latest.text.extend_from_slice(text);
            }
        }
        out.raw("event: ").raw(TEXT_DELTA).raw("\ndata: ").raw(event).raw("\n\n");
        self.output.sequence += 1;
        true
    }

    fn close_open(&mut self, status: &str, out: &mut Rope) {
        for index in 0..self.output.items.len() {
            if !self.output.items[index].is_done {
                self.output.close(index, status, out);
            }
        }
    }

    /// Ends the items that were made from pieces, and any that a failed round left open.
    fn end_section(&mut self, status: &str, out: &mut Rope) {
        let was_cut = self.first_written.take().is_none();
        self.has_gap |= was_cut && self.round.events > 0 && self.last_is_reasoning() && !self.last_is_done();
        self.close_open(if was_cut { "incomplete" } else { status }, out);
        self.round = Round::default();
    }

    fn last_is_done(&self) -> bool {
        self.output.items.last().is_none_or(|last| last.is_done)
    }

    /// Announces an item of Sublet's own. Calls stay open, since their arguments can come in any order.
    fn open_own(&mut self, item: &[u8], id: Vec<u8>, out: &mut Rope) -> usize {
        self.start(out);
        let count = self.output.items.len();
        self.first_written.get_or_insert(count);
        if !self.last_is_done() && !matches!(self.output.items[count - 1].kind, Kind::Call(_)) {
            self.output.close(count - 1, "completed", out);
        }
        self.has_gap = false;
        self.output.announce(&Item::of(Json::checked(item)), id, None, out)
    }

    fn write_text(&mut self, shape: &'static PartShape, text: &[u8], out: &mut Rope) {
        if text.is_empty() {
            return;
        }
        if !self.output.items.last().is_some_and(|last| last.holds(shape)) {
            let (item, prefix) =
                if *shape == PartShape::SUMMARY { (EMPTY_REASONING, "rs") } else { (EMPTY_MESSAGE, "msg") };
            let index = self.open_own(item, marks::own_id(prefix, &self.made_id("", "")), out);
            self.output.open_part(index, shape, out);
        }
        self.output.extend(self.output.items.len() - 1, text, out);
    }

    /// The ids among the members are not used, since a guardrail may have redacted them.
    fn write_built_in(&mut self, members: &[u8], out: &mut Rope) {
        let json = Raw(sse::one_line(&written(|out| out.raw("{").raw(&members[1..]).raw("}"))));
        let (item, id) = (Item::of(json.json()), Text::from(&self.built_in_call));
        match item.kind() {
            // A request for approval is answered by its item's id.
            Kind::Call(_) if item.call_id.is_null() => self.open_own(&json.0, id.bytes().to_vec(), out),
            Kind::Call(_) => {
                let json = written(|out| {
                    out.raw("{").members_except(item.json, &["call_id"]).key("call_id").text(&id).raw("}")
                });
                self.open_own(&json, marks::own_id("item", id.bytes()), out)
            }
            _ => return,
        };
    }
}

/// For a server that names neither the item nor its index.
fn is_about_an_item(type_name: &[u8]) -> bool {
    let kinds = ["output_text.", "content_part.", "refusal.", "reasoning_", "function_call_", "custom_tool_call_"];
    as_str(type_name).strip_prefix("response.").is_some_and(|rest| kinds.iter().any(|kind| rest.starts_with(kind)))
}

impl Writer for ResponseWriter {
    fn relay(&mut self, event: &Bytes, draft: &Draft, sent: &mut Sent, out: &mut Rope) {
        self.round.events += 1;
        let event = sse::one_line(event);
        if self.pass(&event, draft, sent, out) {
            return;
        }
        // The only event that the reader takes without JSON is a closing `[DONE]`.
        if let Ok(event) = Event::parse(&event) {
            self.relay_event(&event, draft, sent, out);
        }
        sent.catch_up(draft);
        sent.new_calls(draft, drop);
    }

    fn relay_whole(&mut self, body: &Bytes, draft: &Draft, sent: &mut Sent) {
        self.end_round(Json::checked(body.trim_ascii()), draft, sent, &mut Rope::default());
        sent.catch_up(draft);
        sent.new_calls(draft, drop);
    }

    fn write(&mut self, piece: Piece, out: &mut Rope) {
        match piece {
            Piece::Text(text) => self.write_text(&PartShape::TEXT, text, out),
            Piece::Refusal(text) => self.write_text(&PartShape::REFUSAL, text, out),
            Piece::Reasoning(text) => self.write_text(&PartShape::SUMMARY, text, out),
            // The rest of it comes as its extra members.
            Piece::Call { kind: ToolKind::Other, id, .. } => id.clone_into(&mut self.built_in_call),
            Piece::Call { index, id, name, kind } => {
                let shape = CallShape::of(kind);
                let item = written(|out| {
                    open_typed(shape.call, out).key("status").quoted("in_progress").key("call_id").value(id);
                    out.key("name").value(name).key(shape.arguments).quoted("").raw("}")
                });
                let item = self.open_own(&item, marks::own_id(shape.id_prefix, Text::from(id).bytes()), out);
                self.written_calls.push((index, item));
            }
            Piece::Arguments { index, text, .. } => {
                if let Some(&(_, item)) = self.written_calls.iter().rfind(|(call, _)| *call == index) {
                    self.output.extend(item, text, out);
                }
            }
            Piece::CallExtra { members, .. } => self.write_built_in(members, out),
        }
    }

    fn begin_section(&mut self, out: &mut Rope) {
        self.end_section("completed", out);
    }

    fn keepalive(&mut self, out: &mut Rope) {
        // Before the provider has named the response, an event would have to give it another id.
        match self.output.sequence {
            0 if self.output.streams() => drop(out.raw(": keepalive\n\n")),
            _ => self.output.event(["keepalive", ""], out, |_, _| {}),
        }
    }

    /// Node's SDK throws on a type that it does not know, so progress rides on a keep-alive.
    fn progress(&mut self, event: &serde_json::Value, out: &mut Rope) {
        self.start(out);
        self.output.event(["keepalive", ""], out, |_, out| {
            out.key("sublet").value(event);
        });
    }

    fn continuation_id(&self) -> Option<String> {
        Some(self.envelope.id(b"").to_owned())
    }

    fn reference(&self) -> Option<String> {
        item::naming_id(self.output.items.iter().map(|item| &item.id[..])).filter(|_| self.is_stored)
    }

    fn finish(&mut self, ending: &Ending, out: &mut Rope) {
        let state = State::Ended(ending);
        self.start(out);
        self.end_section(state.status(), out);
        match self.output.streams() {
            true => self.snapshot(state.status(), state, out),
            false => self.envelope.write(state, self.output.finished(), out),
        }
    }

    /// The SDKs raise on an `error` member, the API's reference describes flat members, and Codex reads only
    /// `response.failed`.
    fn fail(&mut self, refusal: &Refusal, out: &mut Rope) {
        self.start(out);
        self.output.event(["error", ""], out, |_, out| {
            out.key("code").value(&refusal.code).key("message").value(&refusal.message);
            out.key("param").value(&refusal.param).key("error").value(&refusal.object());
        });
        self.snapshot("failed", State::Failed(refusal), out);
    }
}
