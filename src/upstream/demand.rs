//! How much a call may write, by the client's limit and the agent's.

use super::call::Allowance;
use super::failure::{Cause, Failure};
use crate::config::Model;
use crate::credits::{Demand, MIN_OUTPUT, OutputLimit, Rates, cautious_tokens, room_for_output};
use crate::wire::Prompt;

pub fn demand(prompt: &Prompt, allowance: Option<Allowance>, model: &Model) -> Result<Demand, Failure> {
    let (size, choices) = (prompt.size(), prompt.base.map_or(1, |base| base.choices));
    let clients_limit = prompt.base.and_then(|base| base.max_output);
    let output = match allowance {
        None => clients_limit.map_or(OutputLimit::Open, OutputLimit::Fixed),
        Some(allowance) => {
            let tokens = cautious_tokens(size);
            let affordable = Rates::or_nominal(model, tokens).output_within(allowance.budget, tokens) / choices;
            if affordable < clients_limit.unwrap_or(MIN_OUTPUT).min(MIN_OUTPUT) {
                return Err(Failure::new(Cause::Budget, "Its budget is spent."));
            }
            let allowed = affordable.min(allowance.max_output);
            match clients_limit {
                Some(limit) => OutputLimit::Fixed(limit.min(allowed)),
                None => {
                    let room = model.context_window.map(|window| room_for_output(window.into(), size));
                    OutputLimit::AtMost(model.max_output.map(i64::from).into_iter().chain(room).fold(allowed, i64::min))
                }
            }
        }
    };
    Ok(Demand {
        prompt: size,
        kept_tokens: 0,
        has_unseen_history: prompt.previous_reply.is_some(),
        is_kept: false,
        wants_long_cache: prompt.wants_long_cache(),
        output,
        choices,
    })
}
