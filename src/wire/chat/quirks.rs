//! Applies a flavor's rules to one message, the same way each time, so that the provider's cache stays warm.

use bytes::Bytes;

use crate::config::{Flavor, IdRule, Model};
use crate::wire::json::{Json, as_str};
use crate::wire::prompt::MAX_CACHE_MARKERS;
use crate::wire::*;

const CACHE_CONTROL: &str = r#""cache_control":{"type":"ephemeral"}"#;
const BREAKPOINT: &str = r#""prompt_cache_breakpoint":{"mode":"explicit"}"#;

pub struct Quirks<'a> {
    flavor: &'a Flavor,
    entries: &'a [Entry],
    needs_reasoning: bool,
    /// The member that marks a part as the end of a prefix to cache.
    marker: Option<&'static str>,
    marks_end: bool,
}

impl<'a> Quirks<'a> {
    pub fn new(prompt: &Prompt<'a>, model: &'a Model) -> Self {
        let flavor = model.provider.flavor;
        let has_tools = !prompt.tools.is_empty() || prompt.client_has_tools();
        let takes_control =
            flavor.cache_control_models.iter().any(|start| model.name.starts_with(start)) && leaves_room(prompt);
        Self {
            flavor,
            entries: prompt.entries,
            needs_reasoning: flavor.needs_reasoning_content && has_tools,
            marker: takes_control.then_some(CACHE_CONTROL).or(model.takes_breakpoints().then_some(BREAKPOINT)),
            // OpenAI marks the end by itself.
            marks_end: takes_control && prompt.is_likely_continued(),
        }
    }

    /// The cache marker for the last message of an entry. Of the four that providers allow, one goes to the end.
    pub fn marker_after(&self, entry: usize) -> Option<&'static str> {
        let is_shared = |entry: &&Entry| matches!(entry, Entry::Shared);
        self.marker.filter(|_| match &self.entries[entry + 1..] {
            [] => self.marks_end,
            [Entry::Shared, rest @ ..] => rest.iter().filter(is_shared).count() < MAX_CACHE_MARKERS - 1,
            _ => false,
        })
    }

    /// What the assistant must say between two messages.
    pub fn bridge(&self, last: Option<Role>, next: Role) -> Option<&'a str> {
        self.flavor.reply_after_results.as_deref().filter(|_| last == Some(Role::Tool) && next == Role::User)
    }

    /// A cheap test that spares most messages a second reading.
    pub fn may_change(&self, role: Role, mut ids: impl Iterator<Item: AsRef<str>>) -> bool {
        let Flavor { strips, placeholder_signature, call_ids, .. } = self.flavor;
        role == Role::Assistant && (self.needs_reasoning || !strips.is_empty() || placeholder_signature.is_some())
            || *call_ids != IdRule::ANY && ids.any(|id| !call_ids.allows(id.as_ref().as_bytes()))
    }

    /// Writes a message that lies within `source`, and returns whether that changed it.
    pub fn mend(&self, source: &Bytes, message: Json, marker: Option<&str>, out: &mut Rope) -> bool {
        let (mut changed, mut is_assistant, mut has_reasoning) = (false, false, false);
        let marker = marker.filter(|_| message.get("cache_control").is_null());
        out.item().raw("{");
        for (name, value) in message.members() {
            is_assistant |= name == b"role" && value.is("assistant");
            has_reasoning |= name == b"reasoning_content" && !value.is_null();
            changed |= match (as_str(name), marker) {
                (name, _) if self.strips(name) => true,
                ("reasoning_content", _) if self.needs_reasoning && value.is_null() => true,
                ("content", Some(marker)) => mark(source, value, marker, out.key(name)),
                ("tool_call_id", _) => self.id(value, out.key(name)),
                ("tool_calls", _) if value.is_array() => self.calls(source, value, out.key(name)),
                _ => copy(source, value, out.key(name)),
            };
        }
        if self.needs_reasoning && is_assistant && !has_reasoning {
            out.key("reasoning_content").quoted("");
            changed = true;
        }
        out.raw("}");
        changed
    }

    fn calls(&self, source: &Bytes, calls: Json, out: &mut Rope) -> bool {
        let mut changed = false;
        out.raw("[");
        for (index, call) in calls.items().enumerate() {
            // Only the first of parallel calls is signed.
            let is_unsigned = || call.get("extra_content").get("google").get("thought_signature").is_null();
            let placeholder = self.flavor.placeholder_signature.as_deref().filter(|_| index == 0 && is_unsigned());
            out.item().raw("{");
            for (name, value) in call.members() {
                changed |= match as_str(name) {
                    name if self.strips(name) || name == "extra_content" && placeholder.is_some() => true,
                    "id" => self.id(value, out.key(name)),
                    _ => copy(source, value, out.key(name)),
                };
            }
            if let Some(signature) = placeholder {
                out.key("extra_content").raw(r#"{"google":{"thought_signature":"#).value(signature).raw("}}");
                changed = true;
            }
            out.raw("}");
        }
        out.raw("]");
        changed
    }

    fn strips(&self, member: &str) -> bool {
        self.flavor.strips.iter().any(|name| name == member)
    }

    fn id(&self, id: Json, out: &mut Rope) -> bool {
        let rule = self.flavor.call_ids;
        let unfit = id.string().filter(|id| rule != IdRule::ANY && !rule.allows(id.as_bytes()));
        match &unfit {
            Some(id) => out.value(&ids::fit(id, rule)),
            None => out.json(id),
        };
        unfit.is_some()
    }
}

/// Whether the client's own markers leave the end of the prompt to Sublet. They were placed for the history that it
/// sent, and some may stand on messages that are left out.
fn leaves_room(prompt: &Prompt) -> bool {
    let Some(base) = prompt.base else { return true };
    let finder = memchr::memmem::Finder::new(br#""cache_control""#);
    if prompt.is_as_sent() {
        return finder.find(&base.body).is_none();
    }
    let count = |json: Json| finder.find_iter(json.bytes()).count();
    let in_entry = |entry: &Entry| match entry {
        Entry::Client(run) => base.messages[run.clone()].iter().map(|seen| count(base.json(&seen.span))).sum(),
        Entry::Own(message) => {
            let in_part = |part: &Part| if let Part::Native { json, .. } = part { count(json.json()) } else { 0 };
            message.parts().iter().map(in_part).sum()
        }
        Entry::Shared => 0,
    };
    let kept = count(base.field("tools")) + prompt.entries.iter().map(in_entry).sum::<usize>();
    // As a field of the body, it marks the end already.
    kept < MAX_CACHE_MARKERS && base.field("cache_control").is_null()
}

/// Returns false, for a value that did not change.
fn copy(source: &Bytes, value: Json, out: &mut Rope) -> bool {
    out.share(source, value.bytes());
    false
}

/// Only a part can hold a marker, and not an empty one.
fn mark(source: &Bytes, content: Json, marker: &str, out: &mut Rope) -> bool {
    let last = content.items().last().filter(|last| {
        let [kind, control, breakpoint] = last.pick(["type", "cache_control", "prompt_cache_breakpoint"]);
        !kind.is_null() && control.is_null() && breakpoint.is_null()
    });
    match last {
        Some(last) => {
            let end = last.bytes().as_ptr_range().end.addr() - content.bytes().as_ptr().addr();
            out.share(source, &content.bytes()[..end - 1]);
        }
        None if content.escaped().is_some_and(|text| !text.is_empty()) => {
            out.raw(r#"[{"type":"text","text":"#).share(source, content.bytes());
        }
        None => return copy(source, content, out),
    }
    out.item().raw(marker).raw("}]");
    true
}
