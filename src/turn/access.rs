//! What a key may name as its model, and what its budgets could pay for. All of it is known before anything is spent.

use std::collections::HashSet;
use std::sync::Arc;

use http::StatusCode;

use crate::agents::{Blocked, model_of};
use crate::config::{Agent, Check, Config, Key, Model, Workflow};
use crate::credits::{Tab, require_price};
use crate::wire::Refusal;

/// The model that a client names.
pub fn model_named(name: &str, config: &Config, key: &Key) -> Result<Arc<Model>, Refusal> {
    permit(key.may_use_model(name), name)?;
    config.models.get(name).ok_or_else(|| unknown(name))
}

/// The model `name`, if this key could get there from `model` by fallbacks. A later round uses a fallback's own.
pub fn fallback_named(name: &str, model: &Model, config: &Config, key: &Key) -> Option<Arc<Model>> {
    let (mut pending, mut tried) = (model.fallbacks.clone(), HashSet::new());
    while let Some(next) = pending.pop() {
        match model_named(&next, config, key) {
            Ok(found) if next == name => return Some(found),
            Ok(found) if tried.insert(next) => pending.extend_from_slice(&found.fallbacks),
            _ => {}
        }
    }
    None
}

/// The model that an agent runs on for this key.
pub fn model_for(agent: &Agent, asked: Option<&Arc<Model>>, config: &Config, key: &Key) -> Result<Arc<Model>, Refusal> {
    let model = model_of(agent, asked, config, key).ok_or_else(|| {
        let message = format!("`{}` has no model that this key may use. Set one under [tiers].", agent.name);
        match key.models {
            Some(_) => Refusal::new(StatusCode::FORBIDDEN, "model_not_allowed", message),
            None => Refusal::new(StatusCode::NOT_FOUND, "model_not_found", message),
        }
    })?;
    permit(key.may_use_model(&model.name), &model.name).map(|()| model)
}

/// A workflow that the key may use, with every model that it could run.
pub fn workflow_named<'c>(name: &str, config: &'c Config, key: &Key) -> Result<&'c Arc<Workflow>, Refusal> {
    let model_name = format!("workflow/{name}");
    permit(key.may_use_agent(name), &model_name)?;
    let workflow = config.workflows.get(name).ok_or_else(|| unknown(&model_name))?;
    for step in &workflow.steps {
        step.agents().try_for_each(|agent| model_for(&config.agents[agent], None, config, key).map(drop)).map_err(
            |refusal| {
                let message = format!("The step `{}` of {model_name} cannot run. {refusal}", step.name);
                refusal.with_message(&message)
            },
        )?;
    }
    Ok(workflow)
}

/// Refuses work whose text could never leave, since a budget binds the request and a judge's model has no price.
pub fn check_judges_priced(agent: Option<&Agent>, asked: Option<&Arc<Model>>, tab: &Tab) -> Result<(), Refusal> {
    if !tab.has_budget() {
        return Ok(());
    }
    for rule in tab.config.guardrails_for(agent) {
        if let Check::Judge(judge) = &rule.check
            && let Some(model) = model_of(judge, asked, &tab.config, &tab.payer.key)
        {
            require_price(&model).map_err(|refusal| Blocked::unjudged(rule, refusal))?;
        }
    }
    Ok(())
}

/// The same for a workflow, whose every step is as sure to be needed.
pub fn check_steps_priced(workflow: &Workflow, tab: &Tab) -> Result<(), Refusal> {
    let (config, key) = (&*tab.config, &*tab.payer.key);
    for agent in workflow.steps.iter().filter(|_| tab.has_budget()).flat_map(|step| step.agents()) {
        let agent = &config.agents[agent];
        require_price(&*model_for(agent, None, config, key)?)?;
        check_judges_priced(Some(agent), None, tab)?;
    }
    Ok(())
}

pub fn unknown(name: &str) -> Refusal {
    let message = format!("No provider or agent here serves the model `{name}`.");
    Refusal::new(StatusCode::NOT_FOUND, "model_not_found", message)
}

pub fn permit(is_allowed: bool, name: &str) -> Result<(), Refusal> {
    let forbidden =
        || Refusal::new(StatusCode::FORBIDDEN, "model_not_allowed", format!("This key may not use `{name}`."));
    is_allowed.then_some(()).ok_or_else(forbidden)
}
