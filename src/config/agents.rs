//! Agents: the three tiers and the operator's own, as one type.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};
use wildmatch::WildMatch;

use super::file::{self, Effort, File, Output, Tier};
use super::findings::Findings;
use super::limits::LimitChanges;
use super::models::{Model, Models};
use super::sources::Sources;
use super::units::Usd;

/// Fields that Sublet sets on an agent's calls itself.
const RESERVED_PARAMS: [&str; 10] = [
    "model",
    "messages",
    "tools",
    "tool_choice",
    "stream",
    "stream_options",
    "n",
    "max_tokens",
    "max_completion_tokens",
    "reasoning_effort",
];

impl Tier {
    pub const ALL: [Self; 3] = [Self::Mini, Self::Fast, Self::Deep];

    pub fn as_str(self) -> &'static str {
        ["mini", "fast", "deep"][self as usize]
    }

    pub fn effort(self) -> Effort {
        [Effort::None, Effort::Low, Effort::High][self as usize]
    }

    pub fn max_output_tokens(self) -> u32 {
        [8_000, 16_000, 64_000][self as usize]
    }
}

/// Names with `*` and `?`, in any case.
#[derive(Clone, Debug)]
pub struct Patterns(Vec<WildMatch>);

impl Patterns {
    pub fn new(patterns: &[impl AsRef<str>]) -> Self {
        Self(patterns.iter().map(|pattern| WildMatch::new_case_insensitive(pattern.as_ref())).collect())
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(name))
    }

    /// With no list, everything is allowed.
    pub fn allow(list: &Option<Self>, name: &str) -> bool {
        list.as_ref().is_none_or(|patterns| patterns.matches(name))
    }
}

pub struct Schema {
    pub json: Value,
    validator: jsonschema::Validator,
}

impl Schema {
    pub fn new(json: &Value, path: &[&str], findings: &mut Findings) -> Option<Self> {
        let validator = jsonschema::validator_for(json);
        let validator = validator.map_err(|error| findings.mistake(path, format_args!("is no JSON schema: {error}")));
        Some(Self { json: json.clone(), validator: validator.ok()? })
    }

    /// The value in `text`, if it fits.
    pub fn parse(&self, text: &str) -> Result<Value, String> {
        let value = serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))?;
        self.check(&value).map(|()| value)
    }

    /// Says what is wrong and where, without quoting the value.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        self.validator.validate(value).map_err(|error| match error.instance_path().as_str() {
            "" => error.masked().to_string(),
            place => format!("{place}: {}", error.masked()),
        })
    }
}

pub struct Agent {
    pub name: Arc<str>,
    pub description: String,
    pub system_prompt: Option<String>,
    /// `None` where it names a model instead.
    pub tier: Option<Tier>,
    /// `None` where its tier is left to the catalogue.
    pub model: Option<Arc<Model>>,
    pub reasoning: Option<Effort>,
    pub tools: Option<Patterns>,
    pub mcp: Option<Vec<String>>,
    pub params: Map<String, Value>,
    pub output: Option<Output>,
    pub output_schema: Option<Schema>,
    pub selectable: bool,
    pub team: Vec<String>,
    pub guardrails: Vec<String>,
    /// Its tier's, then its own.
    pub limits: [LimitChanges; 2],
}

impl Agent {
    pub fn is_tier(&self) -> bool {
        self.tier.is_some_and(|tier| tier.as_str() == &*self.name)
    }

    pub fn tier_label(&self) -> &'static str {
        self.tier.map_or("none", Tier::as_str)
    }
}

pub type Agents = BTreeMap<String, Arc<Agent>>;

pub fn resolve(file: &File, models: &Models, sources: &mut Sources) -> Agents {
    let mut agents = Agents::new();
    for tier in Tier::ALL {
        agents.insert(tier.as_str().to_owned(), Arc::new(tier_agent(tier, file, models, &mut sources.findings)));
    }
    for (name, section) in &file.agents {
        if agents.contains_key(name) || ["main", "default", "delegations"].contains(&name.as_str()) {
            sources.findings.mistake(&["agents", name], "this name is taken by a built-in agent");
            continue;
        }
        let tier = agents[section.tier.unwrap_or(Tier::Fast).as_str()].clone();
        agents.insert(name.clone(), Arc::new(own_agent(name, section, &tier, models, sources)));
        check_references(name, section, file, &mut sources.findings);
    }
    agents
}

fn tier_agent(tier: Tier, file: &File, models: &Models, findings: &mut Findings) -> Agent {
    let (name, section) = (tier.as_str(), file.tiers.get(&tier).cloned().unwrap_or_default());
    check_budget(&["tiers", name], section.budget_usd, findings);
    let model = section.model.as_ref().and_then(|model| models.required(model, &["tiers", name, "model"], findings));
    check_effort(&["tiers", name, "reasoning"], section.reasoning, model.as_deref(), findings);
    Agent {
        name: name.into(),
        description: ["cheapest, for lookups", "most work", "hard reasoning"][tier as usize].to_owned(),
        system_prompt: None,
        tier: Some(tier),
        model,
        reasoning: section.reasoning,
        tools: None,
        mcp: None,
        params: Map::new(),
        output: None,
        output_schema: None,
        selectable: false,
        team: Vec::new(),
        guardrails: Vec::new(),
        limits: [section.limits(), LimitChanges::default()],
    }
}

fn own_agent(name: &str, section: &file::Agent, tier: &Agent, models: &Models, sources: &mut Sources) -> Agent {
    let at = |field| ["agents", name, field];
    sources.check_name(&["agents", name], name);
    let from_file = section.system_prompt_file.as_ref().and_then(|file| sources.text(&at("system_prompt_file"), file));
    let findings = &mut sources.findings;
    check_budget(&["agents", name], section.budget_usd, findings);
    if section.system_prompt.is_some() && section.system_prompt_file.is_some() {
        findings.mistake(&at("system_prompt_file"), "set this or `system_prompt`, not both");
    }
    if section.tier.is_some() && section.model.is_some() {
        findings.mistake(&at("model"), "set this or `tier`, not both");
    }
    for param in RESERVED_PARAMS.into_iter().filter(|param| section.params.contains_key(*param)) {
        findings.mistake(&["agents", name, "params", param], "is set by Sublet, from the agent's other settings");
    }
    let tier = section.model.is_none().then_some(tier);
    let own_model = section.model.as_ref().and_then(|model| models.required(model, &at("model"), findings));
    let model = own_model.or_else(|| tier?.model.clone());
    check_effort(&at("reasoning"), section.reasoning, model.as_deref(), findings);
    Agent {
        name: name.into(),
        description: section.description.trim().to_owned(),
        system_prompt: from_file.or(section.system_prompt.clone()).map(|prompt| prompt.trim().to_owned()),
        tier: tier.and_then(|tier| tier.tier),
        model,
        reasoning: section.reasoning.or_else(|| tier?.reasoning),
        tools: section.tools.as_deref().map(Patterns::new),
        mcp: section.mcp.clone(),
        params: section.params.clone(),
        output: section.output,
        output_schema: section
            .output_schema
            .as_ref()
            .and_then(|json| Schema::new(json, &at("output_schema"), findings)),
        selectable: section.selectable,
        team: section.team.clone(),
        guardrails: section.guardrails.clone(),
        limits: [tier.map(|tier| tier.limits[0]).unwrap_or_default(), section.limits()],
    }
}

fn check_references(name: &str, section: &file::Agent, file: &File, findings: &mut Findings) {
    for server in section.mcp.iter().flatten().filter(|server| !file.mcp.contains_key(*server)) {
        findings.unknown(&["agents", name, "mcp"], "mcp", server);
    }
    for rule in section.guardrails.iter().filter(|rule| !file.guardrails.contains_key(*rule)) {
        findings.unknown(&["agents", name, "guardrails"], "guardrails", rule);
    }
    check_team(&["agents", name, "team"], &section.team, file, findings);
}

pub fn check_team(path: &[&str], team: &[String], file: &File, findings: &mut Findings) {
    for member in team.iter().filter(|member| !file.agents.contains_key(*member)) {
        findings.unknown(path, "agents", member);
    }
    let max = file.delegation.max_team.unwrap_or(20);
    if team.len() > max {
        findings.mistake(path, format_args!("has {} specialists, and `max_team` is {max}", team.len()));
    }
}

pub fn check_budget(section: &[&str], budget: Option<Usd>, findings: &mut Findings) {
    if budget.is_some_and(|usd| usd.0 > 100 * Usd::ONE) {
        findings.mistake(&[section, &["budget_usd"]].concat(), "must be from 0 to 100");
    }
}

fn check_effort(path: &[&str], effort: Option<Effort>, model: Option<&Model>, findings: &mut Findings) {
    if let Some((effort, model)) = effort.zip(model)
        && model.effort_near(effort).is_some_and(|taken| taken != effort)
    {
        let efforts: Vec<_> = model.efforts.iter().map(|effort| effort.as_str()).collect();
        findings.mistake(path, format_args!("{} takes only {}", model.name, efforts.join(", ")));
    }
}

/// Warns of each agent that no model, user, workflow or guardrail can get to.
pub fn warn_of_unreached(file: &File, teams: &[&[String]], findings: &mut Findings) {
    let steps = file.workflows.values().flat_map(|workflow| &workflow.steps);
    let mut reached: Vec<&String> = (teams.iter().copied().flatten())
        .chain(file.agents.iter().filter(|(_, agent)| agent.selectable).map(|(name, _)| name))
        .chain(steps.flat_map(|step| step.agent.iter().chain(&step.route)))
        .chain(file.guardrails.values().filter_map(|rule| rule.agent.as_ref()))
        .collect();
    let mut next = 0;
    while let Some(name) = reached.get(next) {
        let team = file.agents.get(*name).map_or(&[][..], |agent| &agent.team);
        let new: Vec<_> = team.iter().filter(|member| !reached.contains(member)).collect();
        reached.extend(new);
        next += 1;
    }
    for name in file.agents.keys().filter(|name| !reached.contains(name)) {
        let advice = format_args!("is on no team and in no workflow, so only `model = \"agent/{name}\"` reaches it");
        findings.warning(&["agents", name], advice);
    }
}
