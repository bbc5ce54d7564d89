//! Reads a client's request.

use std::sync::Arc;

use bytes::Bytes;

use super::item::{self, Item, Kind};
use super::{CallShape, Responses, marks, tools, written};
use crate::config::Api;
use crate::wire::json::{Cursor, Json};
use crate::wire::*;

pub fn request(body: &Bytes) -> Result<Request, Refusal> {
    let mut request = Request::scan(&Responses, body, |request, name, cursor| match (name, cursor.peek()) {
        (b"input", Some(b'[')) => {
            let mut history = History { body, hosted_call: Json::default(), referenced_calls: Vec::new() };
            cursor.array(|cursor| history.scan_item(request, cursor))
        }
        (b"input", Some(b'"')) => {
            let (span, length) = cursor.measure(Cursor::skip)?;
            request.push_message(Seen { content: span.clone(), size: Size::text(length), span, ..Seen::default() })
        }
        _ => scan_setting(request, name, cursor.value()?),
    })?;
    request.wants_usage = true;
    let continues =
        ["previous_response_id", "conversation", "prompt"].iter().any(|name| !request.field(name).is_null());
    if request.messages.is_empty() && !continues {
        return Err(Refusal::invalid_field("input", "must be text or a list of at least one item"));
    }
    let instructions = request.field("instructions");
    if instructions.escaped().is_some_and(|text| !text.is_empty()) {
        // It has no size, since `Request::size_beside_messages` counts it.
        let content = request.span_of(instructions.bytes());
        request.messages.insert(0, Seen { role: Role::System, content, ..Seen::default() });
    }
    Ok(request)
}

fn scan_setting(request: &mut Request, name: &[u8], value: Json) -> Result<(), Refusal> {
    let mut obstacle = None;
    match name {
        _ if value.is_null() => {}
        b"input" => return Err(Refusal::invalid_field("input", "must be text or a list of items")),
        b"tools" if value.is_array() => tools::scan(request, value),
        b"tools" => return Err(Refusal::invalid_field("tools", "must be a list")),
        b"previous_response_id" => {
            let id = value.string().ok_or_else(|| Refusal::invalid_field("previous_response_id", "must be text"))?;
            request.previous_reply = Some(id.into_owned()).filter(|id| !id.is_empty());
        }
        b"max_output_tokens" => request.max_output = number::limit("max_output_tokens", value)?,
        b"text" if value.get("format").given().is_some_and(|format| !format.get("type").is("text")) => {
            (obstacle, request.json_output) = (Some("json_output"), Some("text.format"));
        }
        b"top_logprobs" => obstacle = (value.count() != Some(0)).then_some("logprobs"),
        b"include" => {
            obstacle = value.items().any(|what| what.is("message.output_text.logprobs")).then_some("logprobs")
        }
        b"background" => {
            obstacle = (!value.is_false()).then_some("background");
            request.detached_by = obstacle;
        }
        // The provider would keep the hidden rounds where the client can read them.
        b"conversation" => obstacle = Some("conversation"),
        // A list of tools would replace the template's, which may be hosted ones.
        b"prompt" => (obstacle, request.offers_hosted_tool) = (Some("stored_prompt"), true),
        _ => {}
    }
    request.obstacle = request.obstacle.or(obstacle);
    // A background response is fetched later, past any check.
    let unreadable = ["top_logprobs", "include", "background"].into_iter().find(|field| field.as_bytes() == name);
    request.unreadable_output = request.unreadable_output.or(unreadable.filter(|_| obstacle.is_some()));
    Ok(())
}

struct History<'a> {
    body: &'a [u8],
    /// The last call that the provider ran itself. Its result is part of the same reply.
    hosted_call: Json<'a>,
    /// Calls of the last reply that came as references: each one's `call_id`, and its place in `Request::call_ids`.
    referenced_calls: Vec<(&'a [u8], usize)>,
}

impl<'a> History<'a> {
    fn scan_item(&mut self, request: &mut Request, cursor: &mut Cursor<'a>) -> Result<(), Refusal> {
        let item = Item::scan(self.body, cursor)?;
        if !item.json.is_object() {
            return Err(Refusal::invalid_field("input", "must hold only objects"));
        }
        let (first_call, kind) = (request.call_ids.len(), item.kind());
        let role = match kind {
            Kind::Message(role) => role,
            Kind::Result if item.call_id.is_null() || item.call_id != self.hosted_call => Role::Tool,
            Kind::Other => Role::System,
            _ => Role::Assistant,
        };
        let continues = role == Role::Assistant && request.messages.last().is_some_and(|last| last.role == role);
        if role == Role::Assistant && !continues {
            self.referenced_calls.clear();
        }
        match (kind, role) {
            (Kind::Hosted, _) => {
                self.hosted_call = item.call_id;
                request.has_hosted_items |= item.may_hold_private_data();
            }
            (Kind::Reference, _) => self.note_reference(request, &item),
            (Kind::Call(_), _) | (_, Role::Tool) => self.note_call_id(request, item.answer_id()),
            (Kind::Other, _) if item.type_name == b"compaction_trigger" => request.obstacle = Some("compaction"),
            (Kind::Other, _) => tools::scan(request, item.tools),
            _ => {}
        }
        let (span, calls) = (request.span_of(item.json.bytes()), first_call..request.call_ids.len());
        if let Some(reply) = request.messages.last_mut().filter(|_| continues) {
            (reply.span.end, reply.calls.end, reply.size) = (span.end, calls.end, reply.size + item.size());
            return Ok(());
        }
        let content = if role == Role::Assistant { 0..0 } else { request.span_of(item.content.bytes()) };
        request.push_message(Seen { role, span, content, calls, size: item.size() })
    }

    /// The reference's own id holds the call's place until its result shows the `call_id` as a string of its own.
    fn note_reference(&mut self, request: &mut Request, item: &Item<'a>) {
        const MOST_CALLS: usize = 1024;
        request.has_references = true;
        if let Some((_, call_id)) = marks::referenced_call(item).filter(|_| self.referenced_calls.len() < MOST_CALLS) {
            self.referenced_calls.push((call_id, request.call_ids.len()));
            request.call_ids.push(request.span_of(item.id.bytes()));
        }
    }

    fn note_call_id(&self, request: &mut Request, id: Json) {
        let Some(escaped) = id.escaped() else { return };
        let span = request.span_of(id.bytes());
        if let Some((_, place)) = self.referenced_calls.iter().find(|(call_id, _)| *call_id == escaped) {
            request.call_ids[*place] = span.clone();
        }
        request.call_ids.push(span);
    }
}

pub fn message(request: &Request, seen: &Seen) -> Message {
    let (body, content) = (&request.body, request.json(&seen.content));
    match seen.role {
        Role::User => Message::User(parts(body, content)),
        Role::System => Message::System(Text::join(parts(body, content).iter().filter_map(Part::text))),
        Role::Assistant => Message::Assistant(Arc::new(answer(body, &body[seen.span.clone()]))),
        Role::Tool => {
            let id = request.call_ids[seen.calls.clone()].first().and_then(|id| request.json(id).string());
            let item = request.json(&seen.span);
            let kind = item.get("type");
            let content = match kind.is(CallShape::FUNCTION.result) || kind.is(CallShape::CUSTOM.result) {
                true => parts(body, content),
                // The result of a built-in tool has a shape of its own, so the whole item is kept.
                false => vec![Part::Native { api: Api::Responses, json: Raw::within(body, item) }],
            };
            Message::Result { call_id: id.unwrap_or_default().into_owned(), content }
        }
    }
}

/// A reply with all of its items, since a reference has no text to rebuild it from.
pub fn verbatim(request: &Request, seen: &Seen) -> Message {
    let (body, span) = (&request.body, seen.span.clone());
    let native = Raw(written(|out| {
        marks::mend(body, span.clone(), out.raw("["));
        out.raw("]")
    }));
    Message::Assistant(Arc::new(Answer { native, ..answer(body, &body[span]) }))
}

fn answer(body: &Bytes, reply: &[u8]) -> Answer {
    let (mut texts, mut refusals, mut calls) = (Vec::new(), Vec::new(), Vec::new());
    for item in item::each(reply) {
        match item.kind() {
            Kind::Message(_) => {
                texts.extend(item.texts("text"));
                refusals.extend(item.texts("refusal"));
            }
            Kind::Call(kind) => calls.push(call(body, &item, kind)),
            Kind::Reference => calls.extend(marks::referenced_call(&item).map(|(kind, id)| Call {
                id: json::unescape(id).into_owned(),
                kind,
                ..Call::default()
            })),
            _ => {}
        }
    }
    let concat = |all: Vec<&[u8]>| match all[..] {
        [only] => Text::from_escaped(body.slice_ref(only)),
        _ => Text::from_escaped(all.concat()),
    };
    Answer { text: concat(texts), refusal: concat(refusals), calls, ..Answer::default() }
}

fn call(body: &Bytes, item: &Item, kind: ToolKind) -> Call {
    let id = owned(item.answer_id()).unwrap_or_default();
    if kind == ToolKind::Other {
        let extra = Raw(written(|out| out.raw("{").raw(&item.portable_members()[1..]).raw("}")));
        return Call { id, name: item.label(), kind, extra, ..Call::default() };
    }
    let (name, arguments) = (owned(item.name).unwrap_or_default(), Text::of_arguments(body, item.arguments));
    Call { id, name, kind, arguments, extra: Raw::default() }
}

fn parts(body: &Bytes, content: Json) -> Vec<Part> {
    if content.escaped().is_some() {
        return vec![Part::Text(Text::within(body, content))];
    }
    let part = |json: Json| {
        let [text, url, detail, data, name] = json.pick(["text", "image_url", "detail", "file_data", "filename"]);
        if text.escaped().is_some() {
            Part::Text(Text::within(body, text))
        } else if url.escaped().is_some() {
            Part::Image { url: Text::within(body, url), detail: owned(detail) }
        } else if data.escaped().is_some() {
            Part::File { data: Text::within(body, data), name: owned(name) }
        } else {
            Part::Native { api: Api::Responses, json: Raw::within(body, json) }
        }
    };
    content.items().map(part).collect()
}

fn owned(json: Json) -> Option<String> {
    json.string().map(Into::into)
}
