//! How long to wait for a stream's next event.

use std::time::Duration;

use tokio::time::Instant;

use crate::wire::Draft;

const USAGE_WAIT: Duration = Duration::from_secs(2);
/// Some servers send each tool call whole, with a finish of its own, and are silent while the next is written.
const NEXT_CALL_WAIT: Duration = Duration::from_secs(30);
/// Pings are all that hidden thinking shows, but also all that a stuck server sends.
const PINGS_ALONE: Duration = Duration::from_secs(3600);

pub struct Patience {
    pub until: Instant,
    idle_timeout: Duration,
    choices: i64,
    calls: usize,
    finishes_each_call: bool,
    /// Every choice has finished.
    is_finished: bool,
    /// How much had been written at the last look, and when that last changed.
    written: usize,
    grew_at: Instant,
}

impl Patience {
    pub fn new(sent_at: Instant, idle_timeout: Duration, choices: i64) -> Self {
        let until = sent_at + idle_timeout;
        Self {
            until,
            idle_timeout,
            choices,
            calls: 0,
            finishes_each_call: false,
            is_finished: false,
            written: 0,
            grew_at: sent_at,
        }
    }

    pub fn note_event(&mut self, draft: &Draft) {
        let has_opened_a_call = std::mem::replace(&mut self.calls, draft.calls.len()) < self.calls;
        self.finishes_each_call |= has_opened_a_call && draft.finish.is_some();
    }

    /// After one or more events. Once the answer is finished, only more of it counts as progress.
    pub fn renew(&mut self, draft: &Draft, now: Instant) {
        let has_grown = std::mem::replace(&mut self.written, draft.written_bytes()) != self.written;
        if has_grown {
            self.grew_at = now;
        }
        let finished_choices = 1 + draft.other_choices.values().filter(|has_finished| **has_finished).count();
        if draft.finish.is_none() || (finished_choices as i64) < self.choices {
            self.until = now.min(self.grew_at + PINGS_ALONE) + self.idle_timeout;
            return;
        }
        let has_just_finished = !std::mem::replace(&mut self.is_finished, true);
        self.until = match (has_grown || has_just_finished, self.finishes_each_call) {
            (true, true) => now + NEXT_CALL_WAIT.min(self.idle_timeout),
            (true, false) => now + USAGE_WAIT,
            (false, _) => self.until.min(now + USAGE_WAIT),
        };
    }

    /// Whether the answer stands if nothing more comes.
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::config::Api;
    use crate::wire::{Prompt, provider_api};

    const IDLE: Duration = Duration::from_secs(600);

    /// The seconds that it would wait after each of the choices, which come a second apart.
    async fn waits(choices: i64, stream: &[Value]) -> Vec<u64> {
        let mut reader = provider_api(Api::Chat).reader(&Prompt::default());
        let (mut patience, mut draft, mut waits) =
            (Patience::new(Instant::now(), IDLE, choices), Draft::default(), Vec::new());
        for choice in stream {
            tokio::time::advance(Duration::from_secs(1)).await;
            reader.event(&json!({"id": "a", "choices": [choice]}).to_string().into(), &mut draft).unwrap();
            patience.note_event(&draft);
            patience.renew(&draft, Instant::now());
            waits.push((patience.until - Instant::now()).as_secs());
        }
        waits
    }

    fn text(index: i64, text: &str, finish: Option<&str>) -> Value {
        json!({"index": index, "delta": {"content": text}, "finish_reason": finish})
    }

    fn call(index: i64, finish: Option<&str>) -> Value {
        let call = json!({"index": index, "id": format!("c{index}"), "function": {"name": "f", "arguments": "{}"}});
        json!({"index": 0, "delta": {"tool_calls": [call]}, "finish_reason": finish})
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_is_finished_only_when_every_choice_is() {
        let stop = Some("stop");
        let stream = [text(0, "a", stop), text(2, "c", stop), text(2, "", stop), text(1, "b", None), text(1, "", stop)];
        assert_eq!(waits(3, &stream).await, [600, 600, 600, 600, 2]);
    }

    #[tokio::test(start_paused = true)]
    async fn after_the_finish_only_more_of_the_answer_renews_the_wait() {
        let stream = [text(0, "a", Some("stop")), text(0, "", None), text(0, "b", None), text(0, "", None)];
        assert_eq!(waits(1, &stream).await, [2, 1, 2, 1]);
    }

    #[tokio::test(start_paused = true)]
    async fn events_that_add_nothing_renew_the_wait_for_an_hour() {
        let mut stream = vec![text(0, "", None); 3603];
        stream.push(text(0, "a", None));
        assert_eq!(waits(1, &stream).await[3599..], [600, 599, 598, 597, 600]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_server_that_finishes_each_call_gets_time_for_the_next() {
        let finish = Some("tool_calls");
        assert_eq!(waits(1, &[call(0, finish), call(1, finish), text(0, "", None)]).await, [30, 30, 2]);
        assert_eq!(waits(1, &[call(0, None), text(0, "", finish)]).await, [600, 2]);
    }
}
