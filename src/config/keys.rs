//! Who may call, and what each caller may use.

use std::num::NonZeroU32;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};

use super::agents::{Agents, Patterns};
use super::delegation::Delegation;
use super::file::{self, Budget, File, UsageView};
use super::findings::Findings;
use super::sources::Sources;

pub type SecretDigest = [u8; 32];

pub fn digest_of(secret: &[u8]) -> SecretDigest {
    digest(&SHA256, secret).as_ref().try_into().expect("SHA-256 has 32 bytes")
}

pub struct Key {
    pub name: Arc<str>,
    /// `None` for the key that stands for every caller when the config has no `[keys]`.
    pub digest: Option<SecretDigest>,
    pub models: Option<Patterns>,
    pub agents: Option<Patterns>,
    pub mcp: Vec<String>,
    pub conversations: bool,
    pub requests_per_minute: Option<NonZeroU32>,
    pub tokens_per_minute: Option<NonZeroU32>,
    pub budget: Option<Budget>,
    pub user_budget: Option<Budget>,
    pub usage: UsageView,
    pub delegation: Delegation,
}

impl Key {
    pub fn may_use_model(&self, name: &str) -> bool {
        Patterns::allow(&self.models, name)
    }

    /// For specialists, named agents and workflows. Tiers are bound by their models alone.
    pub fn may_use_agent(&self, name: &str) -> bool {
        Patterns::allow(&self.agents, name)
    }
}

pub fn resolve(file: &File, delegation: &Delegation, sources: &mut Sources) -> Vec<Arc<Key>> {
    if file.keys.is_empty() {
        let everyone = file::Key { mcp: file.mcp.keys().cloned().collect(), conversations: true, ..Default::default() };
        return vec![Arc::new(key("anonymous", &everyone, None, delegation.clone()))];
    }
    let mut keys: Vec<Arc<Key>> = Vec::new();
    for (name, section) in &file.keys {
        sources.check_name(&["keys", name], name);
        let digest = secret_digest(name, section, sources);
        let findings = &mut sources.findings;
        if let Some(twin) = keys.iter().find(|key| digest.is_some() && key.digest == digest) {
            findings.mistake(&["keys", name], format_args!("has the same secret as `{}`", twin.name));
        }
        for server in section.mcp.iter().filter(|server| !file.mcp.contains_key(*server)) {
            findings.unknown(&["keys", name, "mcp"], "mcp", server);
        }
        check_patterns(name, section, file, findings);
        let delegation = delegation.for_key(name, &section.delegation, file, findings);
        keys.push(Arc::new(key(name, section, digest, delegation)));
    }
    keys
}

/// Finds the entries of `agents` and `models` that can allow nothing.
fn check_patterns(name: &str, section: &file::Key, file: &File, findings: &mut Findings) {
    let without_kind =
        |pattern: &'_ str| Some(pattern.strip_prefix("workflow/").or(pattern.strip_prefix("agent/"))?.to_owned());
    let path = ["keys", name, "agents"];
    for pattern in section.agents.iter().flatten() {
        let own = file.agents.keys().chain(file.workflows.keys()).map(String::as_str);
        let (mut names, patterns) = (own.chain(file::Tier::ALL.map(file::Tier::as_str)), Patterns::new(&[pattern]));
        if let Some(bare) = without_kind(pattern) {
            let advice = format_args!("agents and workflows go by their names alone here: `{bare}`, not `{pattern}`");
            findings.mistake(&path, advice);
        } else if !names.any(|name| patterns.matches(name)) {
            match pattern.contains(['*', '?']) {
                true => findings.warning(&path, format_args!("`{pattern}` matches no agent or workflow")),
                false => findings.unknown(&path, "agents", pattern),
            }
        }
    }
    for pattern in section.models.iter().flatten().filter(|pattern| without_kind(pattern).is_some()) {
        let advice = format_args!("`{pattern}` allows nothing here: `agents` lists agents and workflows");
        findings.warning(&["keys", name, "models"], advice);
    }
}

/// A budget refuses every call to a model without a price.
pub fn warn_of_unpriced(file: &File, keys: &[Arc<Key>], agents: &Agents, findings: &mut Findings) {
    for (name, agent) in agents {
        let Some(model) = agent.model.as_ref().filter(|model| model.price.is_none()) else { continue };
        let is_judge = file.guardrails.values().any(|rule| rule.agent.as_ref() == Some(name));
        // An agent that takes its tier's model shares the tier's warning.
        if !is_judge && !agent.is_tier() && agent.tier.is_some() {
            continue;
        }
        let section = if agent.is_tier() { "tiers" } else { "agents" };
        let loss = if is_judge { "get no reply that it judges" } else { "cannot use it" };
        let is_hit = |key: &&Arc<Key>| {
            (key.budget.is_some() || key.user_budget.is_some()) && (is_judge || key.may_use_model(&model.name))
        };
        if let Some(key) = keys.iter().find(is_hit) {
            let advice =
                format_args!("`{}` has no price, so keys with a budget, such as `{}`, {loss}", model.name, key.name);
            findings.warning(&[section, name], advice);
        }
    }
}

fn secret_digest(name: &str, section: &file::Key, sources: &mut Sources) -> Option<SecretDigest> {
    match (&section.secret_env, &section.secret_sha256) {
        (Some(variable), None) => {
            Some(digest_of(sources.secret(&["keys", name, "secret_env"], variable)?.expose().as_bytes()))
        }
        (None, Some(hash)) => {
            let digest = hex::FromHex::from_hex(hash.trim());
            digest.map_err(|_| sources.findings.mistake(&["keys", name, "secret_sha256"], "must be 64 hex digits")).ok()
        }
        _ => {
            sources.findings.mistake(&["keys", name], "needs one of `secret_env` and `secret_sha256`");
            None
        }
    }
}

fn key(name: &str, section: &file::Key, digest: Option<SecretDigest>, delegation: Delegation) -> Key {
    Key {
        name: name.into(),
        digest,
        models: section.models.as_deref().map(Patterns::new),
        agents: section.agents.as_deref().map(Patterns::new),
        mcp: section.mcp.clone(),
        conversations: section.conversations,
        requests_per_minute: section.requests_per_minute,
        tokens_per_minute: section.tokens_per_minute,
        budget: section.budget,
        user_budget: section.user_budget,
        usage: section.usage,
        delegation,
    }
}
