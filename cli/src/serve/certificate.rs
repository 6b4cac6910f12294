//! The server's TLS files, which are taken again whenever they change.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use splinter_console::Usage;
use splinter_console::input;
use splinter_server::{Config, Server};

/// Reading them, unlike watching them, also notices a link or a folder that was swapped.
const RECHECK: Duration = Duration::from_secs(1);

pub(super) struct Certificate {
    /// The chain and the key, and what they last held.
    paths: [PathBuf; 2],
    contents: [Vec<u8>; 2],
}

fn read([chain, key]: &[PathBuf; 2]) -> Result<[Vec<u8>; 2], Usage> {
    Ok([input::read(chain)?, input::read_secret(key)?])
}

impl Certificate {
    pub(super) fn read(paths: [PathBuf; 2]) -> Result<Self, Usage> {
        Ok(Self { contents: read(&paths)?, paths })
    }

    pub(super) fn protect(&self, config: Config) -> Result<Config, Usage> {
        let Self { paths: [chain, key], contents: [chain_pem, key_pem] } = self;
        let refusal =
            |error| Usage(format!("cannot serve TLS with {chain:?} and {key:?}: {error}"));
        config.tls(chain_pem, key_pem).map_err(refusal)
    }

    /// Gives the server each new pair that fits, until `running` has no sender.
    pub(super) fn follow(self, server: &Server, running: &Receiver<()>) {
        // A pipe can be read only once.
        if !self.paths.iter().all(|path| path.is_file()) {
            return;
        }
        let mut last = Ok(self.contents);
        while running.recv_timeout(RECHECK) == Err(RecvTimeoutError::Timeout) {
            let now = read(&self.paths).map_err(|Usage(why)| why);
            if now == last {
                continue;
            }
            let replace = |[chain, key]: &[Vec<u8>; 2]| {
                server.replace_tls(chain, key).map_err(|error| error.to_string())
            };
            match now.as_ref().map_err(String::clone).and_then(replace) {
                Ok(()) => tracing::info!("took the new TLS certificate"),
                Err(why) => tracing::warn!("keeping the old TLS certificate: {why}"),
            }
            last = now;
        }
    }
}
