//! Keeps a reply's items so that it can be replayed exactly, and writes an answer back as items.
//!
//! `Answer::native` is the list of items, less the text and the arguments that the answer already holds.

use super::item::{Item, Kind};
use super::{CallShape, open_typed, written};
use crate::config::{Api, IdRule, Model};
use crate::wire::json::Json;
use crate::wire::*;

const CALL_IDS: IdRule = IdRule::up_to(64);

/// Takes each finished item with the id that its call has in the draft. Empty if text and calls say it all.
pub fn keep(items: &[(Item, Option<&str>)], text_is_verbatim: bool) -> Raw {
    let is_ordinary = |item: &Item| match item.kind() {
        Kind::Message(_) => item.phase.is_null(),
        kind => matches!(kind, Kind::Call(_)),
    };
    if items.iter().all(|(item, _)| is_ordinary(item)) {
        return Raw::default();
    }
    let messages = items.iter().filter(|(item, _)| matches!(item.kind(), Kind::Message(_))).count();
    Raw(written(|out| {
        out.raw("[");
        for (item, id) in items {
            out.item().raw("{");
            match (item.kind(), id) {
                (Kind::Message(_), _) if messages == 1 && text_is_verbatim && is_bare_text(item) => {
                    out.members_except(item.json, &["content"])
                }
                (Kind::Call(ToolKind::Function | ToolKind::Custom), Some(id)) => {
                    out.members_except(item.json, &["call_id", "arguments", "input"]).key("call_id").value(id)
                }
                _ => out.members_except(item.json, &[]),
            }
            .raw("}");
        }
        out.raw("]")
    }))
}

fn is_bare_text(message: &Item) -> bool {
    let is_bare = |part: Json| {
        let [kind, annotations] = part.pick(["type", "annotations"]);
        kind.is("output_text") && annotations.items().next().is_none()
    };
    message.content.items().count() == 1 && message.content.items().all(is_bare)
}

/// Fails with the name of the member that cannot be said.
pub fn replay(answer: &Answer, model: &Model, is_stored: bool, out: &mut Rope) -> Result<(), &'static str> {
    // The client's own items go to any model, as they came.
    if answer.origin.is_none() && !answer.native.is_empty() {
        answer.native.json().items().fold(out, |out, item| out.item().json(item));
        return Ok(());
    }
    let mut items = Vec::new();
    if !answer.native.is_empty() && answer.is_from(model, Api::Responses) {
        items.extend(answer.native.json().items().map(Item::of));
    }
    let is_lost = |item: &Item| {
        item.kind() == Kind::Reasoning && item.encrypted.is_null() && item.texts("text").next().is_none() && !is_stored
    };
    if items.iter().any(is_lost) {
        items.clear();
    }
    let call_of =
        |item: &Item| answer.calls.iter().find(|call| item.answer_id().string().is_some_and(|id| id == call.id));
    // The caller may have left calls out, such as those that were cut short. Reasoning must lead to something.
    items.retain(|item| !matches!(item.kind(), Kind::Call(_)) || call_of(item).is_some());
    while items.pop_if(|last| last.kind() == Kind::Reasoning).is_some() {}

    let has_message = items.iter().any(|item| matches!(item.kind(), Kind::Message(_)));
    let says_nothing = answer.text.is_empty() && answer.refusal.is_empty();
    let lacks_message = !has_message && (!says_nothing || items.is_empty() && answer.calls.is_empty());
    for item in &items {
        out.item().raw("{");
        match (item.kind(), call_of(item)) {
            (Kind::Message(_), _) if item.content.is_null() => parts(answer, out.members_except(item.json, &[])),
            (Kind::Call(ToolKind::Function | ToolKind::Custom), Some(call)) => {
                out.members_except(item.json, &["call_id", "name"]).key("name").value(&call.name);
                arguments(answer, call, call_id(&call.id, out))
            }
            _ => out.members_except(item.json, &[]),
        }
        .raw("}");
    }
    if lacks_message {
        open_typed("message", out.item()).key("role").quoted("assistant");
        if answer.refusal.is_empty() { out.key("content").text(&answer.text) } else { parts(answer, out) }.raw("}");
    }
    for call in &answer.calls {
        if items.iter().any(|item| item.answer_id().string().is_some_and(|id| id == call.id)) {
            continue;
        }
        match call.kind {
            ToolKind::Other if matches!(Item::of(call.extra.json()).kind(), Kind::Call(_)) => {
                out.item().json(call.extra.json());
            }
            ToolKind::Other => return Err("tool_calls"),
            kind => {
                call_id(&call.id, open_typed(CallShape::of(kind).call, out.item())).key("name").value(&call.name);
                arguments(answer, call, out).raw("}");
            }
        }
    }
    Ok(())
}

pub fn call_id<'o>(id: &str, out: &'o mut Rope) -> &'o mut Rope {
    out.key("call_id").value(&ids::fit(id, CALL_IDS))
}

/// A client's own history goes as it came, and need not be parsed.
fn arguments<'o>(answer: &Answer, call: &Call, out: &'o mut Rope) -> &'o mut Rope {
    out.key(CallShape::of(call.kind).arguments);
    if answer.origin.is_some() { out.text(&call.replayable_arguments()) } else { out.text(&call.arguments) }
}

fn parts<'o>(answer: &Answer, out: &'o mut Rope) -> &'o mut Rope {
    out.key("content").raw("[");
    if !answer.text.is_empty() || answer.refusal.is_empty() {
        open_typed("output_text", out).key("text").text(&answer.text).key("annotations").raw("[]}");
    }
    if !answer.refusal.is_empty() {
        open_typed("refusal", out.item()).key("refusal").text(&answer.refusal).raw("}");
    }
    out.raw("]")
}
