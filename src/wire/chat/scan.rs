//! Reads a client's request.

use std::sync::Arc;

use bytes::Bytes;

use super::Chat;
use crate::config::Api;
use crate::wire::json::{Cursor, Json, Malformed};
use crate::wire::message::Media;
use crate::wire::*;

pub fn request(body: &Bytes) -> Result<Request, Refusal> {
    let request = Request::scan(&Chat, body, |request, name, cursor| match name {
        b"messages" => cursor.array(|cursor| scan_message(request, cursor)),
        b"tools" => Ok(cursor.array(|cursor| scan_tool(request, cursor))?),
        _ => scan_setting(request, name, cursor.value()?),
    })?;
    if request.messages.is_empty() {
        return Err(Refusal::invalid_field("messages", "must be a list of at least one message"));
    }
    if request.field("tools").given().is_some_and(|tools| !tools.is_array()) {
        return Err(Refusal::invalid_field("tools", "must be a list"));
    }
    Ok(request)
}

/// OpenAI's field, and those of local servers.
const OUTPUT_FORMATS: [&str; 8] = [
    "response_format",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
    "structured_outputs",
    "grammar",
    "json_schema",
];

fn scan_setting(request: &mut Request, name: &[u8], value: Json) -> Result<(), Refusal> {
    let obstacle = match name {
        _ if value.is_null() => None,
        b"max_tokens" | b"max_completion_tokens" => {
            request.max_output = request.max_output.max(number::limit(json::as_str(name), value)?);
            None
        }
        b"stream_options" => {
            request.wants_usage = value.get("include_usage").is_true();
            None
        }
        b"n" => {
            request.choices = number::of("n", value)?.clamp(1, 1024);
            (request.choices > 1).then_some("n")
        }
        b"response_format" if value.get("type").is("text") => None,
        b"modalities" => value.items().any(|mode| !mode.is("text")).then_some("audio_output"),
        b"audio" => Some("audio_output"),
        b"logprobs" => (!value.is_false()).then_some("logprobs"),
        b"prediction" => Some("prediction"),
        b"functions" | b"function_call" => {
            request.has_legacy_functions = true;
            Some("legacy_functions")
        }
        _ => {
            let format = OUTPUT_FORMATS.into_iter().find(|field| field.as_bytes() == name);
            request.json_output = request.json_output.or(format);
            format.map(|_| "json_output")
        }
    };
    request.obstacle = request.obstacle.or(obstacle);
    let unreadable =
        ["n", "modalities", "audio", "logprobs", "functions"].into_iter().find(|field| field.as_bytes() == name);
    request.unreadable_output = request.unreadable_output.or(unreadable.filter(|_| obstacle.is_some()));
    Ok(())
}

fn scan_message(request: &mut Request, cursor: &mut Cursor) -> Result<(), Refusal> {
    let (mut role, mut content, first_call) = (Json::default(), 0..0, request.call_ids.len());
    let mut media = Media::default();
    let (span, length) = cursor.measure(|cursor| {
        cursor.object(|name, cursor| {
            match name {
                b"role" => role = cursor.value()?,
                b"content" => content = cursor.span(|cursor| cursor.array(|cursor| scan_part(&mut media, cursor)))?,
                b"tool_call_id" => scan_call_id(request, cursor)?,
                b"tool_calls" => cursor.array(|cursor| {
                    cursor.object(
                        |name, cursor| if name == b"id" { scan_call_id(request, cursor) } else { cursor.skip() },
                    )
                })?,
                _ => cursor.skip()?,
            }
            Ok::<_, Malformed>(())
        })
    })?;
    let role = match role.escaped() {
        Some(b"system" | b"developer") => Role::System,
        Some(b"assistant") => Role::Assistant,
        Some(b"tool") => Role::Tool,
        Some(_) => Role::User,
        None => return Err(Refusal::invalid_field("messages", "must hold objects that each have a `role`")),
    };
    let calls = first_call..request.call_ids.len();
    request.push_message(Seen { role, span, content, calls, size: media.within(length) })
}

fn scan_part(media: &mut Media, cursor: &mut Cursor) -> Result<(), Malformed> {
    let (mut is_text, mut is_image) = (cursor.peek() != Some(b'{'), false);
    let (_, length) = cursor.measure(|cursor| {
        cursor.object(|name, cursor| {
            let value = cursor.value()?;
            is_text |= name == b"text" && value.escaped().is_some();
            is_image |= name == b"image_url" && !value.is_null();
            Ok::<_, Malformed>(())
        })
    })?;
    if !is_text {
        media.add(if is_image { Size::IMAGE } else { Size::file(length) }, length);
    }
    Ok(())
}

fn scan_call_id(request: &mut Request, cursor: &mut Cursor) -> Result<(), Malformed> {
    let id = cursor.value()?;
    request.call_ids.extend(id.escaped().map(|_| request.span_of(id.bytes())));
    Ok(())
}

fn scan_tool(request: &mut Request, cursor: &mut Cursor) -> Result<(), Malformed> {
    let mut found = 0..0;
    cursor.object(|_, cursor| {
        cursor.object(|name, cursor| {
            let value = cursor.value()?;
            if name == b"name" {
                found = request.span_of(value.bytes());
            }
            Ok::<_, Malformed>(())
        })
    })?;
    request.tool_names.push(found);
    Ok(())
}

pub fn message(request: &Request, seen: &Seen) -> Message {
    message_and_more(request, seen, |_, _| {})
}

/// Reads a message in one pass, and hands `more` each member that `Message` has no place for.
pub fn message_and_more<'a>(request: &'a Request, seen: &Seen, mut more: impl FnMut(&'a [u8], Json<'a>)) -> Message {
    let (body, content) = (&request.body, request.json(&seen.content));
    let mut answer = Answer::default();
    let read = request.json(&seen.span).cursor().object(|name, cursor| match name {
        b"content" => cursor.skip_known(content),
        b"tool_call_id" => cursor.skip(),
        b"tool_calls" => cursor.array(|cursor| call(body, cursor).map(|call| answer.calls.push(call))),
        b"refusal" => cursor.value().map(|refusal| answer.refusal = Text::within(body, refusal)),
        _ => cursor.value().map(|value| more(name, value)),
    });
    read.expect("the body was checked when it was scanned");
    let content = parts(body, content);
    match seen.role {
        Role::User => Message::User(content),
        Role::System => Message::System(Text::join(content.iter().filter_map(Part::text))),
        Role::Tool => {
            let id = request.call_ids[seen.calls.clone()].first().and_then(|id| request.json(id).string());
            Message::Result { call_id: id.unwrap_or_default().into_owned(), content }
        }
        Role::Assistant => {
            let text = match &content[..] {
                [Part::Text(only)] => only.clone(),
                all => {
                    let texts: Vec<_> = all.iter().filter_map(Part::text).map(|text| &text.bytes()[..]).collect();
                    Text::from_escaped(texts.concat())
                }
            };
            Message::Assistant(Arc::new(Answer { text, ..answer }))
        }
    }
}

fn call(body: &Bytes, cursor: &mut Cursor) -> Result<Call, Malformed> {
    let mut call = Call { kind: ToolKind::Other, ..Call::default() };
    cursor.object(|member, cursor| {
        call.kind = match (member, cursor.peek()) {
            (b"function", Some(b'{')) => ToolKind::Function,
            (b"custom", Some(b'{')) => ToolKind::Custom,
            (b"id", _) => return cursor.value().map(|id| call.id = owned(id).unwrap_or_default()),
            _ => return cursor.skip(),
        };
        cursor.object(|member, cursor| {
            match (member, cursor.value()?) {
                (b"name", name) => call.name = owned(name).unwrap_or_default(),
                (b"arguments", given) if !given.is_null() => call.arguments = Text::of_arguments(body, given),
                (b"input", text) if !text.is_null() => call.arguments = Text::within(body, text),
                _ => {}
            }
            Ok(())
        })
    })?;
    Ok(call)
}

fn kind(function: Json, custom: Json) -> ToolKind {
    match (function.given(), custom.given()) {
        (Some(_), _) => ToolKind::Function,
        (None, Some(_)) => ToolKind::Custom,
        (None, None) => ToolKind::Other,
    }
}

fn parts(body: &Bytes, content: Json) -> Vec<Part> {
    if content.escaped().is_some() {
        return vec![Part::Text(Text::within(body, content))];
    }
    let part = |json: Json| {
        let [text, image, file] = json.pick(["text", "image_url", "file"]);
        let ([url, detail], [data, name]) = (image.pick(["url", "detail"]), file.pick(["file_data", "filename"]));
        if text.escaped().is_some() {
            Part::Text(Text::within(body, text))
        } else if let Some(url) = [url, image].into_iter().find(|url| url.escaped().is_some()) {
            Part::Image { url: Text::within(body, url), detail: owned(detail) }
        } else if data.escaped().is_some() {
            Part::File { data: Text::within(body, data), name: owned(name) }
        } else {
            Part::Native { api: Api::Chat, json: Raw::within(body, json) }
        }
    };
    content.items().map(part).collect()
}

pub fn tool(body: &Bytes, json: Json) -> Tool {
    let [function, custom] = json.pick(["function", "custom"]);
    let [name, description, parameters, format, strict] =
        function.given().unwrap_or(custom).pick(["name", "description", "parameters", "format", "strict"]);
    let parameters = match format.get("grammar").given() {
        Some(grammar) => {
            let mut flat = Rope::default();
            flat.raw(r#"{"type":"grammar""#).members_except(grammar, &[]).raw("}");
            Raw(flat.into_bytes())
        }
        None => Raw::within(body, parameters.given().unwrap_or(format)),
    };
    Tool {
        name: owned(name).unwrap_or_default(),
        kind: kind(function, custom),
        description: Text::within(body, description),
        parameters,
        strict: strict.is_true(),
    }
}

fn owned(json: Json) -> Option<String> {
    json.string().map(Into::into)
}
