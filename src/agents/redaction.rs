//! Takes a pattern's matches out of a whole text, so that JSON stays valid and its escapes hide nothing.

use std::ops::Range;

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::pattern::{REDACTED, Scanner};
use crate::wire::json::{Cursor, unescape};

pub fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// `None` if nothing matches. The text is read with and without escapes, since it may hold JSON that is cut short.
pub fn redact_text(scanner: &Scanner, text: &str) -> Option<String> {
    let mut matches = Vec::from(scanner.matches_in(text));
    if text.contains('\\') {
        let unescaped = Unescaped::of(text);
        matches.extend(scanner.matches_in(&unescaped.text).into_iter().map(|found| unescaped.source_of(found)));
        matches.sort_by_key(|found| found.start);
    }
    let (mut redacted, mut done) = (String::new(), 0);
    for found in &matches {
        if found.start >= done {
            redacted.extend([&text[done..found.start], REDACTED]);
        }
        done = done.max(found.end);
    }
    (!matches.is_empty()).then(|| redacted + &text[done..])
}

/// Any text, with each valid JSON escape in it decoded.
#[derive(Default)]
struct Unescaped {
    text: String,
    /// Where each escape ends, here and in the source.
    ends: Vec<(usize, usize)>,
}

impl Unescaped {
    fn of(source: &str) -> Self {
        let (mut this, mut done) = (Self::default(), 0);
        for (at, _) in source.match_indices('\\') {
            // A simple escape, a code unit, or a surrogate pair.
            let decode = |length| {
                let quoted = format!("\"{}\"", source.get(at..at + length)?);
                Some((serde_json::from_str::<char>(&quoted).ok()?, length))
            };
            if at >= done
                && let Some((decoded, length)) = [2, 6, 12].into_iter().find_map(decode)
            {
                this.text += &source[done..at];
                this.text.push(decoded);
                done = at + length;
                this.ends.push((this.text.len(), done));
            }
        }
        this.text += &source[done..];
        this
    }

    fn source_of(&self, part: Range<usize>) -> Range<usize> {
        let place = |at: usize| {
            let passed = &self.ends[..self.ends.partition_point(|&(end, _)| end <= at)];
            passed.last().map_or(at, |(end, source_end)| source_end + at - end)
        };
        place(part.start)..place(part.end)
    }
}

/// `None` if nothing matches. It reads the text and not a parsed value, which would lose repeated names and digits.
pub fn redact_json(scanner: &mut Scanner, json: &str) -> Option<String> {
    let mut has_matched = false;
    // Each scalar on its own, then written without needless escapes, so that an escape hides nothing from either pass.
    let json = rewrite_scalars(json, |scalar, _| {
        let string = scalar.strip_prefix('"').and_then(|inner| inner.strip_suffix('"'));
        let (plain, mut passed) = (string.map_or(scalar.into(), |inner| unescape(inner.as_bytes())), String::new());
        let matches = scanner.push(&plain, &mut passed) | scanner.finish(&mut passed);
        has_matched |= matches;
        if matches || string.is_some() { Value::from(passed).to_string() } else { passed }
    });
    // Then the whole, where a match can span a name and its value.
    let mut matches = scanner.matches_in(&json);
    let json = rewrite_scalars(&json, |scalar, place| {
        while matches.pop_front_if(|found| found.end <= place.start).is_some() {}
        let mut touching = matches.iter().take_while(|found| found.start < place.end);
        let is_spanned = touching.any(|found| found.start <= place.start || found.end >= place.end);
        has_matched |= is_spanned;
        if is_spanned { Value::from(REDACTED).to_string() } else { scalar.to_owned() }
    });
    has_matched.then_some(json)
}

/// Valid JSON with each name, string, number and literal replaced. `rewrite` also gets the place that it had.
fn rewrite_scalars(json: &str, mut rewrite: impl FnMut(&str, Range<usize>) -> String) -> String {
    let (mut rewritten, mut done) = (String::with_capacity(json.len()), 0);
    while let Some(gap) = json[done..].find(|c: char| c == '"' || c == '-' || c.is_ascii_alphanumeric()) {
        let start = done + gap;
        rewritten += &json[done..start];
        done = json.len() - Cursor::leading_value(&json.as_bytes()[start..]).map_or(0, |(_, rest)| rest.len());
        rewritten += &rewrite(&json[start..done], start..done);
    }
    rewritten + &json[done..]
}
