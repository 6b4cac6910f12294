//! A tenant on someone else's server. It is removed when the benchmark ends or is interrupted, with
//! any that a workload has named after it.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{process, thread};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;
use splinter_client::Client;
use splinter_client::control::{Answer, Command};
use splinter_console::control::ask;
use splinter_console::output;

/// The tenant.
pub struct ScratchTenant {
    name: String,
    /// The operator's session, for as long as the tenant exists.
    operator: Arc<Mutex<Option<Client>>>,
}

impl ScratchTenant {
    /// Adds one with a new name, in the operator's session.
    pub fn add(operator: Client) -> Result<Self> {
        let time_us = SystemTime::now().duration_since(UNIX_EPOCH)?.as_micros();
        let name = format!("bench-{time_us:x}-{}", process::id());
        // From here on a signal waits for the thread below.
        let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
        ask(&operator, Command::AddTenant { name: name.clone() }).context(
            "cannot add a scratch tenant; give the operator's --token, or a --tenant to work in",
        )?;
        let tenant = Self { name: name.clone(), operator: Arc::new(Mutex::new(Some(operator))) };
        let operator = Arc::clone(&tenant.operator);
        thread::spawn(move || {
            for signal in &mut signals {
                // Holding the lock keeps the main thread from exiting with a status of its own.
                let mut operator = operator.lock().unwrap_or_else(PoisonError::into_inner);
                remove(&name, operator.take());
                let _ = emulate_default_handler(signal);
            }
        });
        Ok(tenant)
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl Drop for ScratchTenant {
    fn drop(&mut self) {
        remove(&self.name, self.operator.lock().unwrap_or_else(PoisonError::into_inner).take());
    }
}

fn remove(name: &str, operator: Option<Client>) {
    let Some(operator) = operator else { return };
    let mut names = vec![name.to_owned()];
    if let Ok(Answer::Tenants { tenants }) = ask(&operator, Command::ListTenants) {
        let prefix = format!("{name}-");
        names.extend(tenants.into_iter().map(|it| it.name).filter(|it| it.starts_with(&prefix)));
    }
    for name in names {
        if let Err(error) =
            ask(&operator, Command::RemoveTenant { name: name.clone(), force: true })
        {
            output::note(format_args!("warning: cannot remove the scratch tenant {name}: {error}"));
        }
    }
}
