//! A client's tools, which stand in `tools` or, as Codex sends them, in items of its input.

use std::collections::HashSet;

use bytes::Bytes;

use super::item::{DEFAULT_NAMESPACE, Item};
use super::{CallShape, open_typed};
use crate::wire::json::Json;
use crate::wire::*;

/// A list's tools, with those of the default namespace in its place.
fn declared(list: Json) -> impl Iterator<Item = Json> {
    list.items().flat_map(|tool| {
        let is_default = tool.get("type").is("namespace") && tool.get("name").is(DEFAULT_NAMESPACE);
        let inner = if is_default { tool.get("tools") } else { Json::default() };
        inner.items().chain((!is_default).then_some(tool))
    })
}

pub fn scan(request: &mut Request, list: Json) {
    for tool in declared(list) {
        let [name, kind] = tool.pick(["name", "type"]);
        if kind.is("image_generation") {
            request.unreadable_output = Some("tools");
        }
        request.offers_hosted_tool |= may_read_private_data(kind.escaped().unwrap_or_default(), tool);
        let name = name.given().map(|name| request.span_of(name.bytes()));
        request.tool_names.push(name.unwrap_or_default());
    }
}

/// Any type might, but for those that the client runs and those that search public things.
fn may_read_private_data(kind: &[u8], tool: Json) -> bool {
    match kind {
        b"function" | b"custom" | b"namespace" | b"local_shell" | b"apply_patch" | b"tool_search" => false,
        b"shell" => tool.get("environment").given().is_some_and(|place| !place.get("type").is("local")),
        _ => !kind.starts_with(b"web_search") && !kind.starts_with(b"computer"),
    }
}

/// A tool that is declared again replaces the earlier one.
pub fn all(request: &Request) -> Vec<Tool> {
    let contentless = request.messages.iter().filter(|seen| seen.role == Role::System && seen.content.is_empty());
    let lists =
        [request.field("tools")].into_iter().chain(contentless.map(|seen| Item::of(request.json(&seen.span)).tools));
    let mut tools: Vec<Tool> = lists.flat_map(declared).map(|tool| read(&request.body, tool)).collect();
    let mut names = HashSet::new();
    tools.reverse();
    tools.retain(|tool| tool.kind == ToolKind::Other || names.insert(tool.name.clone()));
    tools.reverse();
    tools
}

fn read(body: &Bytes, json: Json) -> Tool {
    let [kind, name, description, parameters, format, strict] =
        json.pick(["type", "name", "description", "parameters", "format", "strict"]);
    Tool {
        name: name.string().unwrap_or_default().into_owned(),
        kind: match kind.escaped() {
            Some(b"function") => ToolKind::Function,
            Some(b"custom") => ToolKind::Custom,
            _ => ToolKind::Other,
        },
        description: Text::within(body, description),
        parameters: Raw::within(body, parameters.given().unwrap_or(format)),
        strict: strict.is_true(),
    }
}

pub fn write(tool: &Tool, out: &mut Rope) {
    open_typed(CallShape::of(tool.kind).tool, out.item()).key("name").value(&tool.name);
    if !tool.description.is_empty() {
        out.key("description").text(&tool.description);
    }
    match (tool.kind, tool.parameters.json().given()) {
        (ToolKind::Custom, None) => out,
        (ToolKind::Custom, Some(format)) => out.key("format").json(format),
        // Unlike Chat Completions, this API makes a function strict unless it is told not to.
        (_, schema) => {
            let schema = schema.unwrap_or(Json::checked(br#"{"type":"object","properties":{}}"#));
            out.key("parameters").json(schema).key("strict").value(&tool.strict)
        }
    }
    .raw("}");
}
