//! A tenant's lasting sessions: how they begin, are resumed, end, and are recovered.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use splinter_log::entry::{self, Answer, Closed, Entry, Receipt, SessionName, TenantId};
use splinter_wire::{CallId, Malformed, Version};

use super::{ENDED, Kept, Lease, Ledger, Outcome};
use crate::allowance::Allowance;
use crate::durable::Log;

#[derive(Default)]
pub(crate) struct Ledgers {
    by_key: Mutex<BTreeMap<u64, Arc<Ledger>>>,
    bytes: Allowance,
}

/// Whether no connection has the session, and none of its calls is left.
fn is_idle(ledger: &Arc<Ledger>) -> bool {
    Arc::strong_count(ledger) == 1
}

/// Fences every lease, and frees the answers.
///
/// If the log has no room for this, recovery finds the session whole, and it expires again.
fn end(ledger: &Ledger, log: &mut Log) {
    let mut state = ledger.state.lock();
    state.lease = ENDED;
    (state.kept, state.bytes) = Default::default();
    ledger.account(&mut state);
    drop(log.append_lazily(state.logged, &Closed { session: ledger.name }));
}

impl Ledgers {
    fn ledger(&self, name: SessionName) -> Arc<Ledger> {
        let (hints, state) = Default::default();
        Arc::new(Ledger { name, hints, tenant_bytes: self.bytes.clone(), state })
    }

    /// Begins a session. With `most` there already, the one that has been idle longest ends.
    ///
    /// The caller need not wait for the log: a session that a crash erases is reported as lost.
    pub(crate) fn open(&self, name: SessionName, most: usize, log: &mut Log) -> Lease {
        let (mut all, ledger) = (self.by_key.lock(), self.ledger(name));
        if all.len() >= most {
            let age = |ledger: &&Arc<Ledger>| {
                let state = ledger.state.lock();
                (state.idle_ns.unwrap_or(u64::MAX), state.logged)
            };
            let oldest =
                all.values().filter(|it| is_idle(it)).min_by_key(age).map(|it| it.name.key);
            oldest.and_then(|key| all.remove(&key)).inspect(|oldest| end(oldest, log));
        }
        // Under the lock, so that a snapshot which begins after the entry finds the session.
        ledger.log_opening(&mut ledger.state.lock(), log);
        all.insert(name.key, ledger.clone());
        Lease { ledger, number: 0 }
    }

    /// Takes a session over from whichever connection had it, unless it is lost.
    pub(crate) fn resume(&self, key: u64) -> Option<Lease> {
        let all = self.by_key.lock();
        let ledger = all.get(&key)?;
        let mut state = ledger.state.lock();
        (state.lease, state.idle_ns) = (state.lease + 1, None);
        Some(Lease { ledger: ledger.clone(), number: state.lease })
    }

    /// Ends a session at its client's wish.
    pub(crate) fn close(&self, lease: &Lease, log: &mut Log) {
        let mut all = self.by_key.lock();
        if lease.ledger.state.lock().lease == lease.number {
            all.remove(&lease.key());
            end(&lease.ledger, log);
        }
    }

    /// Ends the sessions that were idle at every look for `ttl_ns`.
    pub(crate) fn expire(&self, now_ns: u64, ttl_ns: u64, log: &mut Log) {
        self.by_key.lock().retain(|_, ledger| {
            let since = || *ledger.state.lock().idle_ns.get_or_insert(now_ns);
            let has_expired = is_idle(ledger) && now_ns >= since() + ttl_ns;
            if has_expired {
                end(ledger, log);
            }
            !has_expired
        });
    }

    /// Fences every connection, as if each session had been resumed. It may have been, on another server.
    pub(crate) fn fence_all(&self) {
        self.by_key.lock().values().for_each(|ledger| ledger.state.lock().lease += 1);
    }

    pub(crate) fn forget_all(&self) {
        self.by_key.lock().clear();
    }

    pub(crate) fn all(&self) -> Vec<Arc<Ledger>> {
        self.by_key.lock().values().cloned().collect()
    }

    /// About what the kept answers take. A session's first few are not counted.
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes.used() as u64
    }

    /// How many sessions there are, and how many answers they keep.
    pub(crate) fn count(&self) -> (u64, u64) {
        let all = self.by_key.lock();
        (all.len() as u64, all.values().map(|it| it.state.lock().kept.len() as u64).sum())
    }

    pub(crate) fn load_session(&self, name: SessionName) {
        self.by_key.lock().entry(name.key).or_insert_with(|| self.ledger(name));
    }

    /// An answer makes no session: one that is known only from part of its answers is lost.
    pub(crate) fn load_answer(&self, receipt: &Receipt<'_>) {
        if let Some(ledger) = self.by_key.lock().get(&receipt.session) {
            let outcome = match receipt.answer {
                Answer::Done(removed) => Outcome::Done(removed),
                Answer::Returned(result) => Outcome::Returned(result.into()),
            };
            let kept = Kept { outcome, shown: Version(0), is_logged: true };
            ledger.keep(&mut ledger.state.lock(), receipt.call, kept);
        }
    }

    /// Loads what [`Ledger::describe`] wrote on another server.
    pub(crate) fn load_all(&self, tenant: TenantId, entries: &[u8]) -> Result<(), Malformed> {
        for (_, bytes) in entry::split(entries)? {
            match Entry::decode(bytes)? {
                Entry::Opened(opened) => {
                    self.load_session(SessionName { tenant, ..opened.session })
                }
                Entry::Kept(kept) => self.load_answer(&kept.receipt),
                _ => return Err(Malformed),
            }
        }
        Ok(())
    }

    pub(crate) fn load_ack(&self, key: u64, below: CallId, except: &[CallId]) {
        if let Some(ledger) = self.by_key.lock().get(&key) {
            let mut state = ledger.state.lock();
            ledger.forget(&mut state, below, except);
            state.owes_ack = false;
        }
    }

    pub(crate) fn load_close(&self, key: u64) {
        self.by_key.lock().remove(&key);
    }
}
