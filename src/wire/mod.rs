//! SSE and the providers' APIs as pure functions, with no I/O and no clock. No other module knows an API's JSON.

mod anthropic;
pub mod chat;
mod draft;
pub mod ids;
pub mod json;
pub mod listing;
mod message;
mod mould;
mod number;
pub mod other;
mod prompt;
mod refusal;
mod reply;
mod request;
pub mod responses;
mod rope;
mod sent;
pub mod sse;
mod usage;

use bytes::Bytes;
use http::HeaderMap;

pub use anthropic::add_anthropic_version;
pub use chat::repeat::Repeat;
pub use draft::{Draft, DraftCall, Fault, Finish, Lone, MAX_ANSWER_BYTES, Piece, Reader};
pub use message::{Answer, BLANK_LINE, Call, Message, Origin, Part, Raw, Size, Text, Tool, ToolKind};
pub use prompt::{Allowed, Entry, Prompt};
pub use refusal::{Refusal, forbid_retry};
pub use reply::{Bill, Ending, Opening, Seal, Writer};
pub use request::{Choice, Request, Role, Seen, UNNAMED_MODEL};
pub use rope::Rope;
pub use sent::Sent;
pub use usage::Usage;

use crate::config::{Api, Model};

/// An API that clients call.
pub trait ClientApi: Sync {
    fn kind(&self) -> Api;

    fn scan(&self, body: &Bytes) -> Result<Request, Refusal>;

    /// Reads a message, leaving out the reasoning in it. Its text shares the body's bytes.
    fn message(&self, request: &Request, seen: &Seen) -> Message;

    fn tools(&self, request: &Request) -> Vec<Tool>;

    /// The id by which a reply came back without its text, in an API that allows that. See `Writer::reference`.
    fn reference(&self, _request: &Request, _seen: &Seen) -> Option<String> {
        None
    }

    /// What a message with no content holds that only the provider can read, such as a compacted history.
    fn encrypted(&self, _request: &Request, _seen: &Seen) -> Option<Text> {
        None
    }

    /// Whether the provider ran a tool of its own for this answer, other than a web search.
    fn used_hosted_tool(&self, _answer: &Answer) -> bool {
        false
    }

    /// The last message exactly as it came, if the reply will come back joined to it.
    fn open_reply(&self, _request: &Request) -> Option<Message> {
        None
    }

    /// The text and calls that follow the item that `reference` names, exactly as they came.
    fn after_reference(&self, _request: &Request, _seen: &Seen) -> Option<Message> {
        None
    }

    fn writer(&self, request: &Request, opening: Opening) -> Box<dyn Writer>;
}

/// An API that providers serve.
pub trait ProviderApi: Sync {
    /// Writes the body, and adds any headers that the API or this prompt needs, but for the key. The same prompt
    /// always gives the same bytes. Fails with `Refusal::untranslatable`, and drops nothing in silence.
    fn encode(&self, prompt: &Prompt, model: &Model, headers: &mut HeaderMap) -> Result<Rope, Refusal>;

    /// The limit on output that is sent where there is no other, in an API that needs one.
    fn default_cap(&self, _model: &Model) -> Option<i64> {
        None
    }

    /// For the reply to `prompt`.
    fn reader(&self, prompt: &Prompt) -> Box<dyn Reader>;
}

pub fn provider_api(api: Api) -> &'static dyn ProviderApi {
    match api {
        Api::Chat => &chat::Chat,
        Api::Responses => &responses::Responses,
        Api::Anthropic => &anthropic::Anthropic,
    }
}
