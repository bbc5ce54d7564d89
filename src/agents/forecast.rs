//! A dry run: what planned tasks would do and cost.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::Crew;
use super::order::{MAX_ORDER_BYTES, size_of_names};
use super::screen::Screen;
use crate::credits::Rates;
use crate::threads::{Batch, Brief};
use crate::wire::Usage;

/// Assumed for an agent with no history.
const USUAL_OUTPUT_TOKENS: i64 = 800;

impl Crew<'_> {
    /// One entry for each run. An error is a sentence for the order's author.
    pub async fn forecast(&self, batch: &Batch) -> Result<Vec<Value>, String> {
        let (tab, mut means, mut plan) = (self.site.tab, HashMap::new(), Vec::new());
        // Checked before they become JSON, whose escapes could hide them from a pattern.
        let rules = self.config().guardrails_for(None);
        let checked = |text: &str| Screen::check_aside(&rules, text);
        let briefs = || batch.runs.iter().filter_map(|run| run.brief.as_ref());
        let briefing = briefs().find_map(|brief| brief.briefing.as_deref()).map(checked);
        check_plan_size(briefs(), briefing.as_deref().unwrap_or_default())?;
        for run in &batch.runs {
            let model = self.worker(run).model;
            let model_name = model.as_ref().map(|model| &model.name);
            let mut entry = json!({"task": checked(&run.title), "agent": run.agent, "model": model_name});
            let (Some(brief), Some(model)) = (&run.brief, model) else {
                entry["refused"] = run.end().and_then(|end| end.reason.clone()).into();
                plan.push(entry);
                continue;
            };
            if !means.contains_key(&run.agent) {
                means.insert(run.agent.clone(), tab.credits.store.mean_cost(&run.agent).await.ok().flatten());
            }
            let input = brief.size;
            let max_output = i64::from(run.limits.max_output_tokens.min(model.max_output.unwrap_or(u32::MAX)));
            let costs = model.price.map(|price| {
                let rates = Rates::new(&price, input.likely_tokens());
                // With tools or a schema it may call its model again, as far as its budget goes.
                let is_one_call =
                    brief.opening.tools.is_empty() && self.config().agents[&*run.agent].output_schema.is_none();
                let most = if is_one_call { rates.worst_case(input.most_tokens(), max_output) } else { i64::MAX }
                    .min(run.limits.budget);
                let usual = Usage { input: input.likely_tokens(), output: USUAL_OUTPUT_TOKENS, ..Usage::default() };
                (means[&run.agent].unwrap_or_else(|| rates.cost(&usual)).min(most), most)
            });
            entry["task"] = checked(&brief.task).into();
            entry["briefing"] = briefing.as_deref().into();
            entry["tools"] = brief.opening.tools.iter().map(|granted| granted.tool.name.as_str()).collect();
            entry["expected_credits"] = costs.map(|(expected, _)| self.config().credits(expected)).into();
            entry["expected_from"] = if means[&run.agent].is_some() { "history" } else { "estimate" }.into();
            entry["max_credits"] = costs.map(|(_, most)| self.config().credits(most)).into();
            plan.push(entry);
        }
        Ok(plan)
    }
}

/// Every entry repeats the briefing and its tools, so a plan can be far larger than its order.
fn check_plan_size<'a>(briefs: impl Iterator<Item = &'a Brief>, briefing: &str) -> Result<(), String> {
    let tools = |brief: &Brief| size_of_names(brief.opening.tools.iter().map(|granted| &granted.tool.name));
    if briefs.map(|brief| brief.task.len() + briefing.len() + tools(brief)).sum::<usize>() > MAX_ORDER_BYTES {
        return Err(format!(
            "A plan can have at most {} MiB of text, and it repeats the briefing for each task. Plan fewer tasks.",
            MAX_ORDER_BYTES >> 20
        ));
    }
    Ok(())
}
