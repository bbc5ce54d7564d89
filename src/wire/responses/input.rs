//! Writes a request's `input`.

use std::collections::HashSet;
use std::ops::Range;

use super::item::{Item, Kind};
use super::{CallShape, marks, native, open_typed};
use crate::config::{Api, Model};
use crate::wire::chat::history::{self, Mark};
use crate::wire::json::Json;
use crate::wire::prompt::MAX_CACHE_MARKERS;
use crate::wire::*;

pub struct Input<'a> {
    model: &'a Model,
    /// Whether the provider keeps its responses, and so can look reasoning up by its id.
    is_stored: bool,
    /// The ids of calls to custom tools, whose results are items of another type.
    custom_calls: HashSet<String>,
    out: &'a mut Rope,
}

/// Where a message's cache breakpoints go.
#[derive(Clone, Copy, Default)]
struct Breakpoints<'a> {
    clients: &'a [Mark],
    at_end: bool,
}

impl<'a> Breakpoints<'a> {
    fn is_empty(self) -> bool {
        !self.at_end && self.clients.iter().all(|mark| mark.breakpoint.is_empty())
    }

    fn on(self, part: usize, is_last: bool) -> Option<Json<'a>> {
        let here = self.clients.iter().filter(|mark| mark.part.map_or(is_last, |marked| marked == part));
        let own = (self.at_end && is_last).then_some(Json::checked(br#"{"mode":"explicit"}"#));
        here.filter_map(|mark| mark.breakpoint.json().given()).next().or(own)
    }
}

impl<'a> Input<'a> {
    pub fn new(model: &'a Model, is_stored: bool, out: &'a mut Rope) -> Self {
        Self { model, is_stored, custom_calls: HashSet::new(), out: out.raw("[") }
    }

    /// Writes a Responses client's items as they came, and Sublet's between them.
    pub fn spliced(mut self, prompt: &Prompt, base: &Request) -> Result<(), Refusal> {
        let entries = prompt.entries;
        self.note_custom(prompt.previous_calls);
        if entries.iter().any(|entry| matches!(entry, Entry::Own(Message::Result { .. }))) {
            let is_custom = |seen: &Seen| base.json(&seen.span).get("type").is(CallShape::CUSTOM.result);
            let results =
                base.messages.iter().enumerate().filter(|(_, seen)| seen.role == Role::Tool && is_custom(seen));
            self.custom_calls.extend(results.flat_map(|(index, _)| base.calls_of(index)).map(String::from));
        }
        for entry in entries {
            match entry {
                Entry::Client(run) => self.client_run(base, run.clone()),
                Entry::Own(message) => {
                    self.message(message, "system", Breakpoints::default()).map_err(Refusal::untranslatable)?;
                }
                Entry::Shared => {}
            }
        }
        self.out.raw("]");
        Ok(())
    }

    pub fn translated(mut self, items: &[history::Item]) -> Result<(), Refusal> {
        // Of the cache writes that a request may make, one goes to its end. The longest prefixes get the rest.
        let mut shared = items.iter().filter(|item| item.ends_shared).count();
        for item in items {
            shared -= usize::from(item.ends_shared);
            let at_end = item.ends_shared && shared < MAX_CACHE_MARKERS - 1 && self.model.takes_breakpoints();
            let role = if item.is_developer { "developer" } else { "system" };
            let breakpoints = Breakpoints { clients: &item.marks, at_end };
            self.message(&item.message, role, breakpoints).map_err(|member| item.untranslatable(member))?;
        }
        self.out.raw("]");
        Ok(())
    }

    fn note_custom(&mut self, calls: &[Call]) {
        let custom = calls.iter().filter(|call| call.kind == ToolKind::Custom);
        self.custom_calls.extend(custom.map(|call| call.id.clone()));
    }

    fn client_run(&mut self, base: &Request, run: Range<usize>) {
        let (body, run) = (&base.body, &base.messages[run]);
        // `instructions` stay in their own field.
        let run = &run[run.iter().take_while(|seen| seen.span.is_empty()).count()..];
        let (Some(first), Some(last)) = (run.first(), run.last()) else { return };
        let bytes = &body[first.span.start..last.span.end];
        if bytes.starts_with(b"\"") {
            open_typed("message", self.out.item())
                .key("role")
                .quoted("user")
                .key("content")
                .share(body, bytes)
                .raw("}");
        } else if !marks::may_be_in(bytes) {
            self.out.item().share(body, bytes);
        } else {
            for seen in run {
                match &body[seen.span.clone()] {
                    reply if seen.role == Role::Assistant && marks::may_be_in(reply) => {
                        marks::mend(body, seen.span.clone(), self.out);
                    }
                    other => drop(self.out.item().share(body, other)),
                }
            }
        }
    }

    /// Fails with the name of the member that cannot be said.
    fn message(&mut self, message: &Message, system: &str, breakpoints: Breakpoints) -> Result<(), &'static str> {
        let out = &mut *self.out;
        match message {
            Message::System(text) if text.is_empty() => return Ok(()),
            Message::System(text) => {
                open_typed("message", out.item()).key("role").quoted(system).key("content");
                content(&[Part::Text(text.clone())], breakpoints, out)?;
            }
            Message::User(parts) => {
                open_typed("message", out.item()).key("role").quoted("user").key("content");
                content(parts, breakpoints, out)?;
            }
            Message::Result { call_id, content: parts } => {
                if let [Part::Native { api: Api::Responses, json }] = &parts[..]
                    && Item::of(json.json()).kind() == Kind::Result
                {
                    out.item().share(&json.0, &json.0);
                    return Ok(());
                }
                let shape = if self.custom_calls.contains(call_id) { CallShape::CUSTOM } else { CallShape::FUNCTION };
                native::call_id(call_id, open_typed(shape.result, out.item())).key("output");
                content(parts, breakpoints, out)?;
            }
            Message::Assistant(_) if !Breakpoints { at_end: false, ..breakpoints }.is_empty() => {
                return Err("content.prompt_cache_breakpoint");
            }
            Message::Assistant(answer) => {
                self.note_custom(&answer.calls);
                return native::replay(answer, self.model, self.is_stored, self.out);
            }
        }
        out.raw("}");
        Ok(())
    }
}

fn content(parts: &[Part], breakpoints: Breakpoints, out: &mut Rope) -> Result<(), &'static str> {
    match parts {
        [] => drop(out.quoted("")),
        [Part::Text(only)] if breakpoints.is_empty() => drop(out.text(only)),
        _ => {
            out.raw("[");
            for (place, part) in parts.iter().enumerate() {
                open_part(part, out.item())?;
                if let Some(breakpoint) = breakpoints.on(place, place + 1 == parts.len()) {
                    out.key(BREAKPOINT).json(breakpoint);
                }
                out.raw("}");
            }
            out.raw("]");
        }
    }
    Ok(())
}

const BREAKPOINT: &str = "prompt_cache_breakpoint";

fn open_part<'o>(part: &Part, out: &'o mut Rope) -> Result<&'o mut Rope, &'static str> {
    Ok(match part {
        Part::Text(text) => open_typed("input_text", out).key("text").text(text),
        Part::Image { url, detail } => {
            let detail = detail.as_deref().unwrap_or("auto");
            open_typed("input_image", out).key("image_url").text(url).key("detail").value(detail)
        }
        Part::File { data, name } => {
            let name = name.as_deref().unwrap_or("file");
            open_typed("input_file", out).key("file_data").text(data).key("filename").value(name)
        }
        Part::Native { api: Api::Responses, json } => out.raw("{").members_except(json.json(), &[BREAKPOINT]),
        Part::Native { api: Api::Chat, json } if json.json().get("file").is_object() => {
            open_typed("input_file", out).members_except(json.json().get("file"), &[])
        }
        Part::Native { .. } => return Err("content"),
    })
}
