//! Keeps a server's address and credentials out of errors and logs, and its credentials out of results.

use super::Transport;
use crate::config::{Secret, scrub};

/// How the name of a header or variable ends, if it holds a credential.
const CREDENTIAL_NAMES: [&str; 5] = ["authorization", "key", "token", "secret", "password"];

#[derive(Clone)]
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub fn of(transport: &Transport) -> Self {
        let mut secrets = Vec::new();
        let pairs = match transport {
            Transport::Stdio { env, .. } => env,
            Transport::Http { url, headers } => {
                secrets.push(url.clone());
                if let Ok(mut url) = url::Url::parse(url) {
                    secrets.extend(url.query_pairs().map(|(_, value)| value.into_owned()));
                    // The HTTP client's errors show the URL normalised, and without its user and password.
                    let _ = (url.set_username(""), url.set_password(None));
                    secrets.push(url.into());
                }
                headers
            }
        };
        Self::new(secrets, pairs)
    }

    /// For results, in which other values, such as a folder or a region, must stay readable.
    pub fn credentials_of(transport: &Transport) -> Self {
        let (Transport::Stdio { env: pairs, .. } | Transport::Http { headers: pairs, .. }) = transport;
        let is_credential = |name: &str| CREDENTIAL_NAMES.iter().any(|end| name.to_lowercase().ends_with(end));
        Self::new(Vec::new(), pairs.iter().filter(|(name, _)| is_credential(name)))
    }

    fn new<'a>(mut secrets: Vec<String>, pairs: impl IntoIterator<Item = &'a (String, String)>) -> Self {
        for (_, value) in pairs {
            secrets.push(value.clone());
            // A server may quote the token without its scheme, such as `Bearer`.
            secrets.extend(value.split_once(' ').map(|(_, token)| token.to_owned()));
        }
        Self(secrets)
    }

    pub fn scrub(&self, text: &str) -> String {
        self.scrub_with(&[], text)
    }

    pub fn scrub_with(&self, others: &[Secret], text: &str) -> String {
        scrub(text, self.0.iter().map(String::as_str).chain(others.iter().map(Secret::expose)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_from_settings_by_their_names() {
        let env = [("SEARCH_API_KEY", "first-value"), ("ROOT", "second-value")];
        let env = env.map(|(name, value)| (name.into(), value.into())).into();
        let transport = Transport::Stdio { command: "search".into(), args: Vec::new(), env, cwd: None };
        assert_eq!(Secrets::credentials_of(&transport).scrub("first-value second-value"), "[redacted] second-value");
    }

    #[test]
    fn hides_the_url_and_tokens_in_each_form() {
        let secrets = Secrets::of(&Transport::Http {
            url: "https://me:pw@Tools.Example/mcp?key=query-secret".into(),
            headers: vec![("authorization".into(), "Bearer header-secret".into()), ("x-version".into(), "2".into())],
        });
        assert_eq!(
            secrets.scrub("2 errors for https://tools.example/mcp?key=query-secret: query-secret, header-secret"),
            "2 errors for [redacted]: [redacted], [redacted]"
        );
    }
}
