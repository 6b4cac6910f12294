//! The connection that every `auth` command uses.

use anyhow::Result;
use pollster::block_on;
use splinter_auth::Auth;
use splinter_client::Placement;
use splinter_console::{Common, output};

/// Connects, and installs the extension if the tenant lacks it.
pub(super) fn open(common: &Common, placement: Placement) -> Result<Auth> {
    let auth = Auth::new(common.connect()?.with_placement(placement));
    if block_on(auth.ensure_installed())? {
        output::note("installed the extension auth");
    }
    Ok(auth)
}
