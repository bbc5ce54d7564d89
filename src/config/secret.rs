//! Text that must reach no reply, log, model or store, and how it is taken out of other text.

use std::cmp::Reverse;
use std::fmt;

use crate::pattern::REDACTED;

/// Shorter values, such as the "none" that local servers take or a setting of `true`, would match ordinary text.
const MIN_SCRUBBED_BYTES: usize = 8;

#[derive(Clone, PartialEq)]
pub struct Secret(pub(super) String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(REDACTED)
    }
}

pub fn scrub<'a>(text: &str, secrets: impl Iterator<Item = &'a str>) -> String {
    let mut found: Vec<_> =
        secrets.filter(|secret| secret.len() >= MIN_SCRUBBED_BYTES && text.contains(secret)).collect();
    // One that is part of another would leave the rest of that showing.
    found.sort_by_key(|secret| Reverse(secret.len()));
    found.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret, REDACTED))
}
