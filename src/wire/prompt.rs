//! What to ask a model, in no API's shape.

use std::ops::Range;

use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Map, Value};

use super::message::{Call, Message, Size, Tool};
use super::request::{Request, Role};
use crate::config::{Effort, Flavor};

/// The `ttl` in OpenAI's `prompt_cache_options` whose writes cost more.
pub(super) const LONG_CACHE_TTL: &str = "12h";
/// How many places a request may mark for the cache, at Anthropic and at OpenAI.
pub(super) const MAX_CACHE_MARKERS: usize = 4;

#[derive(Clone, Debug)]
pub enum Entry {
    /// A run of the client's messages, by their place in `Request::messages`.
    Client(Range<usize>),
    Own(Message),
    /// Other calls share everything up to here, so it is worth a cache entry of its own.
    Shared,
}

/// Which tools the model may call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Allowed {
    /// As the client asked, or any.
    #[default]
    All,
    /// Not the added ones, which stay in the list for the cache's sake. Where an API cannot say so, a client with no
    /// tools of its own gets `None`, and otherwise a call to them is refused afterwards.
    ClientsOnly,
    None,
}

#[derive(Clone, Copy, Default)]
pub struct Prompt<'a> {
    /// The client's request, whose settings and tools go upstream as they came. Sub-agents have none.
    pub base: Option<&'a Request>,
    pub entries: &'a [Entry],
    /// Added after the client's.
    pub tools: &'a [Tool],
    pub allowed: Allowed,
    pub stream: bool,
    /// Leaves out the `stream_options` that would ask for usage, for a server that refuses them.
    pub omits_usage: bool,
    /// Takes the place of the client's limit.
    pub max_output: Option<i64>,
    /// Sent only where the client set none.
    pub effort: Option<Effort>,
    /// An agent's Chat Completions parameters, which give way to the client's.
    pub params: Option<&'a Map<String, Value>>,
    /// A JSON schema for the answer.
    pub schema: Option<&'a Value>,
    /// The answer is read as JSON, even if no `schema` is sent.
    pub is_read_as_json: bool,
    /// Names the tenant in cache hints, and reveals nothing.
    pub cache_key: &'a str,
    /// The provider's id of the reply that this continues, in place of the client's id for it.
    pub previous_reply: Option<&'a str>,
    /// That reply's calls, which `entries` may answer.
    pub previous_calls: &'a [Call],
}

impl Prompt<'_> {
    pub fn size(&self) -> Size {
        let entry = |entry: &Entry| match (entry, self.base) {
            (Entry::Client(run), Some(base)) => base.messages[run.clone()].iter().map(|seen| seen.size).sum(),
            (Entry::Own(message), _) => message.size() + Size::text(16),
            _ => Size::default(),
        };
        let base = self.base.map(Request::size_beside_messages).unwrap_or_default();
        base + self.entries.iter().map(entry).chain(self.tools.iter().map(Tool::size)).sum()
    }

    /// Whether `allowed` leaves no tool to call.
    pub fn forbids_calls(&self) -> bool {
        let is_clients_only = self.allowed == Allowed::ClientsOnly && !self.client_has_tools();
        !self.tools.is_empty() && (self.allowed == Allowed::None || is_clients_only)
    }

    /// Whether a longer prompt is likely to start with all of this one, which then repays a cache write. A first
    /// question with no tools to call is often the only one.
    pub fn is_likely_continued(&self) -> bool {
        let is_answer = |entry: &Entry| matches!(entry, Entry::Own(Message::Assistant(_)));
        self.client_has_tools()
            || self
                .base
                .map_or(!self.tools.is_empty(), |base| base.messages.iter().any(|seen| seen.role == Role::Assistant))
            || self.entries.iter().any(is_answer)
    }

    /// Whether a Chat Completions stream would have no usage unless Sublet asked for it.
    pub fn asks_for_usage(&self, flavor: &Flavor) -> bool {
        self.stream && !self.omits_usage && !flavor.usage_unasked && !self.base.is_some_and(|base| base.wants_usage)
    }

    pub fn wants_json(&self) -> bool {
        let in_params = self.param("response_format").is_some_and(|format| format["type"] != "text");
        self.is_read_as_json
            || self.schema.is_some()
            || in_params
            || self.base.is_some_and(|base| base.json_output.is_some())
    }

    pub fn wants_long_cache(&self) -> bool {
        let in_params = self.param("prompt_cache_options").is_some_and(|options| options["ttl"] == LONG_CACHE_TTL);
        in_params || self.base.is_some_and(|base| base.wants_long_cache)
    }

    pub fn param(&self, name: &str) -> Option<&Value> {
        self.params?.get(name)
    }

    pub fn client_has_tools(&self) -> bool {
        self.base.is_some_and(|base| !base.tool_names.is_empty())
    }

    /// Adds the cache key for a provider that takes it as a header.
    pub fn name_tenant(&self, flavor: &Flavor, headers: &mut HeaderMap) {
        if let Some(name) = flavor.cache_key_header.as_deref().filter(|_| !self.cache_key.is_empty())
            && let (Ok(name), Ok(key)) = (HeaderName::try_from(name), HeaderValue::try_from(self.cache_key))
        {
            headers.entry(name).or_insert(key);
        }
    }

    /// Whether the entries are just the client's messages.
    pub fn is_as_sent(&self) -> bool {
        matches!((self.entries, self.base), ([Entry::Client(run)], Some(base)) if run.len() == base.messages.len())
    }
}
