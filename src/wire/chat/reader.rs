//! Reads a provider's reply, with the liberties that real providers take.

use bytes::Bytes;
use serde_json::{Map, Value};

use super::repeat::Repeats;
use crate::wire::json::{Cursor, Json, Malformed, as_str};
use crate::wire::*;

#[derive(Default)]
pub struct ChatReader {
    /// The provider's own `index` and id of each call in the draft.
    calls: Vec<(Option<i64>, Vec<u8>)>,
    /// The member in which reasoning came, if it must go back in it.
    reasoning_member: Option<&'static str>,
    /// OpenRouter's, with the fragments of each joined.
    reasoning_details: Vec<Map<String, Value>>,
    /// Gemini's signature for a message without calls.
    extra_content: Option<Vec<u8>>,
    repeats: Repeats,
    wants_long_cache: bool,
}

/// What one event held beside text.
#[derive(Default)]
struct Shape {
    choices: usize,
    deltas: usize,
    needs_rewriting: bool,
}

impl Reader for ChatReader {
    fn event(&mut self, data: &Bytes, draft: &mut Draft) -> Result<(), Fault> {
        if self.repeats.read(data, draft) {
            return Ok(());
        }
        draft.lone = None;
        if data.trim_ascii() == b"[DONE]" {
            draft.ended = true;
            // Some servers name no reason, but a stream that says it is done was not cut.
            if !draft.id.is_empty() || draft.written_bytes() > 0 {
                draft.finish.get_or_insert(Finish::Stop);
            }
            return Ok(());
        }
        self.read(data, draft)
    }

    fn repeat(&self) -> Option<&Repeat> {
        self.repeats.current()
    }

    fn whole(&mut self, body: &Bytes, draft: &mut Draft) -> Result<(), Fault> {
        self.read(body, draft)?;
        draft.finish.get_or_insert(Finish::Stop);
        draft.usage_is_final = draft.usage.is_some();
        Ok(())
    }

    fn native(&mut self, draft: &Draft) -> Raw {
        if self.reasoning_member.is_none() && self.reasoning_details.is_empty() && self.extra_content.is_none() {
            return Raw::default();
        }
        let mut out = Rope::default();
        out.raw("{");
        if !self.reasoning_details.is_empty() {
            out.key("reasoning_details").value(&self.reasoning_details);
        } else if let Some(member) = self.reasoning_member {
            out.key(member).quoted(&draft.reasoning);
        }
        if let Some(extra) = &self.extra_content {
            out.key("extra_content").raw(extra);
        }
        out.raw("}");
        Raw(out.into_bytes())
    }
}

impl ChatReader {
    pub fn new(prompt: &Prompt) -> Self {
        Self { wants_long_cache: prompt.wants_long_cache(), ..Self::default() }
    }

    fn read(&mut self, data: &[u8], draft: &mut Draft) -> Result<(), Fault> {
        let (mut shape, mut same_id, mut is_chunk) = (Shape::default(), false, false);
        let (mut usage, mut error, mut has_choices) = (None, None, false);
        let mut cursor = Cursor::new(data)?;
        cursor.object(|name, cursor| {
            if name == b"choices" {
                has_choices = true;
                return cursor.array(|cursor| self.choice(cursor, draft, &mut shape));
            }
            let value = cursor.value()?;
            match name {
                b"id" => {
                    let id = value.escaped().unwrap_or_default();
                    same_id = !id.is_empty() && draft.id == id;
                    if draft.id.is_empty() {
                        draft.id = id.to_vec();
                    }
                }
                b"object" if value.is("error") => error = Some(Json::checked(data)),
                b"object" => is_chunk = value.is("chat.completion.chunk"),
                b"usage" => usage = value.given().or(usage),
                b"x_groq" => usage = usage.or(value.get("usage").given()),
                b"error" => error = value.given().or(error),
                _ => {}
            }
            Ok(())
        })?;
        cursor.end()?;
        if let Some(usage) = usage.and_then(|usage| Usage::of_openai(usage, self.wants_long_cache)) {
            draft.usage = Some(usage);
            draft.usage_is_final = draft.finish.is_some() || shape.choices == 0;
        }
        if let Some(error) = error.filter(|error| !(has_choices && error.is_blank())) {
            return Err(Fault::reported(error));
        }
        if draft.finish.as_ref().is_some_and(is_failure) {
            return Err(Fault::reported(Json::checked(br#""The provider ended its reply with an error.""#)));
        }
        if !has_choices && usage.is_none() && draft.id.is_empty() && !data.starts_with(b"{") {
            return Err(Fault::Unreadable("it is not a chat completion".into()));
        }
        let is_regular = same_id && is_chunk && usage.is_none() && shape.choices == 1 && shape.deltas == 1;
        draft.plain = is_regular && !shape.needs_rewriting;
        if is_regular && draft.finish.is_none() {
            self.repeats.learn(data, |index| {
                self.calls.iter().rposition(|(known, _)| known.is_none_or(|known| known == index))
            });
        }
        Ok(())
    }

    fn choice(&mut self, cursor: &mut Cursor, draft: &mut Draft, shape: &mut Shape) -> Result<(), Fault> {
        let (mut index, mut delta, mut finish, mut whole) = (Json::default(), Json::default(), Json::default(), false);
        cursor.object(|name, cursor| {
            let value = cursor.value()?;
            match name {
                b"index" => index = value,
                b"delta" => delta = value,
                b"message" if delta.is_null() => (delta, whole) = (value, true),
                b"finish_reason" => finish = value,
                _ => {}
            }
            Ok::<_, Malformed>(())
        })?;
        shape.choices += 1;
        if index.given().is_some_and(|index| index.bytes() != b"0") {
            draft.other_bytes += delta.bytes().len();
            if let Some(index) = index.count().and_then(|index| index.try_into().ok()) {
                *draft.other_choices.entry(index).or_default() |= finish.escaped().is_some_and(|it| !it.is_empty());
            }
            return Ok(());
        }
        shape.deltas += usize::from(delta.is_object());
        shape.needs_rewriting |= self.delta(delta, whole, draft)? || !finish.is_null();
        if let Some(reason) = finish.string().filter(|reason| !reason.is_empty()) {
            draft.finish = Some(finish_of(&reason, &draft.calls));
        }
        Ok(())
    }

    /// Returns whether it held anything that a client must not get as it is.
    fn delta(&mut self, delta: Json, whole: bool, draft: &mut Draft) -> Result<bool, Fault> {
        let (mut odd, mut has_reasoning) = (false, false);
        for (name, value) in delta.members().filter(|(_, value)| !value.is_null()) {
            match name {
                b"content" => match value.escaped() {
                    Some(text) => draft.text.extend_from_slice(text),
                    None => {
                        odd = true;
                        content_parts(value, draft);
                    }
                },
                b"refusal" => draft.refusal.extend_from_slice(value.escaped().unwrap_or_default()),
                // vLLM has sent the same text under both names.
                b"reasoning_content" | b"reasoning" if !std::mem::replace(&mut has_reasoning, true) => {
                    draft.reasoning.extend_from_slice(value.escaped().unwrap_or_default());
                    self.reasoning_member.get_or_insert(if name == b"reasoning" {
                        "reasoning"
                    } else {
                        "reasoning_content"
                    });
                }
                b"reasoning_details" => {
                    draft.other_bytes += value.bytes().len() / 8;
                    value.items().for_each(|detail| self.reasoning_detail(detail));
                }
                b"extra_content" => self.extra_content = Some(value.bytes().to_vec()),
                b"tool_calls" => {
                    odd = true;
                    value.items().try_for_each(|call| self.call(call, whole, draft))?;
                }
                b"role" => odd = true,
                b"function_call" => draft.other_bytes += value.bytes().len(),
                _ => {}
            }
        }
        Ok(odd)
    }

    fn reasoning_detail(&mut self, detail: Json) {
        let Ok(detail) = serde_json::from_slice::<Map<String, Value>>(detail.bytes()) else { return };
        let continues = |last: &&mut Map<_, _>| {
            !detail.contains_key("data") && ["index", "type"].iter().all(|name| last.get(*name) == detail.get(*name))
        };
        let Some(last) = self.reasoning_details.last_mut().filter(continues) else {
            return self.reasoning_details.push(detail);
        };
        for (name, value) in detail.into_iter().filter(|(_, value)| !value.is_null() && value != "") {
            match (last.get_mut(&name), value) {
                (Some(Value::String(text)), Value::String(more)) if name == "text" || name == "summary" => {
                    *text += &more
                }
                (_, value) => drop(last.insert(name, value)),
            }
        }
    }

    fn call(&mut self, fragment: Json, whole: bool, draft: &mut Draft) -> Result<(), Fault> {
        let [index, id, kind, function, custom] = fragment.pick(["index", "id", "type", "function", "custom"]);
        let [name, arguments, input] = function.given().unwrap_or(custom).pick(["name", "arguments", "input"]);
        let (index, raw_id, name) =
            (index.count(), id.escaped().unwrap_or_default(), name.string().unwrap_or_default());
        let has_arguments = arguments.given().is_some_and(|arguments| !arguments.is(""));
        // Some servers name the call in every fragment, and parsing all of it each time would be quadratic.
        let is_midway = draft.calls.last().is_some_and(|call| call.name == name)
            && arguments.escaped().is_some_and(|text| has_arguments && !starts_an_object(text));
        let is_opening = !name.is_empty() && !is_midway && (index.is_none() || raw_id.is_empty() || has_arguments);
        let open = self.continued_call(index, raw_id, !name.is_empty(), is_opening, draft).filter(|_| !whole);
        let call = match open {
            Some(position) => &mut draft.calls[position],
            None => {
                // A signature can come alone, before the call that it signs.
                let is_bare = |call: &mut DraftCall| call.id_was_replaced && call.name.is_empty() && !call.named;
                let extra = draft.calls.pop_if(|call| is_bare(call) && index.is_none()).map(|bare| bare.extra);
                self.calls.truncate(draft.calls.len());
                self.calls.push((index, raw_id.to_vec()));
                let call = draft.open_call(&id.string().unwrap_or_default())?;
                call.extra = extra.unwrap_or_default();
                if custom.given().is_some() {
                    call.kind = ToolKind::Custom;
                } else if function.is_null() && kind.given().is_some_and(|kind| !kind.is("function")) {
                    (call.kind, call.named) = (ToolKind::Other, true);
                    call.name = format!("({})", kind.string().unwrap_or_default());
                }
                call
            }
        };
        if call.name != name && call.arguments.is_empty() {
            call.name += &name;
        }
        if let Some(arguments) = arguments.given().or(input.given()) {
            call.named = true;
            match arguments.escaped() {
                Some(text) => call.arguments.extend_from_slice(text),
                None => call.arguments.extend_from_slice(Text::from(as_str(arguments.bytes())).bytes()),
            }
        }
        let known: &[&[u8]] = match call.kind {
            ToolKind::Other => &[b"index", b"id"],
            _ => &[b"index", b"id", b"type", b"function", b"custom"],
        };
        for (member, value) in fragment.members().filter(|(name, value)| !known.contains(name) && !value.is_null()) {
            let member = [b",\"", member, b"\":", value.bytes()].concat();
            if memchr::memmem::find(&call.extra, &member).is_none() {
                call.extra.extend_from_slice(&member);
            }
        }
        Ok(())
    }

    /// The call that a fragment adds to. Providers leave out or repeat both `index` and `id`, so a fragment that
    /// `is_opening` also starts a new one after whole arguments.
    fn continued_call(
        &self,
        index: Option<i64>,
        id: &[u8],
        is_named: bool,
        is_opening: bool,
        draft: &Draft,
    ) -> Option<usize> {
        let same_index = |known: &Option<i64>| index.is_none() || known.is_none() || *known == index;
        let position =
            self.calls.iter().rposition(|(known, known_id)| same_index(known) && (id.is_empty() || known_id == id));
        match position {
            Some(position) if is_opening && is_whole(&draft.calls[position]) => None,
            // Some servers make a new id for each fragment.
            None if !is_named && index.is_some() => self.calls.iter().rposition(|(known, _)| *known == index),
            position => position,
        }
    }
}

/// Whole calls say more than a reason that Sublet does not know.
fn finish_of(reason: &str, calls: &[DraftCall]) -> Finish {
    match Finish::named(reason) {
        unknown @ Finish::Other(_) if !is_failure(&unknown) && !calls.is_empty() && calls.iter().all(is_whole) => {
            Finish::Stop
        }
        finish => finish,
    }
}

fn is_failure(finish: &Finish) -> bool {
    matches!(finish, Finish::Other(reason) if reason.eq_ignore_ascii_case("error"))
}

fn starts_an_object(escaped: &[u8]) -> bool {
    json::unescape(escaped).trim_start().starts_with('{')
}

fn is_whole(call: &DraftCall) -> bool {
    Json::parse(json::unescape(&call.arguments).as_bytes()).is_ok()
}

/// Mistral sends content as parts, some of them reasoning.
fn content_parts(parts: Json, draft: &mut Draft) {
    for [text, thinking] in parts.items().map(|part| part.pick(["text", "thinking"])) {
        draft.text.extend_from_slice(text.escaped().unwrap_or_default());
        for thought in thinking.items().map(|part| part.get("text")).chain([thinking]) {
            draft.reasoning.extend_from_slice(thought.escaped().unwrap_or_default());
        }
    }
}
