//! Workflows, with their templates compiled and their references checked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use minijinja::Environment;

use super::agents::{Agents, Schema, check_budget};
use super::file::{self, Combine, File, Step};
use super::findings::Findings;
use super::templates;

pub struct Workflow {
    /// As a client names it: `workflow/NAME`.
    pub model_name: Arc<str>,
    pub input_schema: Option<Schema>,
    pub steps: Vec<Step>,
    /// Each step's templates, as `STEP.task` and `STEP.briefing`. Only the operator's text is ever compiled.
    pub templates: Environment<'static>,
    /// The paths under `input` that they mention.
    pub inputs: BTreeSet<String>,
    /// The fields that mention an earlier step, as `STEP.FIELD`.
    pub read_results: BTreeSet<String>,
}

impl Workflow {
    /// Whether its answer is one result that has been checked against a schema.
    pub fn answers_in_json(&self, agents: &Agents) -> bool {
        self.steps.last().is_some_and(|last| {
            let gives_one = !last.fans_out() || last.combine == Combine::Best;
            gives_one && last.workers().all(|agent| agents[agent].output_schema.is_some())
        })
    }

    /// Whether any part of its answer could come from an agent with a schema.
    pub fn may_answer_in_json(&self, agents: &Agents) -> bool {
        self.steps.last().is_some_and(|last| last.workers().any(|agent| agents[agent].output_schema.is_some()))
    }
}

impl Step {
    /// Picks among the agents of a `route`.
    pub const ROUTER: &str = "mini";

    pub fn fans_out(&self) -> bool {
        self.for_each.is_some() || !self.perspectives.is_empty()
    }

    /// Its agent, or the first that it could be routed to.
    pub fn first_agent(&self) -> &str {
        self.agent.as_ref().or(self.route.first()).map_or("fast", String::as_str)
    }

    /// The agents that could get its tasks.
    fn workers(&self) -> impl Iterator<Item = &str> {
        [self.first_agent()].into_iter().chain(self.route.iter().skip(1).map(String::as_str))
    }

    /// Every agent that it could run, the router included.
    pub fn agents(&self) -> impl Iterator<Item = &str> {
        (!self.route.is_empty()).then_some(Self::ROUTER).into_iter().chain(self.workers())
    }
}

pub fn resolve(file: &File, agents: &Agents, findings: &mut Findings) -> BTreeMap<String, Arc<Workflow>> {
    let each = |(name, section): (&String, _)| (name.clone(), Arc::new(workflow(name, section, agents, findings)));
    file.workflows.iter().map(each).collect()
}

fn workflow(name: &str, section: &file::Workflow, agents: &Agents, findings: &mut Findings) -> Workflow {
    if section.steps.is_empty() {
        findings.mistake(&["workflows", name, "steps"], "needs at least one step");
    }
    let schema = section.input_schema.as_ref();
    let mut workflow = Workflow {
        model_name: format!("workflow/{name}").into(),
        input_schema: schema.and_then(|json| Schema::new(json, &["workflows", name, "input_schema"], findings)),
        steps: section.steps.clone(),
        templates: templates::environment(),
        inputs: BTreeSet::new(),
        read_results: BTreeSet::new(),
    };
    for (index, step) in section.steps.iter().enumerate() {
        let path = ["workflows", name, "steps", &index.to_string()];
        check_step(step, &section.steps[..index], agents, &path, findings);
        for (field, source) in
            [("task", Some(&step.task)), ("briefing", step.briefing.as_ref()), ("for_each", step.for_each.as_ref())]
        {
            let Some(source) = source else { continue };
            let problems = match templates::compile(&mut workflow.templates, &step.name, field, source) {
                Err(problems) => problems,
                Ok(mentioned) => {
                    workflow.inputs.extend(mentioned.iter().filter(|path| path.starts_with("input.")).cloned());
                    if mentioned.iter().any(|path| path.starts_with("steps.")) {
                        workflow.read_results.insert(format!("{}.{field}", step.name));
                    }
                    let has_item = field == "task" && step.for_each.is_some();
                    mentioned.iter().filter_map(|path| wrong_mention(path, &section.steps[..index], has_item)).collect()
                }
            };
            problems.into_iter().for_each(|problem| findings.mistake(&[&path[..], &[field]].concat(), problem));
        }
    }
    workflow
}

/// A workflow has no client's model to fall back on, where the catalogue has no tiers for the provider.
pub fn warn_of_missing_models(file: &File, has_model: impl Fn(&str) -> bool, findings: &mut Findings) {
    for (name, workflow) in &file.workflows {
        for (index, step) in workflow.steps.iter().enumerate() {
            if let Some(agent) = step.agents().find(|agent| !has_model(agent)) {
                let advice = format_args!("will fail, since `{agent}` has no model: set one under [tiers]");
                findings.warning(&["workflows", name, "steps", &index.to_string()], advice);
            }
        }
    }
}

fn wrong_mention(path: &str, earlier: &[Step], has_item: bool) -> Option<String> {
    let mut names = path.split('.');
    match (names.next()?, names.next()) {
        ("input", _) => None,
        ("item", _) if has_item => None,
        // A step without a name has been reported, and may be the one that is meant.
        ("steps", Some(name)) if earlier.iter().any(|step| step.name == name || step.name.is_empty()) => None,
        ("steps", Some(name)) => Some(format!("`{name}` is not an earlier step")),
        ("steps", None) => Some("name a step as `steps.NAME`".to_owned()),
        _ => Some(format!("`{path}` is not `input`, `steps.NAME`, or `item` in the task of a step with `for_each`")),
    }
}

fn check_step(step: &Step, earlier: &[Step], agents: &Agents, path: &[&str], findings: &mut Findings) {
    let at = |field| [path, &[field]].concat();
    check_budget(path, step.budget_usd, findings);
    let is_word = step.name.starts_with(|first: char| first.is_ascii_alphabetic())
        && step.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !is_word {
        findings.mistake(&at("name"), "must be letters, digits and `_`, so that a template can name it");
    } else if earlier.iter().any(|other| other.name == step.name) {
        findings.mistake(&at("name"), format_args!("`{}` is the name of an earlier step", step.name));
    }
    if step.task.trim().is_empty() {
        findings.mistake(&at("task"), "must say what the agent is to do");
    }
    if step.agent.is_some() && !step.route.is_empty() {
        findings.mistake(&at("route"), "set this or `agent`, not both");
    }
    for (field, agent) in
        step.agent.iter().map(|agent| ("agent", agent)).chain(step.route.iter().map(|agent| ("route", agent)))
    {
        if !agents.contains_key(agent) {
            findings.unknown(&at(field), "agents", agent);
        }
    }
}
