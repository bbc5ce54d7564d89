//! The guardrails that are patterns, on a stream of text or a whole one.

use std::borrow::Cow;

use super::guard::Blocked;
use super::redaction::{is_json, redact_json, redact_text};
use crate::config::{Action, Check, Guardrail};
use crate::pattern::{REDACTED, Scanner};

/// Passes one stream of text through the patterns among some guardrails.
pub struct Screen(Vec<(Scanner, Option<Blocked>)>);

impl Screen {
    pub fn new(rules: &[&Guardrail]) -> Self {
        let scanner = |rule: &&Guardrail| match &rule.check {
            Check::Pattern(pattern) => {
                Some((Scanner::new(pattern.clone()), (rule.action == Action::Block).then(|| Blocked::by(rule))))
            }
            Check::Judge(_) => None,
        };
        let mut scanners: Vec<_> = rules.iter().filter_map(scanner).collect();
        // A redaction must not hide from a block what that would have matched.
        scanners.sort_by_key(|(_, block)| block.is_none());
        Self(scanners)
    }

    /// Returns the text that is now known to be fit to send. After the last text, the screen starts afresh.
    pub fn push(&mut self, text: &str, is_last: bool) -> Result<String, Blocked> {
        let mut passed = Cow::from(text);
        for (scanner, block) in &mut self.0 {
            let mut out = String::new();
            let matched = scanner.push(&passed, &mut out) | (is_last && scanner.finish(&mut out));
            if let Some(blocked) = block.as_ref().filter(|_| matched) {
                return Err(blocked.clone());
            }
            passed = out.into();
        }
        Ok(passed.into_owned())
    }

    /// Checks a whole text, which stays valid JSON if it is.
    pub fn check_whole(&mut self, text: &str) -> Result<String, Blocked> {
        let (is_json, mut passed) = (is_json(text), text.to_owned());
        for (scanner, block) in &mut self.0 {
            let redacted = if is_json { redact_json(scanner, &passed) } else { redact_text(scanner, &passed) };
            if let Some(redacted) = redacted {
                passed = block.clone().map_or(Ok(redacted), Err)?;
            }
        }
        Ok(passed)
    }

    /// Checks a piece of a stream by itself if it is a whole JSON object, array or string.
    pub fn check_if_json<'a>(&mut self, piece: Cow<'a, str>) -> Result<Cow<'a, str>, Blocked> {
        if piece.starts_with(['{', '[', '"']) && is_json(&piece) {
            self.check_whole(&piece).map(Into::into)
        } else {
            Ok(piece)
        }
    }

    /// For text beside a reply, such as an error's, where a block takes out the text and no more.
    pub fn check_aside(rules: &[&Guardrail], text: &str) -> String {
        Self::new(rules).check_whole(text).unwrap_or_else(|_| REDACTED.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;
    use crate::pattern::Pattern;
    use crate::seeded;

    fn check_json(pattern: &str, text: &str) -> String {
        let check = Check::Pattern(Pattern::new(pattern).unwrap());
        let rule = Guardrail { name: "rule".into(), check, action: Action::Redact, global: true };
        Screen::new(&[&rule]).check_whole(text).unwrap()
    }

    #[test]
    fn json_hides_nothing_from_a_pattern() {
        for (text, expected) in [
            (r#"{"a": "x\n1234", "b": 12}"#, r#"{"a": "x\n[redacted]", "b": 12}"#),
            (r#"["\u0031234"]"#, r#"["[redacted]"]"#),
            (r#"{"a":"1234","a":"x"}"#, r#"{"a":"[redacted]","a":"x"}"#),
            ("[123456789012345678901234567890,1e3]", r#"["[redacted]",1e3]"#),
            (r#"{"cut": 1234"#, r#"{"cut": [redacted]"#),
            (
                r#"["\ud83d\ude00 12\u00334 \\u0031234 \é\n1234 \u00"#,
                r#"["\ud83d\ude00 [redacted] \\u0031234 \é\n[redacted] \u00"#,
            ),
        ] {
            assert_eq!(check_json(r"\b\d{4,}\b", text), expected);
        }
    }

    #[test]
    fn a_match_across_json_takes_out_all_that_it_touches_and_no_more() {
        let password = r#""password"\s*:\s*"[^"]+""#;
        for (pattern, text, expected) in [
            (password, r#"{"a":1,"password": "x y","b":2}"#, r#"{"a":1,"[redacted]": "[redacted]","b":2}"#),
            (password, r#"{"pass\u0077ord":"x\"y"}"#, r#"{"[redacted]":"[redacted]"}"#),
            (password, r#"{"password":"","a":"\u0041"}"#, r#"{"password":"","a":"\u0041"}"#),
            (r#""ill":true"#, r#"{"ill":true,"b":null}"#, r#"{"[redacted]":"[redacted]","b":null}"#),
            (r"sk-\S+", r#"{"a":"use sk-1","b":"c"}"#, r#"{"a":"use [redacted]","b":"c"}"#),
            ("[a-z]{8}", r#"["a password 1"]"#, r#"["a [redacted] 1"]"#),
        ] {
            assert_eq!(check_json(pattern, text), expected);
        }
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn checked_json_is_the_json_of_the_checked_strings(texts in prop::collection::vec("[x1\"\\\\\né-]{0,6}", 0..4)) {
            let expected: Value = texts.iter().map(|text| text.replace('x', REDACTED)).collect();
            prop_assert_eq!(check_json("x", &Value::from(texts).to_string()), expected.to_string());
        }
    }
}
