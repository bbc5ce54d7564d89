//! One item of a request's input or a response's output.

use crate::wire::json::{Cursor, Json, Malformed};
use crate::wire::message::Media;
use crate::wire::*;

/// Its tools are called as if they were in none.
pub const DEFAULT_NAMESPACE: &str = "functions";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Message(Role),
    Reasoning,
    /// A call that the client must answer.
    Call(ToolKind),
    /// The client's answer to a call.
    Result,
    /// A tool that the provider ran, or what that gave.
    Hosted,
    /// Stands for an item that the provider stored.
    Reference,
    /// Belongs to no speaker: a compacted history, more tools, or a type unknown to Sublet.
    Other,
}

#[derive(Clone, Copy, Default)]
pub struct Item<'a> {
    pub json: Json<'a>,
    pub type_name: &'a [u8],
    pub id: Json<'a>,
    /// What a call and its result share.
    pub call_id: Json<'a>,
    pub name: Json<'a>,
    pub arguments: Json<'a>,
    /// A message's content or a result's output.
    pub content: Json<'a>,
    pub phase: Json<'a>,
    pub encrypted: Json<'a>,
    pub tools: Json<'a>,
    role: Json<'a>,
    namespace: Json<'a>,
    runs_at_provider: bool,
    /// Known only after `scan`.
    length: usize,
    media: Media,
}

impl<'a> Item<'a> {
    pub fn of(json: Json<'a>) -> Self {
        let mut item = Self { json, ..Self::default() };
        json.members().for_each(|(name, value)| item.set(name, value));
        item
    }

    /// Reads the next value of `body`, and measures it in the same pass.
    pub fn scan(body: &'a [u8], cursor: &mut Cursor<'a>) -> Result<Self, Malformed> {
        let mut item = Self::default();
        let (span, length) = cursor.measure(|cursor| {
            cursor.object(|name, cursor| {
                let value = cursor.span(|cursor| match (name, cursor.peek()) {
                    (b"content" | b"output", Some(b'[')) => cursor.array(|cursor| item.scan_part(cursor)),
                    (b"output", Some(b'{')) => item.scan_part(cursor),
                    _ => cursor.skip(),
                })?;
                item.set(name, Json::checked(&body[value]));
                Ok::<_, Malformed>(())
            })
        })?;
        (item.json, item.length) = (Json::checked(&body[span]), length);
        Ok(item)
    }

    fn scan_part(&mut self, cursor: &mut Cursor<'a>) -> Result<(), Malformed> {
        let mut kind = Json::default();
        let (_, length) = cursor.measure(|cursor| {
            cursor.object(|name, cursor| cursor.value().map(|value| kind = if name == b"type" { value } else { kind }))
        })?;
        let size = match kind.escaped() {
            Some(b"input_image" | b"computer_screenshot") => Size::IMAGE,
            Some(b"input_file") => Size::file(length),
            _ => return Ok(()),
        };
        self.media.add(size, length);
        Ok(())
    }

    fn set(&mut self, name: &[u8], value: Json<'a>) {
        match name {
            b"type" => self.type_name = value.escaped().unwrap_or_default(),
            b"id" => self.id = value,
            b"role" => self.role = value,
            b"call_id" | b"approval_request_id" => self.call_id = value,
            b"name" => self.name = value,
            b"namespace" => self.namespace = value,
            b"arguments" | b"input" => self.arguments = value,
            b"content" | b"output" => self.content = value,
            b"phase" => self.phase = value,
            b"encrypted_content" => self.encrypted = value,
            b"tools" => self.tools = value,
            b"execution" => self.runs_at_provider = value.is("server"),
            b"environment" => self.runs_at_provider = value.get("type").is("container_reference"),
            _ => {}
        }
    }

    pub fn kind(&self) -> Kind {
        // Two namespaces can each hold a tool of the same name.
        let is_top_level = self.namespace.is_null() || self.namespace.is(DEFAULT_NAMESPACE);
        match self.type_name {
            b"" if self.role.is_null() && !self.id.is_null() => Kind::Reference,
            b"" | b"message" => Kind::Message(match self.role.escaped() {
                Some(b"system" | b"developer") => Role::System,
                Some(b"assistant") => Role::Assistant,
                _ => Role::User,
            }),
            b"item_reference" => Kind::Reference,
            b"reasoning" => Kind::Reasoning,
            b"function_call" if is_top_level => Kind::Call(ToolKind::Function),
            b"custom_tool_call" if is_top_level => Kind::Call(ToolKind::Custom),
            b"mcp_approval_request" => Kind::Call(ToolKind::Other),
            b"mcp_approval_response" => Kind::Result,
            b"mcp_call" | b"mcp_list_tools" | b"program" | b"program_output" => Kind::Hosted,
            _ if self.runs_at_provider => Kind::Hosted,
            name if name.ends_with(b"_output") => Kind::Result,
            name if name.ends_with(b"_call") && self.call_id.is_null() => Kind::Hosted,
            name if name.ends_with(b"_call") => Kind::Call(ToolKind::Other),
            _ => Kind::Other,
        }
    }

    /// Whether the provider ran it, and on more than the public web.
    pub fn may_hold_private_data(&self) -> bool {
        self.kind() == Kind::Hosted && self.type_name != b"web_search_call"
    }

    pub fn is_commentary(&self) -> bool {
        self.phase.is("commentary")
    }

    /// The id that a result names. An approval names the request's own.
    pub fn answer_id(&self) -> Json<'a> {
        self.call_id.given().unwrap_or(self.id)
    }

    /// What events call it by. llama.cpp gives a call no `id`.
    pub fn key(&self) -> &'a [u8] {
        self.id.escaped().filter(|id| !id.is_empty()).or(self.call_id.escaped()).unwrap_or_default()
    }

    pub fn size(&self) -> Size {
        match self.type_name {
            b"image_generation_call" => Size::IMAGE,
            _ => self.media.within(self.length),
        }
    }

    /// The escaped strings in one member of its parts: `text` or `refusal`.
    pub fn texts(&self, member: &'static str) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let whole = self.content.escaped().filter(|_| member == "text");
        whole.into_iter().chain(self.content.items().filter_map(move |part| part.get(member).escaped()))
    }

    /// Stands in for the name of a call that is not to a plain function or custom tool, and is no tool's name.
    pub fn label(&self) -> String {
        format!("({})", json::as_str(self.type_name))
    }

    /// All that it takes to make the call again without the reasoning that led to it, each member after a comma.
    pub fn portable_members(&self) -> Vec<u8> {
        let needs_id = self.call_id.is_null() || self.type_name == b"computer_call";
        let kept = self.json.members().filter(|(name, _)| needs_id || *name != b"id");
        kept.flat_map(|(name, value)| [b",\"", name, b"\":", value.bytes()]).flatten().copied().collect()
    }
}

/// The items of a slice of a checked list, which stand between commas.
pub fn each(run: &[u8]) -> impl Iterator<Item = Item<'_>> {
    let mut cursor = Cursor::new(run).ok();
    std::iter::from_fn(move || {
        let cursor = cursor.as_mut()?;
        let item = Item::scan(run, cursor).ok()?;
        cursor.eat(b',');
        Some(item)
    })
}

/// Of a reply's item ids, the one that names it. Clients send these kinds of item by reference, and so without the
/// text and call ids by which a reply is otherwise known.
pub fn naming_id<'a>(ids: impl Iterator<Item = &'a [u8]>) -> Option<String> {
    let last = ids.filter(|id| id.starts_with(b"msg") || id.starts_with(b"ctc")).last();
    last.map(|id| json::unescape(id).into_owned())
}
