//! The scanner that checks a document and finds where each value ends.

use std::ops::Range;

use wide::u8x32;

use super::Json;
use super::text::escape_overhead;

/// Far above what a tool's schema needs, and low enough for the stack.
const MAX_DEPTH: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{problem} at byte {at}")]
pub struct Malformed {
    problem: &'static str,
    at: usize,
}

/// Walks a document once. Each callback must consume exactly one value.
pub struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
    depth: u32,
    /// The document is known to be valid.
    is_checked: bool,
    /// What the `\u` escapes so far take beyond their characters. Whole only in a document that is being checked.
    escape_overhead: usize,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub(super) fn at(bytes: &'a [u8], at: usize, is_checked: bool) -> Self {
        Self { bytes, at, depth: 0, is_checked, escape_overhead: 0 }
    }

    pub fn new(bytes: &'a [u8]) -> Result<Self, Malformed> {
        match simdutf8::compat::from_utf8(bytes) {
            Ok(_) => Ok(Self::at(bytes, 0, false)),
            Err(error) => Err(Malformed { problem: "invalid UTF-8", at: error.valid_up_to() }),
        }
    }

    /// The value at the very start of `bytes`, and what follows it.
    #[inline]
    pub fn leading_value(bytes: &'a [u8]) -> Option<(Json<'a>, &'a [u8])> {
        let mut cursor = Self::at(bytes, 0, false);
        let value = cursor.value().ok().filter(|value| value.0.is_ascii() || str::from_utf8(value.0).is_ok())?;
        Some((value, &bytes[cursor.at..]))
    }

    pub fn end(mut self) -> Result<(), Malformed> {
        if self.peek().is_some() { self.fail("more text after the value") } else { Ok(()) }
    }

    /// The first byte of the next value.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match self.bytes.get(self.at) {
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.at += 1,
                next => return next.copied(),
            }
        }
    }

    #[inline]
    pub fn value(&mut self) -> Result<Json<'a>, Malformed> {
        let first = self.peek();
        let start = self.at;
        if first == Some(b'"') {
            self.string()?
        } else {
            self.other(first)?
        };
        Ok(Json(&self.bytes[start..self.at]))
    }

    /// Where the value that `read` consumes lies.
    pub fn span<E>(&mut self, read: impl FnOnce(&mut Self) -> Result<(), E>) -> Result<Range<usize>, E> {
        self.peek();
        let start = self.at;
        read(self).map(|()| start..self.at)
    }

    /// As `span`, and the value's `decoded_len`.
    pub fn measure<E>(&mut self, read: impl FnOnce(&mut Self) -> Result<(), E>) -> Result<(Range<usize>, usize), E> {
        let before = self.escape_overhead;
        let span = self.span(read)?;
        let length = span.len() - (self.escape_overhead - before);
        Ok((span, length))
    }

    pub fn skip(&mut self) -> Result<(), Malformed> {
        self.value().map(drop)
    }

    /// Takes the next value without reading it, if it is `known`: the very same bytes, found by an earlier pass.
    pub fn skip_known(&mut self, known: Json) -> Result<(), Malformed> {
        self.peek();
        if self.bytes[self.at..].as_ptr() != known.0.as_ptr() {
            return self.skip();
        }
        self.at += known.0.len();
        Ok(())
    }

    /// Calls `member` with each name, still escaped. Any other value is skipped.
    pub fn object<E: From<Malformed>>(
        &mut self,
        mut member: impl FnMut(&'a [u8], &mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        self.list(b'{', b'}', |cursor| member(cursor.name()?, cursor))
    }

    /// Calls `item` for each item. Any other value is skipped.
    pub fn array<E: From<Malformed>>(&mut self, item: impl FnMut(&mut Self) -> Result<(), E>) -> Result<(), E> {
        self.list(b'[', b']', item)
    }

    #[inline]
    fn list<E: From<Malformed>>(
        &mut self,
        open: u8,
        close: u8,
        mut each: impl FnMut(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        if !self.eat(open) {
            return Ok(self.skip()?);
        }
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            self.fail::<()>("nesting deeper than 256 levels")?;
        }
        if !self.eat(close) {
            each(self)?;
            while self.eat(b',') {
                each(self)?;
            }
            if !self.eat(close) {
                self.fail::<()>("a missing comma or bracket")?;
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn other(&mut self, first: Option<u8>) -> Result<(), Malformed> {
        match first {
            Some(b'{') => self.object(|_, cursor| cursor.skip()),
            Some(b'[') => self.array(Self::skip),
            Some(b'-' | b'0'..=b'9') => self.number(),
            _ => {
                let words: [&[u8]; 3] = [b"null", b"true", b"false"];
                let word = words.into_iter().find(|word| self.bytes[self.at..].starts_with(word));
                word.map(|word| self.at += word.len()).map_or_else(|| self.fail("a missing value"), Ok)
            }
        }
    }

    #[inline]
    pub(super) fn name(&mut self) -> Result<&'a [u8], Malformed> {
        if self.peek() != Some(b'"') {
            return self.fail("a missing name");
        }
        let start = self.at + 1;
        self.string()?;
        let name = &self.bytes[start..self.at - 1];
        if self.eat(b':') { Ok(name) } else { self.fail("a missing colon") }
    }

    /// Strings are most of a prompt, so they are searched a block at a time for quotes, escapes and control bytes.
    #[inline]
    fn string(&mut self) -> Result<(), Malformed> {
        const BLOCK: usize = 32;
        let mut start = self.at + 1;
        // Below this, bytes belong to an escape.
        let mut next = start;
        while let Some(rest) = self.bytes.get(start..).filter(|rest| !rest.is_empty()) {
            let block = u8x32::from_array(rest.first_chunk().copied().unwrap_or_else(|| {
                let mut padded = [b' '; BLOCK];
                padded[..rest.len()].copy_from_slice(rest);
                padded
            }));
            let control = block.min(u8x32::splat(0x1f)).simd_eq(block);
            let special = block.simd_eq(u8x32::splat(b'"')) | block.simd_eq(u8x32::splat(b'\\')) | control;
            let mut found = special.to_bitmask();
            while found != 0 {
                let at = start + found.trailing_zeros() as usize;
                found &= found - 1;
                if at < next {
                    continue;
                }
                self.at = at + 1;
                match self.bytes[at] {
                    b'"' => return Ok(()),
                    b'\\' => next = at + self.escape_length()?,
                    _ => return self.fail("a control character in a string"),
                }
            }
            start += BLOCK;
            if self.is_checked {
                return self.rest_of_checked_string(start);
            }
        }
        self.at = self.bytes.len();
        self.fail("a string with no end")
    }

    /// Only quotes matter in a string that was checked before, and they alone can be found several times faster.
    fn rest_of_checked_string(&mut self, from: usize) -> Result<(), Malformed> {
        let is_escaped =
            |at: &usize| self.bytes[..*at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
        let mut quotes = memchr::memchr_iter(b'"', self.bytes.get(from..).unwrap_or_default()).map(|at| from + at);
        let Some(end) = quotes.find(|at| !is_escaped(at)) else { return self.fail("a string with no end") };
        self.at = end + 1;
        Ok(())
    }

    #[inline]
    fn escape_length(&mut self) -> Result<usize, Malformed> {
        const SHORT: [bool; 256] = {
            let (mut table, letters, mut index) = ([false; 256], b"\"\\/bfnrt", 0);
            while index < letters.len() {
                table[letters[index] as usize] = true;
                index += 1;
            }
            table
        };
        match self.bytes[self.at..] {
            [letter, ..] if SHORT[usize::from(letter)] => Ok(2),
            [b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => {
                self.escape_overhead += escape_overhead([a, b, c]);
                Ok(6)
            }
            _ => self.fail("an invalid escape"),
        }
    }

    fn number(&mut self) -> Result<(), Malformed> {
        self.take(b"-");
        let mut valid = self.take(b"0") || self.digits();
        if self.take(b".") {
            valid &= self.digits();
        }
        if self.take(b"eE") {
            self.take(b"+-");
            valid &= self.digits();
        }
        if valid { Ok(()) } else { self.fail("an invalid number") }
    }

    fn digits(&mut self) -> bool {
        let count = self.bytes[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        count > 0
    }

    #[inline]
    fn take(&mut self, any: &[u8]) -> bool {
        let found = self.bytes.get(self.at).is_some_and(|byte| any.contains(byte));
        self.at += usize::from(found);
        found
    }

    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[cold]
    fn fail<T>(&self, problem: &'static str) -> Result<T, Malformed> {
        Err(Malformed { problem, at: self.at })
    }
}
