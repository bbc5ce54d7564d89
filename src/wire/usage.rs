//! What a call used, in the terms that prices have.

use super::json::Json;

/// Tokens by how they are priced. Only `long_cache_write` and `reasoning` overlap others.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub input: i64,
    pub cached_input: i64,
    pub cache_write: i64,
    /// The part of `cache_write` that is kept for an hour or more.
    pub long_cache_write: i64,
    pub output: i64,
    /// The part of `output` that was reasoning.
    pub reasoning: i64,
    /// The provider's own figure, in US dollars.
    pub cost: Option<f64>,
}

impl Usage {
    pub fn prompt(&self) -> i64 {
        self.input + self.cached_input + self.cache_write
    }

    pub fn total(&self) -> i64 {
        self.prompt() + self.output
    }

    /// Reads either OpenAI API's usage. Counts can disagree: some providers leave reasoning out of the output.
    /// Cache writes whose lifetime it does not give are taken to have the one that was asked for.
    pub fn of_openai(usage: Json, wants_long_cache: bool) -> Option<Self> {
        let [prompt, input, completion, output, total, cost, is_byok, hits] = usage.pick([
            "prompt_tokens",
            "input_tokens",
            "completion_tokens",
            "output_tokens",
            "total_tokens",
            "cost",
            "is_byok",
            "prompt_cache_hit_tokens",
        ]);
        let prompt = prompt.count().or(input.count())?;
        let total = total.count().unwrap_or(0);
        let output = completion.count().or(output.count()).unwrap_or(0).max(total - prompt);
        let mut read = Self { output, cost: cost.number(), cached_input: hits.count().unwrap_or(0), ..Self::default() };
        if is_byok.is_true() {
            // OpenRouter's cost is then only its fee, and the model's maker bills the rest.
            let billed_by_maker = usage.get("cost_details").get("upstream_inference_cost").number();
            read.cost = billed_by_maker.map(|billed| billed + read.cost.unwrap_or(0.0));
        }
        let mut long_writes = None;
        for (_, details) in usage.members().filter(|(name, _)| name.ends_with(b"_details")) {
            let [cached, written, lifetimes, reasoning] =
                details.pick(["cached_tokens", "cache_write_tokens", "cache_write_tokens_details", "reasoning_tokens"]);
            long_writes = long_writes.or(lifetimes.given().and_then(|all| all.get("ttl_12h_tokens").count()));
            read.cached_input = read.cached_input.max(cached.count().unwrap_or(0));
            read.cache_write = read.cache_write.max(written.count().unwrap_or(0));
            read.reasoning = read.reasoning.max(reasoning.count().unwrap_or(0));
        }
        read.cached_input = read.cached_input.min(prompt);
        read.cache_write = read.cache_write.min(prompt - read.cached_input);
        let assumed = if wants_long_cache { read.cache_write } else { 0 };
        read.long_cache_write = long_writes.unwrap_or(assumed).min(read.cache_write);
        read.input = prompt - read.cached_input - read.cache_write;
        Some(read)
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input += other.input;
        self.cached_input += other.cached_input;
        self.cache_write += other.cache_write;
        self.long_cache_write += other.long_cache_write;
        self.output += other.output;
        self.reasoning += other.reasoning;
    }
}
