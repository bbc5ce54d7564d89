//! Writes a streamed reply: one id, one role, one finish and one `[DONE]`, however many rounds made it.

use bytes::Bytes;

use super::{Envelope, call_shape, finish_reason, write_usage};
use crate::wire::json::Json;
use crate::wire::*;

const CHUNK: &str = "chat.completion.chunk";
/// The members of a chunk that are written here, and so never copied.
const OWN_MEMBERS: [&str; 6] = ["id", "object", "created", "model", "choices", "usage"];

pub struct StreamWriter {
    envelope: Envelope,
    /// How every chunk starts, once the first has been written.
    head: Option<Bytes>,
    /// The provider's id for the round whose chunks can be forwarded as they are.
    forwardable_id: Vec<u8>,
    has_role: bool,
    wants_usage: bool,
    /// With several choices there is one round and nothing to hide, so its events pass as they are.
    verbatim: bool,
    /// An event with no choices before the first with one, such as Azure's filter results.
    preamble: Raw,
    /// The events that held the last round's finish and usage, kept back until the reply's end.
    finish_event: Raw,
    usage_event: Raw,
}

impl StreamWriter {
    pub fn new(request: &Request, envelope: Envelope) -> Self {
        Self {
            envelope,
            head: None,
            forwardable_id: Vec::new(),
            has_role: false,
            wants_usage: request.wants_usage,
            verbatim: request.choices > 1,
            preamble: Raw::default(),
            finish_event: Raw::default(),
            usage_event: Raw::default(),
        }
    }

    /// Opens a chunk with the reply's id and the further members of `source`.
    fn open(&mut self, source: Json, out: &mut Rope) {
        let head = self.head.get_or_insert_with(|| {
            let mut head = Rope::with_capacity(160);
            self.envelope.open(CHUNK, source, head.raw("data: "));
            head.into_bytes()
        });
        out.reserve(head.len() + 192).raw(head).members_except(source, &OWN_MEMBERS);
        for (name, value) in std::mem::take(&mut self.preamble).json().members() {
            let name = json::as_str(name);
            if !OWN_MEMBERS.contains(&name) && source.members().all(|(known, _)| known != name.as_bytes()) {
                out.key(name).json(value);
            }
        }
    }

    /// Opens the choice and its delta, which is the first's place for the role.
    fn open_delta(&mut self, choice: Json, out: &mut Rope) {
        out.raw(r#","choices":[{"index":0"#).members_except(choice, &["index", "delta", "message", "finish_reason"]);
        out.raw(r#","delta":{"#);
        if !std::mem::replace(&mut self.has_role, true) {
            out.raw(r#""role":"assistant""#);
        }
    }

    fn chunk(&mut self, out: &mut Rope, delta: impl FnOnce(&mut Rope)) {
        self.open(Json::default(), out);
        self.open_delta(Json::default(), out);
        delta(out);
        close_delta(out);
    }

    fn rewrite(&mut self, event: Json, choice: Json, draft: &Draft, sent: &mut Sent, out: &mut Rope) {
        let [delta, message, finish] = choice.pick(["delta", "message", "finish_reason"]);
        let delta = delta.given().unwrap_or(message);
        let mut pieces: Vec<Piece> = sent.new_text(draft).collect();
        let has_parts = delta.get("content").is_array();
        pieces.retain(|piece| matches!(piece, Piece::Text(_)) || has_parts);
        sent.new_calls(draft, |piece| pieces.push(piece));

        const REWRITTEN: [&str; 3] = ["role", "content", "tool_calls"];
        let says_more =
            delta.members().any(|(name, value)| !REWRITTEN.contains(&json::as_str(name)) && !value.is_null());
        let is_annotation = delta.is_null() && finish.is_null();
        if pieces.is_empty() && !says_more && !is_annotation && self.has_role {
            return;
        }
        if self.head.is_none() {
            self.forwardable_id.clone_from(&draft.id);
        }
        self.open(event, out);
        self.open_delta(choice, out);
        out.members_except(delta, &REWRITTEN);
        if delta.get("content").is("") {
            out.key("content").quoted("");
        }
        let calls_start = pieces.iter().take_while(|piece| call_index(piece).is_none()).count();
        for piece in &pieces[..calls_start] {
            write_text(*piece, if matches!(piece, Piece::Text(_)) { sent.separator() } else { b"" }, out);
        }
        write_calls(&pieces[calls_start..], out);
        close_delta(out);
    }
}

impl Writer for StreamWriter {
    fn relay(&mut self, event: &Bytes, draft: &Draft, sent: &mut Sent, out: &mut Rope) {
        if draft.ended {
            // Calls that were waiting to be told apart from Sublet's own.
            return sent.new_calls(draft, |piece| self.write(piece, out));
        }
        if is_one_line(event) && self.try_mark_sent(draft, sent) {
            out.reserve(event.len() + 8).raw("data: ").raw(event).raw("\n\n");
            return;
        }
        if draft.lone.is_some() && !self.verbatim {
            for piece in sent.new_text(draft) {
                self.chunk(out, |out| write_text(piece, sent.separator(), out));
            }
            return sent.new_calls(draft, |piece| self.write(piece, out));
        }
        let flat = sse::one_line(event);
        let event = Json::checked(&flat);
        let [choices, usage] = event.pick(["choices", "usage"]);
        let choice = choices.items().next();
        if self.verbatim {
            if choice.is_some() || usage.is_null() || self.wants_usage {
                self.open(event, out);
                out.key("choices").json(choices).key("usage").json(usage).raw("}\n\n");
            }
            return;
        }
        let keep = || Raw(Bytes::copy_from_slice(&flat));
        if usage.is_object() {
            self.usage_event = keep();
        }
        match choice {
            Some(choice) => {
                if choice.get("finish_reason").escaped().is_some_and(|reason| !reason.is_empty()) {
                    self.finish_event = keep();
                }
                self.rewrite(event, choice, draft, sent, out);
            }
            None if !usage.is_null() => {}
            None if self.head.is_none() && self.preamble.is_empty() => self.preamble = keep(),
            // It gets an empty delta, since many clients take the first choice without looking.
            None if has_more_members(event) => self.rewrite(event, Json::default(), draft, sent, out),
            None => {}
        }
    }

    fn try_mark_sent(&self, draft: &Draft, sent: &mut Sent) -> bool {
        let is_in_step = draft.id == self.forwardable_id
            && match draft.lone {
                Some(Lone::Arguments(place)) => sent.catch_up_call(place, draft),
                _ => draft.plain && !sent.owes_blank_line(),
            };
        if is_in_step {
            sent.catch_up(draft);
        }
        is_in_step
    }

    fn relay_whole(&mut self, _: &Bytes, _: &Draft, _: &mut Sent) {
        unreachable!("a stream takes a whole round as pieces");
    }

    fn write(&mut self, piece: Piece, out: &mut Rope) {
        self.chunk(out, |out| match call_index(&piece) {
            Some(_) => write_calls(&[piece], out),
            None => write_text(piece, b"", out),
        });
    }

    fn begin_section(&mut self, _: &mut Rope) {
        self.finish_event = Raw::default();
    }

    fn keepalive(&mut self, out: &mut Rope) {
        // SDKs drop comments, so an application that times its chunks would give up on them.
        if self.verbatim {
            out.raw(": keepalive\n\n");
        } else {
            self.chunk(out, |_| {});
        }
    }

    fn progress(&mut self, event: &serde_json::Value, out: &mut Rope) {
        self.open(Json::default(), out);
        self.open_delta(Json::default(), out.key("sublet").value(event));
        close_delta(out);
    }

    fn finish(&mut self, ending: &Ending, out: &mut Rope) {
        if !self.verbatim {
            if !self.has_role {
                self.chunk(out, |_| {});
            }
            let last = std::mem::take(&mut self.finish_event);
            let choice = last.json().get("choices").items().next().unwrap_or_default();
            self.open(last.json(), out);
            out.raw(r#","choices":[{"index":0,"delta":{}"#);
            out.members_except(choice, &["index", "delta", "message", "finish_reason", "logprobs"])
                .key("finish_reason");
            match choice.get("finish_reason") {
                legacy if legacy.is("function_call") => out.json(legacy),
                _ => out.value(finish_reason(ending)),
            };
            out.raw("}]}\n\n");
        }
        if self.wants_usage && !self.verbatim {
            let reported = std::mem::take(&mut self.usage_event);
            let source = if ending.untouched { reported.json() } else { Json::default() };
            self.open(source, out);
            out.raw(r#","choices":[],"usage":"#);
            match source.get("usage").given() {
                Some(usage) => drop(out.json(usage)),
                None => write_usage(ending, out),
            }
            out.raw("}\n\n");
        }
        out.raw("data: [DONE]\n\n");
    }

    fn fail(&mut self, refusal: &Refusal, out: &mut Rope) {
        out.raw("data: ").raw(refusal.body()).raw("\n\n");
    }
}

fn has_more_members(event: Json) -> bool {
    event.members().any(|(name, value)| !OWN_MEMBERS.contains(&json::as_str(name)) && !value.is_blank())
}

fn is_one_line(event: &[u8]) -> bool {
    memchr::memchr(b'\n', event).is_none()
}

fn close_delta(out: &mut Rope) {
    out.raw("},\"finish_reason\":null}]}\n\n");
}

fn write_text(piece: Piece, separator: &[u8], out: &mut Rope) {
    let (name, text) = match piece {
        Piece::Text(text) => ("content", text),
        Piece::Reasoning(text) => ("reasoning_content", text),
        Piece::Refusal(text) => ("refusal", text),
        Piece::Call { .. } | Piece::Arguments { .. } | Piece::CallExtra { .. } => return,
    };
    out.key(name).raw("\"").raw(separator).raw(text).raw("\"");
}

fn call_index(piece: &Piece) -> Option<usize> {
    match piece {
        Piece::Call { index, .. } | Piece::Arguments { index, .. } | Piece::CallExtra { index, .. } => Some(*index),
        Piece::Text(_) | Piece::Reasoning(_) | Piece::Refusal(_) => None,
    }
}

/// Writes one entry for each run of pieces of the same call.
fn write_calls(pieces: &[Piece], out: &mut Rope) {
    if pieces.is_empty() {
        return;
    }
    out.key("tool_calls").raw("[");
    for run in pieces.chunk_by(|a, b| call_index(a) == call_index(b)) {
        out.item().raw("{").key("index").value(&call_index(&run[0]));
        let (mut kind, mut name, mut arguments) = (ToolKind::Other, None, &[][..]);
        for piece in run {
            match *piece {
                Piece::Call { id, name: called, kind: opened, .. } => {
                    (kind, name) = (opened, Some(called));
                    out.key("id").value(id);
                }
                Piece::Arguments { kind: continued, text, .. } => (kind, arguments) = (continued, text),
                Piece::CallExtra { members, .. } => drop(out.raw(members)),
                Piece::Text(_) | Piece::Reasoning(_) | Piece::Refusal(_) => {}
            }
        }
        if kind != ToolKind::Other {
            let (shape, arguments_name) = call_shape(kind);
            match name {
                Some(name) => out.key("type").quoted(shape).key(shape).raw("{").key("name").value(name),
                None => out.key(shape).raw("{"),
            };
            out.key(arguments_name).quoted(arguments).raw("}");
        }
        out.raw("}");
    }
    out.raw("]");
}
