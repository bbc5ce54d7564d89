//! A client's request: its bytes, and where the things that Sublet needs lie in them.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::json::{Cursor, Json, Malformed, unescape};
use super::message::{Message, Size, Tool};
use super::prompt::LONG_CACHE_TTL;
use super::{ClientApi, Refusal};
use crate::config::Api;

/// A smaller limit could cut a `delegate` call short.
const MIN_OUTPUT_FOR_DELEGATION: i64 = 256;
/// Bounds what a body of tiny messages or fields costs to index.
const MAX_MESSAGES: usize = 200_000;
const MAX_FIELDS: usize = 256;
/// Bounds what a text costs to search. Most providers allow four.
const MAX_STOPS: usize = 64;
/// Stands for the model in a request that leaves it to the provider. It has no price, and a key must allow any model.
pub const UNNAMED_MODEL: &str = "(default)";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// Also `developer`.
    System,
    #[default]
    User,
    Assistant,
    Tool,
}

/// One message. In the Responses API, the items that one reply made are one message.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub role: Role,
    /// The whole of it. Empty for one that stands in a field of its own, such as `instructions`.
    pub span: Range<usize>,
    /// Its content, where that is one value.
    pub content: Range<usize>,
    /// Its range of `Request::call_ids`: an assistant's calls, or the call that a tool message answers.
    pub calls: Range<usize>,
    pub size: Size,
}

/// A member of the body.
#[derive(Clone, Debug)]
pub struct Field {
    pub name: Range<usize>,
    pub value: Range<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Choice {
    #[default]
    Auto,
    /// `none`, a named tool or a list of allowed tools, all of which rule out Sublet's own.
    Restricted,
    Required,
}

pub struct Request {
    pub api: &'static dyn ClientApi,
    pub body: Bytes,
    pub fields: Vec<Field>,
    pub model: String,
    pub stream: bool,
    /// Whether a stream ends with usage.
    pub wants_usage: bool,
    pub user: Option<Arc<str>>,
    pub max_output: Option<i64>,
    /// How many answers it asks for.
    pub choices: i64,
    pub messages: Vec<Seen>,
    /// The strings' spans, quotes included.
    pub call_ids: Vec<Range<usize>>,
    /// One for each tool, quotes included. Empty for a tool with no name.
    pub tool_names: Vec<Range<usize>>,
    pub choice: Choice,
    pub parallel_calls: bool,
    /// Whether it asks OpenAI for the dearer, longer cache.
    pub wants_long_cache: bool,
    /// One reason why an added tool could harm it. There may be others.
    pub obstacle: Option<&'static str>,
    /// It has the fields that came before `tools`, which cannot stand beside that.
    pub has_legacy_functions: bool,
    /// A field that asks for output beside text and calls, or for several answers.
    pub unreadable_output: Option<&'static str>,
    /// A field that asks for JSON, or constrains the answer in some such way.
    pub json_output: Option<&'static str>,
    /// A field that lets the provider work on after it has replied, where no usage is seen.
    pub detached_by: Option<&'static str>,
    /// The reply that it continues, whose history only the provider holds.
    pub previous_reply: Option<String>,
    /// It offers a tool that the provider may run on private data.
    pub offers_hosted_tool: bool,
    /// Its messages hold what a tool at the provider did, other than a web search.
    pub has_hosted_items: bool,
    /// Some of its messages are references to what the provider has stored.
    pub has_references: bool,
    /// What `\u` escapes add to the fields beside the messages.
    escape_overhead: usize,
}

impl Request {
    /// What OpenAI, Azure and Groq allow.
    pub const MAX_TOOLS: usize = 128;

    /// Checks the body and notes its fields. `field` gets each name, and must consume the value.
    pub fn scan<'a>(
        api: &'static dyn ClientApi,
        body: &'a Bytes,
        mut field: impl FnMut(&mut Self, &[u8], &mut Cursor<'a>) -> Result<(), Refusal>,
    ) -> Result<Self, Refusal> {
        let mut request = Self {
            api,
            body: body.clone(),
            fields: Vec::with_capacity(8),
            model: String::new(),
            stream: false,
            wants_usage: false,
            user: None,
            max_output: None,
            choices: 1,
            messages: Vec::new(),
            call_ids: Vec::new(),
            tool_names: Vec::new(),
            choice: Choice::Auto,
            parallel_calls: true,
            wants_long_cache: false,
            obstacle: None,
            has_legacy_functions: false,
            unreadable_output: None,
            json_output: None,
            detached_by: None,
            previous_reply: None,
            offers_hosted_tool: false,
            has_hosted_items: false,
            has_references: false,
            escape_overhead: 0,
        };
        let mut cursor = Cursor::new(body)?;
        if cursor.peek() != Some(b'{') {
            return Err(Refusal::invalid("The body must be a JSON object."));
        }
        cursor.object(|escaped, cursor| {
            let name = unescape(escaped);
            request.check_field(&name)?;
            let (value, length) = cursor.measure(|cursor| match &*name {
                "model"
                | "stream"
                | "user"
                | "safety_identifier"
                | "parallel_tool_calls"
                | "tool_choice"
                | "prompt_cache_options" => request.common_field(&name, cursor.value()?),
                _ => field(&mut request, name.as_bytes(), cursor),
            })?;
            if !matches!(&*name, "messages" | "input") {
                request.escape_overhead += value.len() - length;
            }
            request.fields.push(Field { name: request.span_of(escaped), value });
            Ok::<_, Refusal>(())
        })?;
        cursor.end()?;
        // A stored prompt names its own.
        if request.model.is_empty()
            && api.kind() == Api::Responses
            && request.field("model").is_null()
            && request.field("prompt").is_object()
        {
            request.model = UNNAMED_MODEL.into();
        }
        if request.model.is_empty() {
            return Err(Refusal::invalid_field("model", "must be a model's name"));
        }
        if request.tool_names.len() >= Self::MAX_TOOLS {
            request.obstacle = Some("full_tool_list");
        } else if request.max_output.is_some_and(|limit| limit < MIN_OUTPUT_FOR_DELEGATION) {
            request.obstacle = Some("token_limit");
        }
        Ok(request)
    }

    /// Parsers disagree on repeated names and some ignore case, so a provider could read a model or a limit other
    /// than the one that Sublet checked.
    fn check_field(&self, name: &str) -> Result<(), Refusal> {
        if self.fields.len() >= MAX_FIELDS {
            return Err(Refusal::invalid(format!("The body has over {MAX_FIELDS} fields.")));
        }
        let same = |field: &Field| unescape(&self.body[field.name.clone()]).eq_ignore_ascii_case(name);
        if self.fields.iter().any(same) { Err(Refusal::invalid_field(name, "is given twice")) } else { Ok(()) }
    }

    fn common_field(&mut self, name: &str, value: Json) -> Result<(), Refusal> {
        match name {
            "model" => self.model = value.string().filter(|name| name.len() <= 512).unwrap_or_default().into_owned(),
            "stream" if value.is_true() || value.is_false() || value.is_null() => self.stream = value.is_true(),
            "stream" => return Err(Refusal::invalid_field(name, "must be true or false")),
            "parallel_tool_calls" => self.parallel_calls = !value.is_false(),
            "prompt_cache_options" => self.wants_long_cache = value.get("ttl").is(LONG_CACHE_TTL),
            "tool_choice" if value.is_null() || value.is("auto") => {}
            "tool_choice" if value.is("required") || value.is("any") => self.choice = Choice::Required,
            "tool_choice" => self.choice = Choice::Restricted,
            _ => match value.string().filter(|user| !user.is_empty()) {
                Some(user) if user.len() > 1024 => return Err(Refusal::invalid_field(name, "is over 1,024 bytes")),
                Some(user) if name == "user" || self.user.is_none() => self.user = Some(user.into()),
                _ => {}
            },
        }
        Ok(())
    }

    pub fn push_message(&mut self, message: Seen) -> Result<(), Refusal> {
        if self.messages.len() >= MAX_MESSAGES {
            return Err(Refusal::invalid(format!("The body has over {MAX_MESSAGES} messages.")));
        }
        self.messages.push(message);
        Ok(())
    }

    /// Where a slice of the body lies.
    pub fn span_of(&self, slice: &[u8]) -> Range<usize> {
        let start = slice.as_ptr().addr().wrapping_sub(self.body.as_ptr().addr());
        if start <= self.body.len() { start..start + slice.len() } else { 0..0 }
    }

    /// Null for an empty span.
    pub fn json(&self, span: &Range<usize>) -> Json<'_> {
        Json::checked(&self.body[span.clone()])
    }

    /// Each field's name and value, in the client's order.
    pub(super) fn each_field(&self) -> impl Iterator<Item = (std::borrow::Cow<'_, str>, Json<'_>)> {
        self.fields.iter().map(|field| (unescape(&self.body[field.name.clone()]), self.json(&field.value)))
    }

    /// Null if it is absent.
    pub(super) fn field(&self, name: &str) -> Json<'_> {
        self.each_field().find(|(found, _)| found == name).map(|(_, value)| value).unwrap_or_default()
    }

    /// The reasoning effort that it asks for, as it is written.
    pub fn effort(&self) -> &[u8] {
        match self.api.kind() {
            Api::Responses => self.field("reasoning").get("effort").bytes(),
            _ => self.field("reasoning_effort").bytes(),
        }
    }

    /// Its tools and the format of its answer, as they are written.
    pub fn schemas(&self) -> [&[u8]; 2] {
        [self.field("tools").bytes(), self.format().bytes()]
    }

    /// Whether it says what form the answer takes, if only plain text.
    pub fn sets_format(&self) -> bool {
        self.json_output.is_some() || !self.format().is_null()
    }

    fn format(&self) -> Json<'_> {
        match self.api.kind() {
            Api::Responses => self.field("text").get("format"),
            _ => self.field("response_format"),
        }
    }

    /// Whether the provider keeps the reply, so that a later request can continue it or refer to it.
    pub fn is_stored(&self) -> bool {
        self.api.kind() == Api::Responses && !self.field("store").is_false()
    }

    /// Whether `tool_choice` rules out an answer in text.
    pub fn demands_a_call(&self) -> bool {
        let choice = self.field("tool_choice");
        match choice.get("type").is("allowed_tools") {
            true => choice.get("allowed_tools").given().unwrap_or(choice).get("mode").is("required"),
            false => self.choice != Choice::Auto && !choice.is("none"),
        }
    }

    pub fn has_tool(&self, name: &str) -> bool {
        self.tool_names.iter().any(|span| self.json(span).string().is_some_and(|found| found == name))
    }

    /// The sequences before which the answer must end.
    pub fn stops(&self) -> Vec<String> {
        let stop = self.field("stop");
        let sequences = [stop].into_iter().chain(stop.items()).filter_map(Json::string);
        sequences.filter(|sequence| !sequence.is_empty()).take(MAX_STOPS).map(String::from).collect()
    }

    /// Whether the provider adds messages from a template or a conversation that it keeps.
    pub fn has_stored_prompt(&self) -> bool {
        self.each_field().any(|(name, value)| matches!(&*name, "prompt" | "conversation") && !value.is_null())
    }

    /// Whether it names a conversation that the provider keeps. Some servers ignore the case of a field's name.
    pub fn names_conversation(&self) -> bool {
        self.api.kind() == Api::Responses
            && self.each_field().any(|(name, value)| name.eq_ignore_ascii_case("conversation") && !value.is_null())
    }

    /// The ids of an assistant message's calls, or of the call that a tool message answers.
    pub fn calls_of(&self, index: usize) -> impl Iterator<Item = std::borrow::Cow<'_, str>> {
        self.call_ids[self.messages[index].calls.clone()].iter().map(|id| self.json(id).string().unwrap_or_default())
    }

    pub fn message(&self, index: usize) -> Message {
        self.api.message(self, &self.messages[index])
    }

    pub fn tools(&self) -> Vec<Tool> {
        self.api.tools(self)
    }

    /// Everything but the messages.
    pub fn size_beside_messages(&self) -> Size {
        let in_messages = self.messages.iter().map(|message| message.span.len()).sum::<usize>();
        Size::text(self.body.len().saturating_sub(in_messages + self.escape_overhead))
    }
}

impl From<Malformed> for Refusal {
    fn from(error: Malformed) -> Self {
        Self::invalid(format!("The body is not valid JSON: {error}."))
    }
}
