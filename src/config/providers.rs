//! Where models are served.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::file;
use super::flavor::Flavor;
use super::models::Api;
use super::secret::Secret;
use super::sources::Sources;

#[derive(Debug)]
pub struct Provider {
    pub name: Arc<str>,
    /// Its place in `Config::providers`, where other modules keep their own state for it.
    pub index: usize,
    pub flavor_name: &'static str,
    pub flavor: &'static Flavor,
    /// The APIs that it serves, the preferred one first.
    pub apis: Vec<Api>,
    /// Whether the operator chose the API, which the catalogue then leaves alone.
    pub api_is_set: bool,
    pub base_url: Url,
    pub key: Option<Secret>,
    pub headers: HeaderMap,
    pub is_default: bool,
    pub max_concurrent: Option<u32>,
    pub ca_pem: Option<String>,
    pub http2: bool,
    pub timeout: Duration,
}

impl Provider {
    /// Keeps the base URL's query, which Azure's deployments need.
    pub fn url(&self, path: &str) -> Url {
        let mut url = self.base_url.clone();
        url.set_path(&format!("{}/{path}", self.base_url.path().trim_end_matches('/')));
        url
    }
}

pub fn resolve(sections: &BTreeMap<String, file::Provider>, sources: &mut Sources) -> Vec<Arc<Provider>> {
    let found;
    let sections = if sections.is_empty() {
        found = from_environment(sources);
        &found
    } else {
        sections
    };
    let mut providers = Vec::new();
    for (name, section) in sections {
        let is_default = section.default || sections.len() == 1;
        if is_default && providers.iter().any(|other: &Arc<Provider>| other.is_default) {
            sources.findings.mistake(&["providers", name, "default"], "only one provider can be the default");
        }
        providers.push(Arc::new(provider(name, section, providers.len(), is_default, sources)));
    }
    providers
}

/// Every provider whose usual key variable is set, or else OpenAI with each client's own key.
fn from_environment(sources: &Sources) -> BTreeMap<String, file::Provider> {
    let section = |name: &str, api_key_env| {
        let is_openai = name == "openai";
        (
            name.to_owned(),
            file::Provider { flavor: Some(name.into()), api_key_env, default: is_openai, ..Default::default() },
        )
    };
    let keyed = Flavor::all().filter(|(_, flavor)| flavor.base_url.is_some()).filter_map(|(name, flavor)| {
        let variable = flavor.key_variables.iter().find(|variable| sources.variable(variable).is_some())?;
        Some(section(name, Some(variable.clone())))
    });
    Some(keyed.collect::<BTreeMap<_, _>>())
        .filter(|all| !all.is_empty())
        .unwrap_or_else(|| [section("openai", None)].into())
}

/// Stands in for whatever is wrong, so that the models which name this provider can still be checked.
fn provider(name: &str, section: &file::Provider, index: usize, is_default: bool, sources: &mut Sources) -> Provider {
    let at = |field| ["providers", name, field];
    sources.check_name(&["providers", name], name);
    let url = section.base_url.as_ref().and_then(|url| sources.url(&at("base_url"), url));
    let implied = match &section.base_url {
        Some(_) => Flavor::name_for_host(url.as_ref().and_then(Url::host_str).unwrap_or_default()),
        None => Flavor::named(name).map_or(Flavor::GENERIC, |(name, _)| name),
    };
    let (flavor_name, flavor) = Flavor::named(section.flavor.as_deref().unwrap_or(implied)).unwrap_or_else(|| {
        let known: Vec<_> = Flavor::all().map(|(name, _)| name).collect();
        let given = section.flavor.as_deref().unwrap_or_default();
        sources.findings.mistake(&at("flavor"), format_args!("`{given}` is not one of {}", known.join(", ")));
        Flavor::named(Flavor::GENERIC).expect("the generic flavor is built in")
    });
    if section.base_url.is_none() && flavor.base_url.is_none() && !sources.findings.has_mistake_in(&["providers", name])
    {
        sources.findings.mistake(&at("base_url"), "is needed, such as \"https://llm.example.com/v1\"");
    }
    let url = url.or_else(|| flavor.base_url.as_ref()?.parse().ok());
    let base_url = url.unwrap_or_else(|| "http://localhost".parse().expect("a valid URL"));
    if let Some(api) = Api::ALL.into_iter().find(|api| base_url.path().trim_end_matches('/').ends_with(api.path())) {
        sources.findings.mistake(&at("base_url"), format_args!("must end before /{}", api.path()));
    }

    let first = section.api.unwrap_or(flavor.apis[0]);
    // Azure serves Responses beside its deployments' URLs, not below them.
    let is_deployment = base_url.path().contains("/openai/deployments/");
    let usual = if flavor_name == Flavor::GENERIC || is_deployment { &[] } else { flavor.apis.as_slice() };
    let others = section.also_serves.as_deref().unwrap_or(usual).iter().copied().filter(|api| *api != first);

    let key = section.api_key_env.as_ref().and_then(|variable| sources.secret(&at("api_key_env"), variable));
    if key.as_ref().is_some_and(|key| HeaderValue::from_str(key.expose()).is_err()) {
        sources.findings.mistake(&at("api_key_env"), "the key has characters that a header cannot carry");
    }
    let mut headers = HeaderMap::new();
    for (header, value) in &section.headers {
        match (HeaderName::try_from(header), HeaderValue::try_from(value)) {
            (Ok(header), Ok(value)) => drop(headers.insert(header, value)),
            _ => sources.findings.mistake(&["providers", name, "headers", header], "is not a valid header"),
        }
    }
    let ca_pem = section.ca_file.as_ref().and_then(|file| sources.text(&at("ca_file"), file));
    if ca_pem.as_ref().is_some_and(|pem| !pem.contains("BEGIN CERTIFICATE")) {
        sources.findings.mistake(&at("ca_file"), "holds no PEM certificate");
    }
    Provider {
        name: name.into(),
        index,
        flavor_name,
        flavor,
        apis: [first].into_iter().chain(others).collect(),
        api_is_set: section.api.is_some(),
        base_url,
        key,
        headers,
        is_default,
        max_concurrent: section.max_concurrent.map(Into::into),
        ca_pem,
        http2: section.http2,
        timeout: section.timeout.map_or(Duration::from_secs(3600), |period| period.0),
    }
}
