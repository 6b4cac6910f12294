//! The operator's secret. No flag or setting holds it, because those are shown to others.

use std::env;
use std::path::Path;

use anyhow::{Context, Result};
use splinter_server::Config;

use crate::exit::Usage;
use crate::input;

const VARIABLE: &str = "SPLINTER_ADMIN_TOKEN";

/// The secret as it was found, and the file or variable that it came from.
pub(super) struct AdminToken {
    bytes: Vec<u8>,
    origin: String,
}

impl AdminToken {
    /// The variable ranks below the file that a flag names, and above one that is named otherwise.
    pub(super) fn find(flag: Option<&Path>, named: Option<&Path>) -> Result<Option<Self>, Usage> {
        let read =
            |file| Ok(Self { bytes: input::read_secret(file)?, origin: format!("{file:?}") });
        match (flag, env::var_os(VARIABLE)) {
            (None, Some(value)) => {
                Ok(Some(Self { bytes: value.into_encoded_bytes(), origin: VARIABLE.into() }))
            }
            _ => flag.or(named).map(read).transpose(),
        }
    }

    pub(super) fn protect(self, config: Config) -> Result<Config> {
        let refusal = |why| Usage(format!("{}: the admin token {why}", self.origin));
        let text = str::from_utf8(&self.bytes).map_err(|_| refusal("is not UTF-8 text"))?;
        let secret = text.trim_start_matches('\u{feff}').trim();
        // A secret that failed to be mounted or expanded must not leave the server open.
        if secret.is_empty() {
            Err(refusal("is empty"))?;
        }
        if secret.contains(char::is_control) {
            Err(refusal("must be one line, with no control characters"))?;
        }
        config.admin_token(secret).context(self.origin)
    }
}
