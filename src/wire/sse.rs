//! Cuts a byte stream into server-sent events.

use bytes::{Buf, Bytes, BytesMut};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("an event in its stream is over the limit of {0} bytes")]
pub struct TooLarge(usize);

/// Yields each event's data. Comments and other fields are dropped: every API names an event inside its data too.
///
/// Call `push`, then `next_event` until it gives `None`. An event that lies within one push is not copied.
pub struct Framer {
    input: Bytes,
    /// The start of a line that an earlier push left open.
    line: BytesMut,
    data: Data,
    after_cr: bool,
    at_start: bool,
    ends_plainly: bool,
    limit: usize,
}

#[derive(Default)]
enum Data {
    #[default]
    None,
    Line(Bytes),
    Lines(Vec<u8>),
}

impl Framer {
    pub fn new(limit: usize) -> Self {
        Self {
            input: Bytes::new(),
            line: BytesMut::new(),
            data: Data::None,
            after_cr: false,
            at_start: true,
            ends_plainly: false,
            limit,
        }
    }

    pub fn push(&mut self, bytes: Bytes) {
        debug_assert!(self.input.is_empty());
        self.input = bytes;
    }

    /// Ends the input. Some servers leave out the last blank line.
    pub fn close(&mut self) {
        self.push(Bytes::from_static(b"\n\n"));
    }

    /// Whether what has been read ends with an event of the form that `leading_event` takes.
    pub fn ends_plainly(&self) -> bool {
        self.ends_plainly
    }

    pub fn next_event(&mut self) -> Result<Option<Bytes>, TooLarge> {
        if let Some(data) = self.usual_event() {
            return Ok(Some(data));
        }
        self.ends_plainly &= self.input.is_empty();
        while let Some(mut line) = self.next_line()? {
            if std::mem::take(&mut self.at_start) && line.starts_with("\u{feff}".as_bytes()) {
                line.advance(3);
            }
            if line.is_empty() {
                match std::mem::take(&mut self.data) {
                    Data::Line(data) if !data.is_empty() => return Ok(Some(data)),
                    Data::Lines(data) => return Ok(Some(data.into())),
                    _ => {}
                }
            } else if line.starts_with(b"data:") {
                line.advance(if line.get(5) == Some(&b' ') { 6 } else { 5 });
                self.add(line)?;
            }
        }
        // Lets the connection reuse its read buffer.
        self.input = Bytes::new();
        Ok(None)
    }

    /// One whole line of data and a blank line, after at most one line that names the event.
    #[inline]
    fn usual_event(&mut self) -> Option<Bytes> {
        let start = if self.input.starts_with(b"event:") { line_length(&self.input, self.limit)? + 1 } else { 0 };
        let is_between_events = self.line.is_empty() && matches!(self.data, Data::None);
        let (data, rest) = leading_event(&self.input[start..], self.limit).filter(|_| is_between_events)?;
        let (event, length) = (self.input.slice_ref(data), self.input.len() - rest.len());
        self.input.advance(length);
        (self.after_cr, self.at_start, self.ends_plainly) = (false, false, start == 0);
        Some(event)
    }

    fn add(&mut self, line: Bytes) -> Result<(), TooLarge> {
        let mut lines = match std::mem::take(&mut self.data) {
            Data::None => {
                self.data = Data::Line(line);
                return Ok(());
            }
            Data::Line(first) => first.to_vec(),
            Data::Lines(lines) => lines,
        };
        self.check(lines.len() + 1 + line.len())?;
        lines.push(b'\n');
        lines.extend_from_slice(&line);
        self.data = Data::Lines(lines);
        Ok(())
    }

    fn next_line(&mut self) -> Result<Option<Bytes>, TooLarge> {
        let Some(&first) = self.input.first() else { return Ok(None) };
        if std::mem::take(&mut self.after_cr) && first == b'\n' {
            self.input.advance(1);
        }
        let end = memchr::memchr2(b'\n', b'\r', &self.input);
        self.check(self.line.len() + end.unwrap_or(self.input.len()))?;
        let Some(end) = end else {
            self.line.extend_from_slice(&self.input);
            return Ok(None);
        };
        self.after_cr = self.input[end] == b'\r';
        let line = self.input.split_to(end);
        self.input.advance(1);
        if self.line.is_empty() {
            return Ok(Some(line));
        }
        self.line.extend_from_slice(&line);
        Ok(Some(std::mem::take(&mut self.line).freeze()))
    }

    fn check(&self, size: usize) -> Result<(), TooLarge> {
        if size > self.limit { Err(TooLarge(self.limit)) } else { Ok(()) }
    }
}

/// The data of an event that is written as Sublet writes it, at the very start of `bytes`, and what follows it.
#[inline]
pub fn leading_event(bytes: &[u8], limit: usize) -> Option<(&[u8], &[u8])> {
    let rest = bytes.strip_prefix(b"data: ")?;
    let (data, rest) = rest.split_at(line_length(rest, limit.saturating_sub(6)).filter(|length| *length > 0)?);
    Some((data, rest.strip_prefix(b"\n\n")?))
}

fn line_length(bytes: &[u8], limit: usize) -> Option<usize> {
    memchr::memchr2(b'\n', b'\r', bytes).filter(|length| *length <= limit)
}

/// JSON that fits one `data` line. Its line breaks stand between tokens, where a space means the same.
pub fn one_line(json: &Bytes) -> Bytes {
    match memchr::memchr2(b'\n', b'\r', json) {
        None => json.clone(),
        Some(_) => json.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }).collect(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    fn events<'a>(pushes: impl IntoIterator<Item = &'a [u8]>, limit: usize) -> Result<Vec<Bytes>, TooLarge> {
        let (mut framer, mut events) = (Framer::new(limit), Vec::new());
        for push in pushes.into_iter().map(Some).chain([None]) {
            match push {
                Some(push) => framer.push(Bytes::copy_from_slice(push)),
                None => framer.close(),
            }
            while let Some(event) = framer.next_event()? {
                events.push(event);
            }
        }
        Ok(events)
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn a_cut_at_any_byte_gives_the_same_events(
            sent in prop::collection::vec(prop::collection::vec("[a-z世🙂:{}][a-z 世]{0,6}", 1..3), 0..5),
            newline in prop::sample::select(vec!["\n", "\r\n", "\r"]),
            noise in prop::sample::select(vec![":", ": keep-alive", "event: x", "id: 1"]),
            field in prop::sample::select(vec!["data:", "data: "]),
            bom in prop::sample::select(vec!["", "\u{feff}"]),
        ) {
            let frame = |lines: &Vec<String>| {
                lines.iter().map(|line| format!("{field}{line}{newline}{noise}{newline}")).collect::<String>() + newline
            };
            let stream = (bom.to_owned() + &sent.iter().map(frame).collect::<String>()).into_bytes();
            let expected: Vec<Bytes> = sent.iter().map(|lines| lines.join("\n").into()).collect();
            for cut in 0..=stream.len() {
                prop_assert_eq!(&events([&stream[..cut], &stream[cut..]], 100).unwrap(), &expected);
            }
            prop_assert_eq!(events(stream.chunks(1), 100).unwrap(), expected);
        }
    }

    #[test]
    fn usual_events_among_others_read_the_same_at_any_cut() {
        let stream = b"data: a\n\nevent: x\ndata: b\n\ndata: c\ndata: d\n\n:data: no\n\n\
            event: x\r\ndata: e\r\n\r\ndata: f\r\rdata: g\n\n\ndata: \n\ndata: data: h\n\n";
        for cut in 0..=stream.len() {
            let events = events([&stream[..cut], &stream[cut..]], 100).unwrap();
            assert_eq!(events, ["a", "b", "c\nd", "e", "f", "g", "data: h"], "{cut}");
        }
    }

    #[test]
    fn an_endless_line_or_event_is_an_error() {
        assert_eq!(events([&b"data: xxxx"[..]; 20], 100), Err(TooLarge(100)));
        assert_eq!(events([&b"data: xxxx\n"[..]; 40], 100), Err(TooLarge(100)));
    }

    #[test]
    fn the_last_event_needs_no_blank_line() {
        assert_eq!(events([&b"data: [DONE]"[..]], 100).unwrap(), ["[DONE]"]);
    }
}
