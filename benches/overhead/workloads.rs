//! What is measured.

use crate::cue::Cue;

pub const MODEL: &str = "main-model";
const KB: usize = 1000;
const MB: usize = 1000 * KB;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Api {
    Chat,
    Responses,
    Anthropic,
}

impl Api {
    pub const ALL: [Api; 3] = [Api::Chat, Api::Responses, Api::Anthropic];

    pub fn name(self) -> &'static str {
        ["chat", "responses", "anthropic"][self as usize]
    }

    pub fn path(self) -> &'static str {
        ["/v1/chat/completions", "/v1/responses", "/v1/messages"][self as usize]
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Input {
    /// A system and a user message, of this many bytes.
    Prompt(usize),
    /// An agent's history with twenty tools.
    History(usize),
    Images(usize),
    /// A history of this many delegated turns, 10 KB each.
    Hidden(usize),
    /// A history of this many bytes that ends with the result of a lent call.
    Paused(usize),
    /// A request to `/v1/delegations` with this many items.
    Items(usize),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Traffic {
    pub client: Api,
    pub provider: Api,
    pub input: Input,
    pub cue: Cue,
    pub stream: bool,
    pub tls: bool,
    pub guarded: bool,
    pub cores: usize,
    pub connections: usize,
}

pub const SMALL: Traffic = Traffic {
    client: Api::Chat,
    provider: Api::Chat,
    input: Input::Prompt(KB),
    cue: Cue::ANSWER,
    stream: false,
    tls: false,
    guarded: false,
    cores: 1,
    connections: 32,
};

impl Traffic {
    /// Whether a proxy that only copies bytes can serve it.
    pub fn is_plain(&self) -> bool {
        self.client == self.provider
            && !self.guarded
            && !matches!(self.cue, Cue::Delegate(_))
            && matches!(self.input, Input::Prompt(_) | Input::History(_) | Input::Images(_))
    }
}

pub enum Measure {
    Cpu(Traffic),
    /// CPU, set against the same traffic with chat on both sides.
    Translated(Traffic),
    /// Requests a second on one core and on two.
    Cores(Traffic),
    /// Memory with this many streams open.
    Hold(usize),
    /// Start-up and idle memory, with this many executions in the store.
    Start(usize),
    /// One sub-agent that makes this many lent calls.
    Trips(usize),
    /// Latency on SQLite and on PostgreSQL.
    Store(Traffic),
}

pub struct Case {
    pub workload: &'static str,
    pub size: String,
    /// False for a workload's first size.
    pub scaled: bool,
    pub measure: Measure,
}

pub fn names() -> Vec<&'static str> {
    let mut names: Vec<_> = all().iter().map(|case| case.workload).collect();
    names.dedup();
    names
}

pub fn all() -> Vec<Case> {
    use Measure::{Cores, Cpu, Hold, Start, Store, Translated, Trips};

    let sending = |input| Traffic { input, ..SMALL };
    let streaming = |cue| Traffic { cue, stream: true, ..SMALL };
    let prompt = |kb| sending(Input::Prompt(kb * KB));
    let history = |kb| sending(Input::History(kb * KB));
    let burst = |chunks| streaming(Cue::Text(chunks));
    let paced = |chunks| streaming(Cue::Paced(chunks, 10));
    let delegated = |tasks, stream| Traffic { stream, ..streaming(Cue::Delegate(tasks)) };
    let lent = |kb| Traffic { cue: Cue::Read, ..sending(Input::Paused(kb * KB)) };

    let mut cases = Vec::new();
    let mut add = |workload, unit: &str, sizes: &[usize], measure: &dyn Fn(usize) -> Measure| {
        for (index, &size) in sizes.iter().enumerate() {
            cases.push(Case { workload, size: format!("{size} {unit}"), scaled: index > 0, measure: measure(size) });
        }
    };
    add("small", "KB", &[1, 10], &|kb| Cpu(prompt(kb)));
    add("large", "KB", &[200, 2000], &|kb| Cpu(history(kb)));
    add("burst", "chunks", &[200, 2000], &|chunks| Cpu(burst(chunks)));
    add("paced", "chunks, 10 ms apart", &[200], &|chunks| Cpu(paced(chunks)));
    add("paced-other", "chunks, TLS", &[200], &|chunks| Cpu(Traffic { tls: true, ..paced(chunks) }));
    add("paced-other", "chunks, Responses", &[200], &|chunks| {
        Cpu(Traffic { client: Api::Responses, provider: Api::Responses, ..paced(chunks) })
    });
    add("paced-other", "chunks, to Anthropic", &[200], &|chunks| {
        Translated(Traffic { provider: Api::Anthropic, ..paced(chunks) })
    });
    add("paced-other", "chunks, guardrail", &[200], &|chunks| Cpu(Traffic { guarded: true, ..paced(chunks) }));
    add("hold", "streams", &[2000, 10_000], &Hold);
    add("delegated", "sub-agents", &[5, 50], &|tasks| Cpu(delegated(tasks, false)));
    add("delegated", "sub-agents, streamed", &[5, 50], &|tasks| Cpu(delegated(tasks, true)));
    add("restore", "hidden exchanges", &[20, 200], &|turns| Cpu(sending(Input::Hidden(turns))));
    add("lent", "KB", &[200, 2000], &|kb| Cpu(lent(kb)));
    for (workload, client, provider) in [
        ("to-anthropic", Api::Chat, Api::Anthropic),
        ("to-responses", Api::Chat, Api::Responses),
        ("responses", Api::Responses, Api::Responses),
    ] {
        add(workload, "KB", &[200, 2000], &|kb| Translated(Traffic { client, provider, ..history(kb) }));
        add(workload, "chunks", &[200, 2000], &|chunks| Translated(Traffic { client, provider, ..burst(chunks) }));
    }
    add("tool-calls", "chunks", &[200, 2000], &|chunks| Cpu(streaming(Cue::Call(chunks))));
    add("reasoning", "chunks", &[200, 2000], &|chunks| Cpu(streaming(Cue::Reason(chunks))));
    add("guardrail", "chunks", &[200, 2000], &|chunks| Cpu(Traffic { guarded: true, ..burst(chunks) }));
    add("images", "MB", &[2, 20], &|mb| Cpu(Traffic { connections: 4, ..sending(Input::Images(mb * MB)) }));
    add("tls", "KB", &[1, 10], &|kb| Cpu(Traffic { tls: true, ..prompt(kb) }));
    add("cores", "KB", &[200, 2000], &|kb| Cores(history(kb)));
    add("start", "executions", &[0, 30_000, 300_000], &Start);
    add("trips", "round trips", &[50, 500], &Trips);
    add("for-each", "items", &[100, 1000], &|items| Cpu(Traffic { connections: 2, ..sending(Input::Items(items)) }));
    add("store", "KB", &[1], &|kb| Store(prompt(kb)));
    add("store", "sub-agents", &[5], &|tasks| Store(delegated(tasks, false)));
    add("store", "KB, lent call", &[200], &|kb| Store(lent(kb)));
    cases
}
