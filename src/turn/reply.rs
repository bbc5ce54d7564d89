//! The reply as it is put together: what goes out at once, what a guardrail holds back, and what the client has seen.

use bytes::Bytes;

use crate::agents::{Blocked, Screen};
use crate::config::Guardrail;
use crate::upstream::{Cause, Failure};
use crate::wire::json::{as_str, unescape};
use crate::wire::{Answer, BLANK_LINE, Call, Draft, Piece, Raw, Request, Rope, Sent, Text, ToolKind, Writer};

/// Places in `Guard::screens`.
const TEXT: usize = 0;
const REASONING: usize = 1;
const REFUSAL: usize = 2;
/// For whole texts, which must not disturb a stream that is under way.
const WHOLE: usize = 3;

pub struct Reply {
    pub writer: Box<dyn Writer>,
    pub sent: Sent,
    pub out: Rope,
    guard: Option<Box<Guard>>,
    /// The text and call ids that the client will send back.
    shown_text: Vec<u8>,
    shown_calls: Vec<String>,
}

struct Guard {
    screens: [Screen; 4],
    /// The unchecked text of an answer that must be JSON. Escapes would hide a match in a stream of it.
    json: Option<String>,
    /// Nothing goes out before the end, since a judge has to rule or a block would come too late to help.
    holds_text: bool,
    /// Calls are always held, since half of a call's arguments cannot be checked.
    held: Draft,
    /// The client's own words. Any other name in a call is a model's text.
    tool_names: Vec<String>,
    blocked: Option<Blocked>,
    /// The calls that the patterns changed.
    redacted: Vec<Call>,
}

impl Reply {
    pub fn new(writer: Box<dyn Writer>, rules: &[&Guardrail], request: &Request, is_json: bool) -> Self {
        let guard = (!rules.is_empty()).then(|| {
            let holds_text = !request.stream || rules.iter().any(|rule| rule.is_judged());
            Box::new(Guard {
                screens: [(); 4].map(|()| Screen::new(rules)),
                json: is_json.then(String::new),
                holds_text,
                held: Draft::default(),
                tool_names: request.tools().into_iter().map(|tool| tool.name).collect(),
                blocked: None,
                redacted: Vec::new(),
            })
        });
        Self {
            writer,
            sent: Sent::default(),
            out: Rope::default(),
            guard,
            shown_text: Vec::new(),
            shown_calls: Vec::new(),
        }
    }

    pub fn is_guarded(&self) -> bool {
        self.guard.is_some()
    }

    pub fn blocked(&self) -> Option<&Blocked> {
        self.guard.as_ref()?.blocked.as_ref()
    }

    pub fn begin_section(&mut self) {
        self.sent.begin_section();
        self.writer.begin_section(&mut self.out);
    }

    /// Notes what a round that was relayed has shown.
    pub fn relayed(&mut self, draft: &Draft) {
        if !self.shown_text.is_empty() && !draft.relayed_text().is_empty() {
            self.shown_text.extend_from_slice(BLANK_LINE);
        }
        self.shown_text.extend_from_slice(draft.relayed_text());
        self.shown_calls
            .extend(draft.calls.iter().filter(|call| !self.sent.hides(&call.name)).map(|call| call.id.clone()));
    }

    /// Sends what is new in a round that cannot be relayed.
    pub fn translate(&mut self, draft: &Draft) -> Result<(), Blocked> {
        self.sent.new_text(draft).try_for_each(|piece| self.send(piece))?;
        let mut calls = Vec::new();
        self.sent.new_calls(draft, |piece| calls.push(piece));
        // Signatures are for the provider alone, and the thread keeps them. A built-in tool's call has no other part.
        let is_built_in =
            |members| draft.calls.iter().any(|call| call.kind == ToolKind::Other && call.extra == members);
        calls.retain(|piece| !matches!(piece, Piece::CallExtra { members, .. } if !is_built_in(*members)));
        calls.into_iter().try_for_each(|piece| self.send(piece))
    }

    pub fn lend(&mut self, call: &Call) {
        let index = self.sent.next_call();
        call_pieces(index, call, call.arguments.bytes()).into_iter().try_for_each(|piece| self.send(piece)).ok();
    }

    /// Sends a sub-agent's text, which may be a whole result in JSON.
    pub fn say(&mut self, text: &[u8]) -> Result<(), Blocked> {
        let Some(guard) = self.guard.as_mut().filter(|guard| guard.json.is_none()) else {
            return self.send(Piece::Text(text));
        };
        let passed = guard.screens[WHOLE].check_if_json(unescape(text));
        let passed = Text::from(&*passed.inspect_err(|blocked| guard.blocked = Some(blocked.clone()))?);
        self.send(Piece::Text(passed.bytes()))
    }

    fn send(&mut self, piece: Piece) -> Result<(), Blocked> {
        let separated;
        let piece = match piece {
            Piece::Text([]) => return Ok(()),
            Piece::Text(text) => match self.sent.separator() {
                [] => piece,
                separator => {
                    separated = [separator, text].concat();
                    Piece::Text(&separated)
                }
            },
            _ => piece,
        };
        let Some(guard) = &mut self.guard else {
            self.write(piece);
            return Ok(());
        };
        match piece {
            _ if guard.blocked.is_some() => guard.blocked.clone().map_or(Ok(()), Err),
            // The end of the reasoning must not trail the text that follows it.
            Piece::Text(text) => self.screen(REASONING, b"", true).and_then(|()| self.screen(TEXT, text, false)),
            Piece::Reasoning(text) => self.screen(REASONING, text, false),
            Piece::Refusal(text) => self.screen(REFUSAL, text, false),
            _ => {
                guard.held.add(piece);
                Ok(())
            }
        }
    }

    fn screen(&mut self, kind: usize, escaped: &[u8], is_last: bool) -> Result<(), Blocked> {
        let Some(guard) = &mut self.guard else { return Ok(()) };
        let passed = match &mut guard.json {
            Some(json) if kind == TEXT => {
                json.push_str(&unescape(escaped));
                if is_last { guard.screens[WHOLE].check_whole(&std::mem::take(json)) } else { Ok(String::new()) }
            }
            _ => guard.screens[kind].push(&unescape(escaped), is_last),
        };
        let passed = Text::from(passed.inspect_err(|blocked| guard.blocked = Some(blocked.clone()))?);
        let piece = [Piece::Text, Piece::Reasoning, Piece::Refusal][kind](passed.bytes());
        match guard.holds_text {
            _ if passed.is_empty() => {}
            true => guard.held.add(piece),
            false => self.write(piece),
        }
        Ok(())
    }

    /// Ends the patterns' work, and returns all that is still held, for judges to read.
    pub fn close_screens(&mut self) -> Result<Answer, Blocked> {
        self.blocked().cloned().map_or(Ok(()), Err)?;
        [REASONING, TEXT, REFUSAL].into_iter().try_for_each(|kind| self.screen(kind, b"", true))?;
        let Some(guard) = &mut self.guard else { return Ok(Answer::default()) };
        let mut held = guard.held.take_answer(Default::default(), None);
        for call in &mut held.calls {
            let (screen, written) = (&mut guard.screens[WHOLE], call.clone());
            if call.kind != ToolKind::Other && !guard.tool_names.contains(&call.name) {
                call.name = screen.push(&call.name, true)?;
            }
            call.arguments = screen.check_whole(&call.arguments.decode())?.into();
            if !call.extra.is_empty() {
                call.extra = Raw(screen.check_whole(as_str(&call.extra.0))?.into());
            }
            if !call.means(&written) {
                guard.redacted.push(call.clone());
            }
        }
        Ok(held)
    }

    pub fn redacted_calls(&self) -> &[Call] {
        self.guard.as_ref().map_or(&[], |guard| &guard.redacted)
    }

    pub fn held_reasoning(&self) -> Text {
        self.guard.as_ref().map(|guard| Text::from_escaped(guard.held.reasoning.clone())).unwrap_or_default()
    }

    /// Sends what the guardrails have passed.
    pub fn release(&mut self, reasoning: &Text, held: &Answer) {
        let texts =
            [(Piece::Reasoning as fn(_) -> _, reasoning), (Piece::Text, &held.text), (Piece::Refusal, &held.refusal)];
        texts
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .for_each(|(piece, text)| self.write(piece(text.bytes())));
        for (index, call) in held.calls.iter().enumerate() {
            call_pieces(index, call, call.arguments.bytes()).into_iter().for_each(|piece| self.write(piece));
            if let [b'{', members @ .., b'}'] = &call.extra.0[..] {
                self.write(Piece::CallExtra { index, members: &[b",", members].concat() });
            }
        }
    }

    fn write(&mut self, piece: Piece) {
        match piece {
            Piece::Text(text) => self.shown_text.extend_from_slice(text),
            Piece::Call { id, .. } => self.shown_calls.push(id.to_owned()),
            _ => {}
        }
        self.writer.write(piece, &mut self.out);
    }

    pub fn has_shown_calls(&self) -> bool {
        !self.shown_calls.is_empty()
    }

    /// The reply as the client will send it back, as far as a digest reads it.
    pub fn shown(&self) -> Answer {
        let calls = self.shown_calls.iter().map(|id| Call { id: id.clone(), ..Call::default() }).collect();
        Answer { text: Text::from_escaped(Bytes::copy_from_slice(&self.shown_text)), calls, ..Answer::default() }
    }
}

/// A provider's error can quote what its model wrote, in any field. No judge is asked, since its model may be down too.
pub fn checked(failure: Failure, rules: &[&Guardrail]) -> Failure {
    if rules.is_empty() {
        return failure;
    }
    let mut refusal = failure.refusal.clone().reworded(|text| Screen::check_aside(rules, text));
    if matches!(failure.cause, Cause::Status | Cause::Reported) && rules.iter().any(|rule| rule.is_judged()) {
        refusal = refusal.with_message("The provider reported an error, whose text a guardrail withholds.");
    }
    Failure { refusal, body: None, ..failure }
}

fn call_pieces<'a>(index: usize, call: &'a Call, arguments: &'a [u8]) -> [Piece<'a>; 2] {
    let kind = call.kind;
    [Piece::Call { index, id: &call.id, name: &call.name, kind }, Piece::Arguments { index, kind, text: arguments }]
}
