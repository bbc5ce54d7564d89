//! What a request to a stateless endpoint asks for, in JSON or as a form.

use std::borrow::Cow;

use bytes::Bytes;

use super::{Output, Stateless, form};
use crate::wire::json::{Json, as_str, unescape};
use crate::wire::{Refusal, Rope, Size, number, responses};

const READ: [&str; 7] = ["model", "user", "max_tokens", "n", "best_of", "previous_response_id", "conversation"];
const MAX_NAME_BYTES: usize = 512;
const MAX_CHOICES: i64 = 1 << 20;

pub struct Scanned {
    endpoint: &'static Stateless,
    body: Bytes,
    is_form: bool,
    /// As it was understood, which is how the provider is told to read it.
    pub content_type: String,
    pub model: Option<String>,
    pub user: Option<String>,
    pub size: Size,
    pub max_output: Option<i64>,
    /// How many results it asks for.
    pub choices: i64,
    pub previous_reply: Option<String>,
    pub names_conversation: bool,
    /// The provider holds more of the prompt.
    pub has_unseen_history: bool,
}

impl Scanned {
    pub fn new(endpoint: &'static Stateless, content_type: &str, body: &Bytes) -> Result<Self, Refusal> {
        let (boundary, mut wanted) = (form::boundary(content_type), Wanted::default());
        let (size, prompts) = match boundary {
            Some(_) if endpoint.output == Output::Limited || endpoint.path.starts_with("responses/") => {
                return Err(Refusal::invalid("The body must be a JSON object."));
            }
            Some(boundary) => (wanted.read_form(body, boundary)?, 1),
            None => wanted.read_json(body)?,
        };
        let [model, user, max_tokens, n, best_of, previous_reply, conversation] = wanted.0.map(Option::flatten);
        let count = |name, text: Option<Cow<str>>| text.map(|text| number::parse(name, &text)).transpose();
        let short = |name, text: Option<Cow<str>>| match text {
            Some(text) if text.len() > MAX_NAME_BYTES => Err(Refusal::invalid_field(name, "is too long")),
            text => Ok(text.map(Cow::into_owned)),
        };
        let each = count("n", n)?.max(count("best_of", best_of)?).unwrap_or(1).max(1);
        Ok(Self {
            endpoint,
            body: body.clone(),
            is_form: boundary.is_some(),
            content_type: match boundary {
                Some(plain) if plain.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) => {
                    format!("multipart/form-data; boundary={plain}")
                }
                Some(other) => format!("multipart/form-data; boundary=\"{other}\""),
                None => "application/json".to_owned(),
            },
            size,
            // Local servers take -1 for no limit, and 0 asks only for the prompt's own probabilities.
            max_output: count("max_tokens", max_tokens)?
                .filter(|limit| *limit >= 0)
                .map(|limit| limit.min(u32::MAX.into())),
            choices: each.saturating_mul(prompts).min(MAX_CHOICES),
            names_conversation: conversation.is_some() && endpoint.path.starts_with("responses/"),
            has_unseen_history: previous_reply.is_some() || conversation.is_some(),
            previous_reply: short("previous_response_id", previous_reply)?,
            model: short("model", model)?,
            user: short("user", user)?,
        })
    }

    /// The client's bytes, but for a budget's cap, the provider's own id for the previous reply, and Sublet's marks.
    pub fn encode(&self, max_output: Option<i64>) -> Rope {
        let (mut out, max_output) = (Rope::default(), max_output.filter(|_| self.endpoint.output == Output::Limited));
        let is_history = self.endpoint.path.starts_with("responses/");
        if self.is_form || max_output.is_none() && !is_history {
            out.share(&self.body, &self.body);
            return out;
        }
        let request = Json::checked(self.body.trim_ascii());
        out.raw("{");
        if let Some(limit) = max_output {
            out.members_except(request, &["max_tokens"]).key("max_tokens").value(&limit);
        } else {
            out.members_except(request, &["previous_response_id", "input"]);
            if let Some(id) = &self.previous_reply {
                out.key("previous_response_id").value(id);
            }
            if let Some(input) = request.get("input").given() {
                responses::mend_input(&self.body, input, out.key("input"));
            }
        }
        out.raw("}");
        out
    }
}

/// The value of each field in `READ` that was seen, as text. A null is seen and has none.
#[derive(Default)]
struct Wanted<'a>([Option<Option<Cow<'a, str>>>; READ.len()]);

impl<'a> Wanted<'a> {
    /// Parsers differ on which of two fields counts, and some ignore case.
    fn note(&mut self, name: &str, value: impl FnOnce() -> Option<Cow<'a, str>>) -> Result<(), Refusal> {
        let Some(index) = READ.iter().position(|known| known.eq_ignore_ascii_case(name)) else { return Ok(()) };
        if name != READ[index] || self.0[index].replace(value()).is_some() {
            return Err(Refusal::invalid_field(READ[index], "must be given once, in lower case"));
        }
        Ok(())
    }

    fn read_form(&mut self, body: &'a [u8], boundary: &str) -> Result<Size, Refusal> {
        let fields =
            form::fields(body, boundary).ok_or_else(|| Refusal::invalid("The body is not a well-formed form."))?;
        fields.iter().try_for_each(|field| self.note(field.name, || Some(String::from_utf8_lossy(field.value))))?;
        Ok(fields.iter().map(|field| if field.is_file { Size::file } else { Size::text }(field.value.len())).sum())
    }

    /// Also returns the number of prompts.
    fn read_json(&mut self, body: &'a [u8]) -> Result<(Size, i64), Refusal> {
        let (request, length) =
            Json::measure(body).map_err(|error| Refusal::invalid(format!("The body is not JSON: {error}.")))?;
        if !request.is_object() {
            return Err(Refusal::invalid("The body must be a JSON object."));
        }
        let mut prompts = 0;
        for (name, value) in request.members() {
            let name = unescape(name);
            self.note(&name, || Some(value.given()?.string().unwrap_or_else(|| as_str(value.bytes()).into())))?;
            if name.eq_ignore_ascii_case("prompt") {
                // A list of numbers is one prompt, in tokens.
                prompts += value.items().filter(|item| item.number().is_none()).count();
            }
        }
        Ok((Size::text(length), prompts.max(1) as i64))
    }
}
