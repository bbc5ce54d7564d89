//! Writes a request to a provider: a Responses client's own bytes with Sublet's spliced in, or a translation.

use bytes::Bytes;

use super::input::Input;
use super::settings::{self, Fields};
use super::{marks, tools, written};
use crate::config::{Api, Model};
use crate::wire::chat::history;
use crate::wire::chat::settings::ToolChoice;
use crate::wire::json::Json;
use crate::wire::*;

/// The API refuses a lower limit.
const MIN_OUTPUT: i64 = 16;
const ENCRYPTED_REASONING: &str = "reasoning.encrypted_content";

pub fn body(prompt: &Prompt, model: &Model) -> Result<Rope, Refusal> {
    match prompt.base {
        Some(base) if base.api.kind() == Api::Responses => splice(prompt, base, model),
        _ => translate(prompt, model),
    }
}

fn splice(prompt: &Prompt, base: &Request, model: &Model) -> Result<Rope, Refusal> {
    let is_stored = base.is_stored();
    let mut changes = changes(prompt, base, model, is_stored)?;
    let input = base.field("input");
    let is_as_sent = prompt.is_as_sent() || prompt.entries.is_empty() && base.messages.is_empty();
    let keeps_input = is_as_sent && !marks::may_be_in(input.bytes());
    // The client's id means nothing to the provider.
    let drops_previous = base.previous_reply.is_some() && prompt.previous_reply.is_none();
    if changes.is_empty() && keeps_input && !drops_previous && prompt.tools.is_empty() {
        return Ok(base.body.clone().into());
    }

    let mut out = Rope::with_capacity(prompt.tools.len() * 1536 + base.body.len().min(16_384) + 256);
    out.raw("{");
    for (name, value) in base.each_field() {
        let change = changes.iter().position(|(changed, _)| *changed == name).map(|place| changes.remove(place).1);
        match (&*name, change) {
            ("input", _) if !keeps_input => continue,
            ("tools", _) if !prompt.tools.is_empty() => continue,
            ("previous_response_id", _) if drops_previous => continue,
            (_, Some(value)) => out.key(&*name).raw(value),
            (_, None) => out.item().value(&name).raw(":").share(&base.body, value.bytes()),
        };
    }
    if !keeps_input {
        Input::new(model, is_stored, out.key("input")).spliced(prompt, base)?;
    }
    if !prompt.tools.is_empty() {
        out.key("tools").raw("[");
        if let [b'[', list @ .., b']'] = base.field("tools").bytes() {
            out.share(&base.body, list.trim_ascii());
        }
        prompt.tools.iter().for_each(|added| tools::write(added, &mut out));
        out.raw("]");
    }
    close(&changes, &mut out);
    Ok(out)
}

/// The fields that replace a Responses client's, or join them.
fn changes(prompt: &Prompt, base: &Request, model: &Model, is_stored: bool) -> Result<Fields, Refusal> {
    let mut changes = Fields::new();
    for (name, own) in settings::translate(&Prompt { base: None, ..*prompt })? {
        match (base.field(name), Json::checked(&own)) {
            (client, _) if client.is_null() => changes.push((name, own.clone())),
            (client, own) if matches!(name, "reasoning" | "text") => changes.push((name, merged(client, own))),
            _ => {}
        }
    }
    if *model.name != base.model {
        set(&mut changes, "model", Raw::of(&model.name).0);
    }
    if prompt.stream != base.stream {
        set(&mut changes, "stream", Raw::of(&prompt.stream).0);
    }
    if let Some(id) = prompt.previous_reply.filter(|id| base.previous_reply.as_deref() != Some(id)) {
        set(&mut changes, "previous_response_id", Raw::of(&id).0);
    }
    // A hidden round that the provider does not store can only be replayed with its reasoning in hand.
    let included = base.field("include");
    if !is_stored
        && !prompt.tools.is_empty()
        && may_reason(model)
        && !included.items().any(|i| i.is(ENCRYPTED_REASONING))
    {
        let list = written(|out| {
            let out = included.items().fold(out.raw("["), |out, what| out.item().json(what));
            out.item().quoted(ENCRYPTED_REASONING).raw("]")
        });
        set(&mut changes, "include", list);
    }
    add_own(prompt, model, &mut changes);
    Ok(changes)
}

/// The client's object, and the members of `own` that it lacks.
fn merged(client: Json, own: Json) -> Bytes {
    written(|out| {
        let given = client.members().filter(|(_, value)| !value.is_null());
        let lacking = own.members().filter(|(name, _)| client.get(json::as_str(name)).is_null());
        given.chain(lacking).fold(out.raw("{"), |out, (name, value)| out.key(name).json(value)).raw("}")
    })
}

fn translate(prompt: &Prompt, model: &Model) -> Result<Rope, Refusal> {
    let mut fields = settings::translate(prompt)?;
    let is_stored = !get(&fields, "store").is_null();
    if !is_stored {
        fields.push(("store", "false".into()));
    }
    if may_reason(model) {
        fields.push(("include", Raw::of(&[ENCRYPTED_REASONING]).0));
    }
    if let Some((base, limit)) = prompt.base.and_then(|base| Some((base, base.max_output?))) {
        if limit < MIN_OUTPUT {
            let is_old = base.field("max_completion_tokens").is_null();
            return Err(Refusal::untranslatable(if is_old { "max_tokens" } else { "max_completion_tokens" }));
        }
        set(&mut fields, "max_output_tokens", Raw::of(&limit).0);
    }
    add_own(prompt, model, &mut fields);

    let mut out = Rope::with_capacity(prompt.size().text_bytes.min(1 << 20) + 512);
    out.raw("{").key("model").value(&model.name).key("stream").value(&prompt.stream);
    Input::new(model, is_stored, out.key("input")).translated(&history::items(prompt)?)?;
    let offered = history::tools(prompt)?;
    if !offered.is_empty() {
        out.key("tools").raw("[");
        offered.iter().for_each(|(tool, _)| tools::write(tool, &mut out));
        out.raw("]");
    }
    close(&fields, &mut out);
    Ok(out)
}

/// A model that is known not to reason may refuse to be asked for its reasoning.
fn may_reason(model: &Model) -> bool {
    model.entry.is_none() || !model.efforts.is_empty()
}

/// Sets what Sublet adds to any request: its cap on the output, the cache key, and the tools that may be called.
fn add_own(prompt: &Prompt, model: &Model, fields: &mut Fields) {
    let flavor = model.provider.flavor;
    if let Some(cap) = prompt.max_output {
        let limit = get(fields, "max_output_tokens").count().map_or(cap, |asked| asked.min(cap));
        set(fields, "max_output_tokens", Raw::of(&limit.max(MIN_OUTPUT)).0);
    }
    if let Some(name) = flavor.cache_key_field.as_deref().filter(|_| !prompt.cache_key.is_empty())
        && get(fields, name).is_null()
        && prompt.base.is_none_or(|base| base.field(name).is_null())
    {
        fields.push((name, Raw::of(&prompt.cache_key).0));
    }
    let choice = match prompt.base {
        _ if prompt.forbids_calls() => Some(ToolChoice::None),
        Some(base) if flavor.allowed_tools && prompt.allowed == Allowed::ClientsOnly && !prompt.tools.is_empty() => {
            clients_tools(base)
        }
        _ => None,
    };
    if let Some(choice) = choice.as_ref().and_then(settings::tool_choice) {
        set(fields, "tool_choice", choice);
    }
}

/// `None` if the client has made its own choice, or has a tool that the list could not name and so would rule out.
fn clients_tools(base: &Request) -> Option<ToolChoice> {
    let tools: Vec<_> = base.tools().into_iter().map(|tool| (tool.kind, tool.name)).collect();
    let names_all =
        tools.len() == base.field("tools").items().count() && tools.iter().all(|(kind, _)| *kind != ToolKind::Other);
    (names_all && base.choice != Choice::Restricted)
        .then_some(ToolChoice::Among { required: base.choice == Choice::Required, tools })
}

fn get<'a>(fields: &'a Fields, name: &str) -> Json<'a> {
    fields.iter().find(|(known, _)| *known == name).map(|(_, value)| Json::checked(value)).unwrap_or_default()
}

fn set(fields: &mut Fields, name: &'static str, value: Bytes) {
    fields.retain(|(known, _)| *known != name);
    fields.push((name, value));
}

fn close(fields: &Fields, out: &mut Rope) {
    fields.iter().fold(out, |out, (name, value)| out.key(name).raw(value)).raw("}");
}
