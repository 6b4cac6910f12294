//! The admin token and the metrics token. No flag or setting holds one, because those are shown
//! to others.

use std::env;
use std::path::Path;

use anyhow::{Context, Result};
use splinter_console::Usage;
use splinter_console::input;
use splinter_server::{Config, StartError};

const ADMIN_VARIABLE: &str = "SPLINTER_ADMIN_TOKEN";

/// A token as it was found, and the file or variable that it came from.
pub(super) struct Secret {
    bytes: Vec<u8>,
    origin: String,
}

impl Secret {
    pub(super) fn read(file: &Path) -> Result<Self, Usage> {
        Ok(Self { bytes: input::read_secret(file)?, origin: format!("{file:?}") })
    }

    /// The variable ranks below the file that a flag names, and above one that is named otherwise.
    pub(super) fn find_admin_token(
        flag: Option<&Path>,
        named: Option<&Path>,
    ) -> Result<Option<Self>, Usage> {
        match (flag, env::var_os(ADMIN_VARIABLE)) {
            (None, Some(value)) => {
                Ok(Some(Self { bytes: value.into_encoded_bytes(), origin: ADMIN_VARIABLE.into() }))
            }
            _ => flag.or(named).map(Self::read).transpose(),
        }
    }

    /// Gives its text to `set`, which is a method of `config`.
    pub(super) fn add_to(
        self,
        config: Config,
        set: fn(Config, &str) -> Result<Config, StartError>,
    ) -> Result<Config> {
        let refusal = |why| Usage(format!("{}: the token {why}", self.origin));
        let text = str::from_utf8(&self.bytes).map_err(|_| refusal("is not UTF-8 text"))?;
        let secret = text.trim_start_matches('\u{feff}').trim();
        // A secret that failed to be mounted or expanded must not leave the server open.
        if secret.is_empty() {
            Err(refusal("is empty"))?;
        }
        if secret.contains(char::is_control) {
            Err(refusal("must be one line, with no control characters"))?;
        }
        set(config, secret).context(self.origin)
    }
}
