//! What a batch came to, for whoever ordered it.

use serde_json::{Value, json};

use super::Crew;
use super::runner::{cut_to_fit, result_in};
use crate::config::Combine;
use crate::store::Status;
use crate::threads::{Batch, Run};
use crate::wire::Text;

/// Models put JSON in a code fence, even when they are told not to.
pub fn unfenced(text: &str) -> &str {
    text.trim().trim_start_matches("```json").trim_matches('`')
}

impl Crew<'_> {
    pub(super) fn text_so_far(&self, run: &Run) -> Text {
        self.text_of(run, false)
    }

    pub fn result_of(&self, run: &Run) -> Text {
        let is_live = run.channel.is_some_and(|channel| channel.live);
        run.end().and_then(|end| end.text.clone()).unwrap_or_else(|| {
            let text = self.text_of(run, run.is_ok() && !is_live);
            cut_to_fit(&text, &run.limits).unwrap_or(text)
        })
    }

    fn text_of(&self, run: &Run, last_only: bool) -> Text {
        let transcripts = self.transcripts.lock();
        let transcript = run.handle.filter(|_| run.tally.is_some()).and_then(|handle| transcripts.get(&handle));
        transcript.map(|transcript| result_in(&transcript.messages[run.start..], last_only)).unwrap_or_default()
    }

    /// The results of the runs that succeeded.
    pub fn successes(&self, batch: &Batch) -> Vec<Text> {
        batch.runs.iter().filter(|run| run.is_ok()).map(|run| self.result_of(run)).collect()
    }

    /// The result of the tool call.
    pub fn report(&self, batch: &Batch) -> Value {
        self.report_with(batch, true)
    }

    /// The result of a tool call whose text follows it as the answer, and so is left out.
    pub fn receipt(&self, batch: &Batch) -> Value {
        self.report_with(batch, false)
    }

    fn report_with(&self, batch: &Batch, with_text: bool) -> Value {
        let is_combined = batch.combine != Combine::List;
        let entry = |run: &Run| {
            let status = run.end().map_or(Status::Running, |end| end.status);
            let mut entry =
                json!({"id": run.handle.map(|handle| handle.to_string()), "agent": run.agent, "status": status});
            let is_elsewhere = is_combined && run.is_ok() || batch.combine == Combine::Best && batch.has_succeeded();
            // What a guardrail has not checked is not passed on.
            let is_unchecked = run.end().is_some_and(|end| end.text.is_none())
                && self.config().agents.get(&*run.agent).is_some_and(|agent| !agent.guardrails.is_empty());
            if with_text && !is_elsewhere {
                entry["result"] = if is_unchecked { "".into() } else { self.result_of(run).decode().into() };
            }
            if let Some(reason) = run.end().and_then(|end| end.reason.as_deref()) {
                entry["reason"] = reason.into();
            }
            if run.channel.is_some_and(|channel| channel.shown) && run.tally.is_some() {
                entry["shown_to_user"] = true.into();
            }
            entry
        };
        let mut report = json!({"results": batch.runs.iter().map(entry).collect::<Vec<_>>()});
        if with_text && is_combined {
            report["result"] = Text::join(&self.successes(batch)).decode().into();
        }
        report
    }
}
