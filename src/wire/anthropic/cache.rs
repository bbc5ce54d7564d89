//! Chooses where the prompt is cached. Only a marker makes an entry, which costs a quarter more than plain input.

use super::blocks::{Block, Layout, Place};
use crate::wire::chat::settings::Settings;
use crate::wire::prompt::MAX_CACHE_MARKERS;
use crate::wire::*;

/// How many blocks a marker searches for an earlier entry, its own included.
const LOOK_BACK: usize = 20;

pub fn marker() -> Raw {
    Raw(br#"{"type":"ephemeral"}"#[..].into())
}

/// Keeps the client's markers, and adds others where there is room and they are likely to pay.
pub fn place_markers(layout: &mut Layout, prompt: &Prompt, settings: &mut Settings) -> Result<(), Refusal> {
    // It only steers OpenAI's requests to a warm machine.
    settings.take("prompt_cache_key");
    if settings.take("prompt_cache_retention").is_some_and(|retention| !retention.json().is("in_memory")) {
        return Err(Refusal::untranslatable("prompt_cache_retention"));
    }
    let head_end = layout.first_turn().checked_sub(1);
    let blocks = &mut layout.blocks;
    let end = blocks.len() - 1;
    if let Some(control) = settings.take("cache_control").filter(|_| blocks[end].marker.is_empty()) {
        blocks[end].marker = control;
    }
    let taken = blocks.iter().filter(|block| !block.marker.is_empty()).count();
    let mut room = MAX_CACHE_MARKERS.checked_sub(taken).ok_or_else(|| Refusal::untranslatable("cache_control"))?;
    if taken > 0 && prompt.is_as_sent() {
        return Ok(());
    }
    let goes_on = prompt.is_likely_continued();
    let shared = (0..=end).rev().filter(|index| blocks[*index].ends_shared);
    let wanted: Vec<_> = (goes_on.then_some(end).into_iter())
        .chain(previous_end(blocks).filter(|previous| end - previous >= LOOK_BACK))
        .chain(shared)
        // An application's other conversations start the same way.
        .chain(head_end.filter(|_| goes_on || prompt.base.is_some()))
        .collect();
    // Markers for an hour must come before all shorter ones.
    let last_long = blocks.iter().rposition(|block| block.marker.json().get("ttl").is("1h"));
    for index in wanted {
        if room > 0 && Some(index) > last_long && blocks[index].marker.is_empty() {
            blocks[index].marker = marker();
            room -= 1;
        }
    }
    Ok(())
}

/// Where the request that got the last answer ended, and so wrote its entry.
fn previous_end(blocks: &[Block]) -> Option<usize> {
    let answer = blocks.iter().rposition(|block| block.place == Place::Assistant)?;
    blocks[..answer].iter().rposition(|block| block.place != Place::Assistant)
}
