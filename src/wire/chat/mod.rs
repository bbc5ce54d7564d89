//! OpenAI's Chat Completions API, as clients call it and as providers serve it.

mod encode;
pub mod history;
mod messages;
mod quirks;
mod reader;
pub(super) mod repeat;
mod scan;
pub mod settings;
mod stream;
#[cfg(test)]
mod tests;
mod whole;

use bytes::Bytes;
use http::HeaderMap;

use super::json::Json;
use super::*;

pub struct Chat;

impl ClientApi for Chat {
    fn kind(&self) -> Api {
        Api::Chat
    }

    fn scan(&self, body: &Bytes) -> Result<Request, Refusal> {
        scan::request(body)
    }

    fn message(&self, request: &Request, seen: &Seen) -> Message {
        scan::message(request, seen)
    }

    fn tools(&self, request: &Request) -> Vec<Tool> {
        request.field("tools").items().map(|tool| scan::tool(&request.body, tool)).collect()
    }

    fn writer(&self, request: &Request, opening: Opening) -> Box<dyn Writer> {
        let envelope = Envelope { id: opening.id, created: opening.created, model: request.model.clone() };
        if request.stream {
            Box::new(stream::StreamWriter::new(request, envelope))
        } else {
            Box::new(whole::WholeWriter::new(envelope))
        }
    }
}

impl ProviderApi for Chat {
    fn encode(&self, prompt: &Prompt, model: &Model, headers: &mut HeaderMap) -> Result<Rope, Refusal> {
        encode::body(prompt, model, headers)
    }

    fn reader(&self, prompt: &Prompt) -> Box<dyn Reader> {
        Box::new(reader::ChatReader::new(prompt))
    }
}

/// What names a reply where the provider's own words for it are missing.
struct Envelope {
    id: u64,
    created: i64,
    model: String,
}

impl Envelope {
    const MEMBERS: [&str; 4] = ["id", "object", "created", "model"];

    /// Opens a reply or a chunk, with the id, time and model of `source` where it has them.
    fn open(&self, object: &str, source: Json, out: &mut Rope) {
        let [id, _, created, model] = source.pick(Self::MEMBERS);
        let is_named = |json: &Json| json.escaped().is_some_and(|name| !name.is_empty());
        match Some(id).filter(is_named) {
            Some(id) => out.raw("{").key("id").json(id),
            None => out.raw("{").key("id").quoted(format!("chatcmpl-{:016x}", self.id)),
        };
        out.key("object").quoted(object).key("created").value(&created.count().unwrap_or(self.created)).key("model");
        match Some(model).filter(is_named) {
            Some(model) => out.json(model),
            None => out.value(&self.model),
        };
    }
}

fn finish_reason(ending: &Ending) -> &str {
    match &ending.finish {
        Finish::Stop if ending.has_calls => "tool_calls",
        other => other.as_str(),
    }
}

fn write_usage(ending: &Ending, out: &mut Rope) {
    let usage = &ending.usage;
    out.raw("{").key("prompt_tokens").value(&usage.prompt()).key("completion_tokens").value(&usage.output);
    out.key("total_tokens").value(&usage.total());
    out.key("prompt_tokens_details").raw("{").key("cached_tokens").value(&usage.cached_input);
    out.key("cache_write_tokens").value(&usage.cache_write).raw("}");
    out.key("completion_tokens_details").raw("{").key("reasoning_tokens").value(&usage.reasoning).raw("}");
    if let Some(bill) = &ending.bill {
        out.key("cost").value(&bill.cost).key("sublet").value(&bill.sublet);
    }
    out.raw("}");
}

/// A call's `type`, which also names the member that holds its name, and the member for its arguments.
fn call_shape(kind: ToolKind) -> (&'static str, &'static str) {
    if kind == ToolKind::Custom { ("custom", "input") } else { ("function", "arguments") }
}

/// Writes a whole call. `extra` is an object of further members, which are all that a call of an unknown type has.
fn write_call(id: &str, call: &Call, extra: Json, out: &mut Rope) {
    out.item().raw("{").key("id").value(id);
    if call.kind != ToolKind::Other {
        let (kind, arguments) = call_shape(call.kind);
        out.key("type").quoted(kind).key(kind).raw("{").key("name").value(&call.name);
        out.key(arguments).text(&call.arguments).raw("}");
    }
    out.members_except(extra, &[]).raw("}");
}

/// A request with these fields, and a model and a message where they give none.
#[cfg(test)]
pub fn request(fields: serde_json::Value) -> Request {
    let mut body = serde_json::json!({"model": "m", "messages": [{"role": "user", "content": "hi"}]});
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    scan::request(&body.to_string().into()).unwrap()
}

/// The model of that name at a provider of that flavor.
#[cfg(test)]
pub fn model(flavor: &str, name: &str) -> std::sync::Arc<Model> {
    let text = format!("[providers.test]\nflavor = '{flavor}'\nbase_url = 'http://localhost'");
    let input = crate::config::Input { text: &text, folder: ".".as_ref(), environment: &|_| None, adjust: &|_| {} };
    crate::config::Config::load(&input).unwrap().models.get(name).unwrap()
}
