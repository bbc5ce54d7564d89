//! A conversation in no API's shape. Threads store these types, so a change to them needs a migration.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::json::{Json, as_str, decoded_len, unescape};
use crate::config::{Api, Model};

/// The content of a JSON string, kept escaped so that it passes from one body to another untouched.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Text(#[serde(with = "utf8")] Bytes);

impl Text {
    pub fn from_escaped(escaped: impl Into<Bytes>) -> Self {
        Self(escaped.into())
    }

    /// The string `json` within `source`, or nothing if it is no string.
    pub fn within(source: &Bytes, json: Json) -> Self {
        Self(source.slice_ref(json.escaped().unwrap_or_default()))
    }

    /// A call's arguments within `source`, which some clients send as an object and not as its text.
    pub fn of_arguments(source: &Bytes, json: Json) -> Self {
        if json.is_object() { as_str(json.bytes()).into() } else { Self::within(source, json) }
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    pub fn decode(&self) -> Cow<'_, str> {
        unescape(&self.0)
    }

    /// The same bytes for the same text, however it was escaped and whatever white space is around it.
    pub fn canonical(&self) -> Bytes {
        let has_choice_of_escape =
            [br"\u", br"\/"].iter().any(|escape| memchr::memmem::find(&self.0, *escape).is_some());
        let text = if has_choice_of_escape { Self::from(self.decode()).0 } else { self.0.clone() };
        let mut rest = &text[..];
        while let [b' ', inner @ ..] | [b'\\', b'n' | b'r' | b't', inner @ ..] = rest {
            rest = inner;
        }
        let ends_escaped = |text: &[u8]| text.iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
        loop {
            rest = match rest {
                [inner @ .., b' '] => inner,
                [inner @ .., b'\\', b'n' | b'r' | b't'] if !ends_escaped(inner) => inner,
                _ => return text.slice_ref(rest),
            }
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn size(&self) -> Size {
        Size::escaped(&self.0)
    }

    /// Those that are not empty, with a blank line between them.
    pub fn join<'a>(texts: impl IntoIterator<Item = &'a Self>) -> Self {
        match texts.into_iter().filter(|text| !text.is_empty()).collect::<Vec<_>>()[..] {
            [only] => only.clone(),
            ref all => Self(all.iter().map(|text| &text.0[..]).collect::<Vec<_>>().join(BLANK_LINE).into()),
        }
    }
}

/// Escaped.
pub const BLANK_LINE: &[u8] = br"\n\n";

impl<T: AsRef<str>> From<T> for Text {
    fn from(text: T) -> Self {
        let quoted = Bytes::from(serde_json::to_vec(text.as_ref()).expect("a string always serialises"));
        Self(quoted.slice(1..quoted.len() - 1))
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", as_str(&self.0))
    }
}

/// A JSON value, as it came.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Raw(#[serde(with = "utf8")] pub Bytes);

impl Raw {
    pub fn within(source: &Bytes, json: Json) -> Self {
        json.given().map(|json| Self(source.slice_ref(json.bytes()))).unwrap_or_default()
    }

    pub fn of(value: &impl Serialize) -> Self {
        Self(serde_json::to_vec(value).expect("plain data always serialises").into())
    }

    /// Null if it is empty.
    pub fn json(&self) -> Json<'_> {
        Json::checked(&self.0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

mod utf8 {
    use super::*;

    pub fn serialize<S: serde::Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(as_str(bytes))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
        String::deserialize(deserializer).map(Bytes::from)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    System(Text),
    User(Vec<Part>),
    Assistant(Arc<Answer>),
    /// The result of a tool call.
    Result {
        call_id: String,
        content: Vec<Part>,
    },
}

impl Message {
    pub fn user(text: impl Into<Text>) -> Self {
        Self::User(vec![Part::Text(text.into())])
    }

    pub fn result(call_id: &str, text: impl Into<Text>) -> Self {
        Self::Result { call_id: call_id.to_owned(), content: vec![Part::Text(text.into())] }
    }

    /// The result of a call that was refused or failed, for the model to read.
    pub fn problem(call_id: &str, problem: &str) -> Self {
        Self::result(call_id, serde_json::json!({"error": problem}).to_string())
    }

    /// The content of a user message or a result.
    pub fn parts(&self) -> &[Part] {
        match self {
            Self::User(parts) | Self::Result { content: parts, .. } => parts,
            Self::System(_) | Self::Assistant(_) => &[],
        }
    }

    pub fn text(&self) -> Text {
        match self {
            Self::System(text) => text.clone(),
            Self::Assistant(answer) => answer.text.clone(),
            Self::User(_) | Self::Result { .. } => Text::join(self.parts().iter().filter_map(Part::text)),
        }
    }

    pub fn size(&self) -> Size {
        match self {
            Self::System(text) => text.size(),
            Self::Assistant(answer) => {
                let calls = answer.calls.iter().map(|call| Size::text(call.name.len()) + call.arguments.size());
                answer.text.size() + calls.sum() + Size::escaped(&answer.native.0)
            }
            Self::User(_) | Self::Result { .. } => self.parts().iter().map(Part::size).sum(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Text(Text),
    /// `url` may be a data URL.
    Image {
        url: Text,
        detail: Option<String>,
    },
    /// `data` is a data URL.
    File {
        data: Text,
        name: Option<String>,
    },
    /// A part that only its own API can carry, such as audio or a stored file's id.
    Native {
        api: Api,
        json: Raw,
    },
}

impl Part {
    pub fn text(&self) -> Option<&Text> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn is_image(&self) -> bool {
        match self {
            Self::Native { json, .. } => json.json().get("type").is("input_image"),
            _ => matches!(self, Self::Image { .. }),
        }
    }

    pub fn size(&self) -> Size {
        match self {
            Self::Text(text) => text.size(),
            Self::Image { .. } => Size::IMAGE,
            Self::File { data, .. } => Size::file(data.len()),
            Self::Native { json, .. } => Size::file(json.0.len()),
        }
    }
}

/// How much a prompt holds, for estimates and worst cases.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Size {
    pub text_bytes: usize,
    pub images: usize,
}

impl Size {
    pub const BYTES_PER_TOKEN: usize = 4;
    pub const IMAGE: Self = Self { text_bytes: 0, images: 1 };

    pub fn text(text_bytes: usize) -> Self {
        Self { text_bytes, images: 0 }
    }

    /// JSON, or the content of one of its strings.
    pub fn escaped(bytes: &[u8]) -> Self {
        Self::text(decoded_len(bytes))
    }

    /// Providers read a file as pictures of its pages, of which the size gives only a rough count.
    pub fn file(bytes: usize) -> Self {
        Self { text_bytes: 0, images: 1 + bytes / 30_000 }
    }

    pub fn likely_tokens(self) -> i64 {
        (self.text_bytes.div_ceil(Self::BYTES_PER_TOKEN) + self.images * 1_000) as i64
    }

    /// No tokeniser makes more than a token of a byte.
    pub fn most_tokens(self) -> i64 {
        (self.text_bytes + self.images * 6_000) as i64
    }
}

impl std::ops::Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { text_bytes: self.text_bytes + other.text_bytes, images: self.images + other.images }
    }
}

impl std::iter::Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), std::ops::Add::add)
    }
}

/// The images and files in a message, which cost by their kind and not by their bytes.
#[derive(Clone, Copy, Default)]
pub struct Media {
    size: Size,
    bytes: usize,
}

impl Media {
    pub fn add(&mut self, size: Size, bytes: usize) {
        (self.size, self.bytes) = (self.size + size, self.bytes + bytes);
    }

    /// The size of the whole message, from its length.
    pub fn within(self, length: usize) -> Size {
        self.size + Size::text(length - self.bytes)
    }
}

/// What a model wrote in one call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    #[serde(skip_serializing_if = "Text::is_empty")]
    pub text: Text,
    #[serde(skip_serializing_if = "Text::is_empty")]
    pub refusal: Text,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
    /// What its API wants echoed, such as reasoning and signatures, in that API's shape.
    #[serde(skip_serializing_if = "Raw::is_empty")]
    pub native: Raw,
    /// Who wrote it. `native` and the calls' `extra` go back only there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

impl Answer {
    pub fn is_from(&self, model: &Model, api: Api) -> bool {
        self.origin.as_ref().is_some_and(|origin| *origin == Origin::of(model, api))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub provider: Arc<str>,
    pub model: Arc<str>,
    pub api: Api,
}

impl Origin {
    pub fn of(model: &Model, api: Api) -> Self {
        Self { provider: model.provider.name.clone(), model: model.name.clone(), api }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Call {
    /// Not empty, and unique in its answer.
    pub id: String,
    pub name: String,
    pub kind: ToolKind,
    /// JSON for a function, free text for a custom tool.
    pub arguments: Text,
    /// An object of members to echo on the call, such as a signature.
    #[serde(skip_serializing_if = "Raw::is_empty")]
    pub extra: Raw,
}

impl Call {
    /// Whether it asks for the same, however its arguments are written.
    pub fn means(&self, other: &Self) -> bool {
        let is_equivalent = || {
            let (own, others) = (self.arguments.decode(), other.arguments.decode());
            let parsed = |text: &str| serde_json::from_str::<serde_json::Value>(text).ok();
            own == others
                || self.kind == ToolKind::Function && parsed(&own).is_some_and(|own| Some(own) == parsed(&others))
        };
        self.name == other.name && (self.arguments == other.arguments || is_equivalent())
    }

    /// Servers that parse the history refuse arguments that are not JSON. The call's result says what was wrong.
    pub fn replayable_arguments(&self) -> Text {
        let is_object = || Json::parse(self.arguments.decode().as_bytes()).is_ok_and(Json::is_object);
        if self.kind != ToolKind::Function || is_object() { self.arguments.clone() } else { "{}".into() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolKind {
    #[default]
    Function,
    Custom,
    /// Hosted, or unknown to Sublet. Never lent or translated.
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    pub kind: ToolKind,
    pub description: Text,
    /// A function's schema, or a custom tool's format in the shape of the Responses API. May be empty.
    pub parameters: Raw,
    pub strict: bool,
}

impl Tool {
    pub fn size(&self) -> Size {
        Size::text(64 + self.name.len()) + self.description.size() + Size::escaped(&self.parameters.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn canonical_text_is_trimmed_and_escaped_one_way(text in "[ \n\t\\\\nu/é🙂\"]{0,12}") {
            let as_units: String = text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect();
            let expected = Text::from(text.trim());
            prop_assert_eq!(&Text::from(&text).canonical(), expected.bytes());
            prop_assert_eq!(&Text::from_escaped(as_units).canonical(), expected.bytes());
        }
    }
}
