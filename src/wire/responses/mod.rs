//! OpenAI's Responses API, as clients call it and as providers serve it.

mod encode;
mod envelope;
mod event;
mod input;
mod item;
mod marks;
mod native;
mod output;
mod reader;
mod scan;
mod settings;
#[cfg(test)]
mod tests;
mod tools;
mod writer;

use bytes::Bytes;
use http::HeaderMap;

use self::item::{Item, Kind};
use super::*;

pub struct Responses;

impl ClientApi for Responses {
    fn kind(&self) -> Api {
        Api::Responses
    }

    fn scan(&self, body: &Bytes) -> Result<Request, Refusal> {
        scan::request(body)
    }

    fn message(&self, request: &Request, seen: &Seen) -> Message {
        scan::message(request, seen)
    }

    fn tools(&self, request: &Request) -> Vec<Tool> {
        tools::all(request)
    }

    fn reference(&self, request: &Request, seen: &Seen) -> Option<String> {
        let references = item::each(&request.body[seen.span.clone()]).filter(|item| item.kind() == Kind::Reference);
        item::naming_id(references.map(|item| item.key()))
    }

    fn encrypted(&self, request: &Request, seen: &Seen) -> Option<Text> {
        let encrypted = Item::of(request.json(&seen.span)).encrypted.given()?;
        Some(Text::within(&request.body, encrypted))
    }

    fn used_hosted_tool(&self, answer: &Answer) -> bool {
        answer.native.json().items().any(|item| Item::of(item).may_hold_private_data())
    }

    fn open_reply(&self, request: &Request) -> Option<Message> {
        request.messages.last().filter(|seen| seen.role == Role::Assistant).map(|seen| scan::verbatim(request, seen))
    }

    fn after_reference(&self, request: &Request, seen: &Seen) -> Option<Message> {
        let id = self.reference(request, seen)?;
        let items: Vec<_> = item::each(&request.body[seen.span.clone()]).collect();
        let rest = &items[items.iter().rposition(|item| item.id.is(&id))? + 1..];
        let span = request.span_of(rest.first()?.json.bytes()).start..seen.span.end;
        let says_more = rest.iter().any(|item| matches!(item.kind(), Kind::Message(_) | Kind::Call(_)));
        says_more.then(|| scan::verbatim(request, &Seen { span, ..Seen::default() }))
    }

    fn writer(&self, request: &Request, opening: Opening) -> Box<dyn Writer> {
        Box::new(writer::ResponseWriter::new(request, opening))
    }
}

impl ProviderApi for Responses {
    fn encode(&self, prompt: &Prompt, model: &Model, headers: &mut HeaderMap) -> Result<Rope, Refusal> {
        prompt.name_tenant(model.provider.flavor, headers);
        encode::body(prompt, model)
    }

    fn reader(&self, prompt: &Prompt) -> Box<dyn Reader> {
        Box::new(reader::ResponseReader::new(prompt))
    }
}

/// The names that differ between the two kinds of tool that Sublet can lend and translate.
struct CallShape {
    tool: &'static str,
    call: &'static str,
    result: &'static str,
    arguments: &'static str,
    /// How the types of the events that stream the arguments start.
    events: &'static str,
    id_prefix: &'static str,
}

impl CallShape {
    const FUNCTION: Self = Self {
        tool: "function",
        call: "function_call",
        result: "function_call_output",
        arguments: "arguments",
        events: "response.function_call_arguments",
        id_prefix: "fc",
    };
    const CUSTOM: Self = Self {
        tool: "custom",
        call: "custom_tool_call",
        result: "custom_tool_call_output",
        arguments: "input",
        events: "response.custom_tool_call_input",
        id_prefix: "ctc",
    };

    fn of(kind: ToolKind) -> &'static Self {
        if kind == ToolKind::Custom { &Self::CUSTOM } else { &Self::FUNCTION }
    }
}

/// Opens an object with its `type`.
fn open_typed<'o>(kind: &str, out: &'o mut Rope) -> &'o mut Rope {
    out.raw(r#"{"type":""#).raw(kind).raw("\"")
}

/// The bytes that `write` makes.
fn written(write: impl FnOnce(&mut Rope) -> &mut Rope) -> Bytes {
    let mut out = Rope::default();
    write(&mut out);
    out.into_bytes()
}

/// Writes a request's `input`, which lies within `body`, so that a provider takes it without the hidden rounds.
pub fn mend_input(body: &Bytes, input: json::Json, out: &mut Rope) {
    if !input.is_array() || !marks::may_be_in(input.bytes()) {
        out.share(body, input.bytes());
        return;
    }
    marks::mend(&body.slice_ref(input.bytes()), 1..input.bytes().len() - 1, out.raw("["));
    out.raw("]");
}
