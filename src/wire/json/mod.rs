//! Reads JSON in place: checks it in one pass, builds no tree and copies nothing.

mod cursor;
#[cfg(test)]
mod tests;
mod text;

use std::borrow::Cow;
use std::fmt;

pub use cursor::{Cursor, Malformed};
pub use text::{as_str, decoded_len, unescape, without_bom};

/// One valid JSON value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Json<'a>(&'a [u8]);

impl Default for Json<'_> {
    fn default() -> Self {
        Self(b"null")
    }
}

impl<'a> Json<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        Self::measure(bytes).map(|(value, _)| value)
    }

    /// As `parse`, and the value's `decoded_len`.
    pub fn measure(bytes: &'a [u8]) -> Result<(Self, usize), Malformed> {
        let mut cursor = Cursor::new(bytes)?;
        let (span, length) = cursor.measure(Cursor::skip)?;
        cursor.end().map(|()| (Self(&bytes[span]), length))
    }

    /// For bytes that were checked before.
    pub fn checked(bytes: &'a [u8]) -> Self {
        if bytes.is_empty() { Self::default() } else { Self(bytes) }
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn is_null(self) -> bool {
        self.0[0] == b'n'
    }

    pub fn is_true(self) -> bool {
        self.0[0] == b't'
    }

    pub fn is_false(self) -> bool {
        self.0[0] == b'f'
    }

    pub fn is_array(self) -> bool {
        self.0[0] == b'['
    }

    pub fn is_object(self) -> bool {
        self.0[0] == b'{'
    }

    /// Null, or a string, list or object with nothing in it.
    pub fn is_blank(self) -> bool {
        match self.0 {
            [b'[' | b'{', inner @ .., _] => inner.iter().all(u8::is_ascii_whitespace),
            other => matches!(other, b"null" | br#""""#),
        }
    }

    /// `None` for null.
    pub fn given(self) -> Option<Self> {
        (!self.is_null()).then_some(self)
    }

    /// A string's content, still escaped.
    pub fn escaped(self) -> Option<&'a [u8]> {
        (self.0[0] == b'"').then(|| &self.0[1..self.0.len() - 1])
    }

    /// Whether it is this string, which must need no escapes.
    pub fn is(self, text: &str) -> bool {
        self.escaped() == Some(text.as_bytes())
    }

    pub fn string(self) -> Option<Cow<'a, str>> {
        self.escaped().map(unescape)
    }

    pub fn number(self) -> Option<f64> {
        as_str(self.0).parse().ok()
    }

    /// A count: never negative, and too small to overflow a sum.
    pub fn count(self) -> Option<i64> {
        match self.0 {
            [b'n', ..] => None,
            digits if digits.len() < 12 && digits.iter().all(u8::is_ascii_digit) => {
                Some(digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')))
            }
            _ => self.number().map(|number| number.clamp(0.0, 1e12) as i64),
        }
    }

    /// An object's members, each name still escaped. Nothing for other values.
    pub fn members(self) -> impl Iterator<Item = (&'a [u8], Json<'a>)> {
        let mut cursor = Cursor::at(self.0, 1, true);
        let mut more = self.is_object() && !cursor.eat(b'}');
        std::iter::from_fn(move || {
            let member = more.then(|| Some((cursor.name().ok()?, cursor.value().ok()?)))??;
            more = cursor.eat(b',');
            Some(member)
        })
    }

    /// An array's items. Nothing for other values.
    pub fn items(self) -> impl Iterator<Item = Json<'a>> {
        let mut cursor = Cursor::at(self.0, 1, true);
        let mut more = self.is_array() && !cursor.eat(b']');
        std::iter::from_fn(move || {
            let item = more.then(|| cursor.value().ok())??;
            more = cursor.eat(b',');
            Some(item)
        })
    }

    /// For reading nested values in one pass.
    pub fn cursor(self) -> Cursor<'a> {
        Cursor::at(self.0, 0, true)
    }

    /// A member, or null.
    pub fn get(self, name: &str) -> Self {
        self.members().find(|(found, _)| *found == name.as_bytes()).map(|(_, value)| value).unwrap_or_default()
    }

    /// Several members in one pass, each null if it is absent.
    pub fn pick<const N: usize>(self, names: [&str; N]) -> [Self; N] {
        let mut values = [Self::default(); N];
        for (found, value) in self.members() {
            if let Some(index) = names.iter().position(|name| name.as_bytes() == found) {
                values[index] = value;
            }
        }
        values
    }
}

impl fmt::Debug for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(as_str(self.0))
    }
}
