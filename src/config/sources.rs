//! What a config file points at: environment variables and other files.

use std::path::{Path, PathBuf};

use super::findings::Findings;
use super::secret::Secret;

pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// What turning a file into a `Config` reads and reports.
pub struct Sources<'a> {
    pub findings: Findings<'a>,
    pub environment: Environment<'a>,
    pub folder: &'a Path,
    /// Every secret read so far.
    pub secrets: Vec<Secret>,
}

impl Sources<'_> {
    /// Trimmed, since a secret mounted from a file usually ends in a newline.
    pub fn variable(&self, name: &str) -> Option<String> {
        (self.environment)(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    pub fn secret(&mut self, path: &[&str], variable: &str) -> Option<Secret> {
        let Some(value) = self.variable(variable) else {
            // A secret pasted here by mistake must not be printed.
            let is_word = |word: &str| {
                word.len() < 16 && word.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
            };
            if variable.split('_').all(is_word) {
                self.findings.mistake(path, format_args!("the environment variable {variable} is not set"));
            } else {
                self.findings.mistake(path, "must name an environment variable that is set, not hold the secret");
            }
            return None;
        };
        self.secrets.push(Secret(value));
        self.secrets.last().cloned()
    }

    pub fn path(&self, relative: &Path) -> PathBuf {
        self.folder.join(relative)
    }

    pub fn text(&mut self, path: &[&str], file: &Path) -> Option<String> {
        match std::fs::read_to_string(self.path(file)) {
            Ok(text) => Some(as_typed(&text)),
            Err(error) => {
                self.findings.mistake(path, format_args!("cannot read {}: {error}", file.display()));
                None
            }
        }
    }

    pub fn url(&mut self, path: &[&str], text: &str) -> Option<url::Url> {
        match url::Url::parse(text.trim()) {
            Ok(url) if !url.username().is_empty() || url.password().is_some() => {
                self.findings.mistake(path, "must not hold a user name or password");
            }
            Ok(url) if matches!(url.scheme(), "http" | "https") => return Some(url),
            _ => self.findings.mistake(path, "must be a URL that starts with http:// or https://"),
        }
        None
    }

    /// Names end up in model names, tool names and metric labels.
    pub fn check_name(&mut self, path: &[&str], name: &str) {
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        if !plain || !(1..=64).contains(&name.len()) {
            self.findings.mistake(path, "a name is 1 to 64 letters, digits, `-`, `_` or `.`");
        }
    }
}

/// Undoes what editors add, so that a prompt is the same bytes wherever it was saved.
pub fn as_typed(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}
