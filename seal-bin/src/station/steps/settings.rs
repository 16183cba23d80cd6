//! What the owner gives every step, and what is hidden in every log.

use std::path::Path;

use seal_core::Identity;
use seal_core::hex::Hex;
use zeroize::Zeroizing;

use crate::redact::{Redactor, Secrets};
use crate::settings::Settings;
use crate::station::config::Config;
use crate::{Result, files};

const VARIABLES: &str = "steps.env";
/// One pattern a line.
const PATTERNS: &str = "redact.patterns";
/// Masking anything shorter would riddle a log, and so give the value away.
const SHORTEST_SECRET: usize = 4;

pub struct StepSettings {
    vars: Settings,
    secrets: Secrets,
    patterns: Vec<String>,
}

impl StepSettings {
    pub fn load(config: &Config, identity: &Identity) -> Result<Self> {
        let vars = Settings::load(VARIABLES.as_ref())?;
        let patterns =
            if Path::new(PATTERNS).exists() { files::read_text(PATTERNS.as_ref())? } else { Zeroizing::default() };
        let patterns = patterns
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(String::from)
            .collect();
        let own =
            [config.token().ok(), config.get("RELAY_TOKEN"), config.pending()?.map(|secret| Hex(&secret).to_string())];
        let given = vars.0.iter().filter(|(name, _)| name != "PATH").map(|(_, value)| value.clone());
        let secrets = Secrets { given: worth_masking(given), own: worth_masking(own.into_iter().flatten()) };
        let mut settings = Self { vars, secrets, patterns };
        settings.hide_key(identity);
        settings.redactor().map(|_| settings)
    }

    pub fn hide_key(&mut self, identity: &Identity) {
        self.secrets.own.push(identity.expose_text(&mut Zeroizing::new([0; 86])).into());
    }

    pub fn vars(&self) -> impl Iterator<Item = (&str, &str)> {
        self.vars.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn redactor(&self) -> Result<Redactor> {
        Redactor::new(&self.secrets, &self.patterns)
    }

    /// Masks the secrets in any number of texts. The patterns are compiled once, and only if there is a text.
    pub fn masker(&self) -> impl FnMut(&[u8]) -> String {
        let mut compiled = None;
        move |text| {
            let mut masked = Vec::new();
            if let Ok(redactor) = compiled.get_or_insert_with(|| self.redactor()) {
                redactor.push(text, &mut masked);
                redactor.finish(&mut masked);
            }
            String::from_utf8_lossy(&masked).into_owned()
        }
    }
}

fn worth_masking(values: impl Iterator<Item = String>) -> Zeroizing<Vec<Vec<u8>>> {
    Zeroizing::new(values.filter(|value| value.len() >= SHORTEST_SECRET).map(String::into_bytes).collect())
}
