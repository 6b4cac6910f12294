//! A function as one session calls it.

use std::sync::Arc;

use splinter_artifact::Signature;
use splinter_txn::{NEVER, RecordRef};
use splinter_wire::reply::{Content, KEPT_VALUE_BYTES_MIN};
use splinter_wire::{ErrorKind, Failure, Placement, Rights};

use super::history::History;
use super::likely_keys::LikelyKeys;
use super::peer::Peer;
use crate::extension::Extension;
use crate::ledger::Lease;
use crate::profile::FunctionProfile;
use crate::registry::Identity;
use crate::tenant::Tenant;
use splinter_wire::FOREIGN_CODE;

/// The version of the function ABI since which a call can see when a record expires.
const EXPIRY_ABI: u32 = 2;

/// What code a client can run.
#[derive(Clone, Copy, Default)]
pub(crate) struct Abis {
    /// A bit for each version of the function ABI in which it can run this server's native libraries.
    pub(crate) native: u64,
    pub(crate) has_modules: bool,
}

impl Abis {
    /// A host runs every version up to its newest.
    #[inline]
    fn include(self, version: u32) -> bool {
        self.native.unbounded_shr(version) != 0
    }
}

/// Each call takes a count on this, which no other connection shares, rather than on the tenant or
/// the extension, which all workers do.
pub(crate) struct Binding {
    pub(crate) peer: Arc<Peer>,
    pub(crate) identity: Identity,
    pub(crate) lease: Option<Lease>,
    pub(crate) extension: Arc<Extension>,
    pub(crate) function: u32,
    pub(crate) is_read_only: bool,
    /// Why its calls may not run on the client, if so.
    pub(crate) why_fixed: Option<&'static str>,
    pub(crate) history: History,
    pub(crate) likely_keys: LikelyKeys,
    pub(super) abis: Abis,
}

impl Binding {
    /// The installed version of a function.
    pub(super) fn new(
        extension: &str,
        function: &str,
        (peer, identity, lease): (Arc<Peer>, Identity, Option<Lease>),
        abis: Abis,
    ) -> Result<Self, Failure> {
        let extension = identity.tenant.extension(extension)?;
        let (function, signature) = extension.function(function)?;
        let has_rights = identity.rights.allow(Rights::to_run_on_client(signature.read_only));
        let artifact = extension.library.artifact();
        let is_module = artifact.manifest().is_module();
        let obstacles = [
            (signature.server_only, "the function is server-only"),
            (!has_rights, "the token may not do with plain operations what the function can"),
            (
                is_module && !abis.has_modules,
                "the function is WebAssembly, and the client has no feature `wasm`",
            ),
            (!is_module && !abis.include(artifact.manifest().abi), FOREIGN_CODE),
            (
                artifact.client_hash().is_none(),
                "its extension has server-only code and no build for clients; install it again",
            ),
        ];
        let obstacle = obstacles.into_iter().find_map(|(holds, why)| holds.then_some(why));
        Ok(Self {
            is_read_only: signature.read_only,
            why_fixed: peer.protocol.why_fixed.or(obstacle),
            history: History::default(),
            likely_keys: LikelyKeys::default(),
            peer,
            identity,
            lease,
            extension,
            function,
            abis,
        })
    }

    /// Whether its version of the extension is still the installed one.
    pub(crate) fn is_current(&self) -> bool {
        let installed = self.tenant().extension(&self.extension.manifest().name);
        installed.is_ok_and(|installed| Arc::ptr_eq(&installed, &self.extension))
    }

    /// The same function in the version that is now installed.
    pub(crate) fn renewed(&self) -> Result<Self, Failure> {
        let caller = (self.peer.clone(), self.identity.clone(), self.lease.clone());
        Self::new(&self.extension.manifest().name, &self.signature().name, caller, self.abis)
    }

    /// Passes if its function can have subscribers.
    pub(crate) fn check_read_only(&self) -> Result<(), Failure> {
        let (extension, function) = (&self.extension.manifest().name, &self.signature().name);
        let refusal = || {
            let message = format!(
                "{extension}.{function} may write; only a `#[read_only]` function can have subscribers"
            );
            Failure::new(ErrorKind::Invalid, message)
        };
        self.is_read_only.then_some(()).ok_or_else(refusal)
    }

    #[inline]
    pub(crate) fn tenant(&self) -> &Tenant {
        &self.identity.tenant
    }

    pub(crate) fn signature(&self) -> &Signature {
        &self.extension.manifest().functions[self.function as usize]
    }

    #[inline]
    pub(crate) fn profile(&self, thread: usize) -> &FunctionProfile {
        self.extension.profile(self.function, thread)
    }

    /// Why no policy is asked about a call, if so.
    pub(crate) fn why_unmovable(
        &self,
        asked: Placement,
        pushes_back: bool,
    ) -> Option<&'static str> {
        match self.why_fixed {
            None if !pushes_back => Some("the setting `pushback` is off"),
            None if asked == Placement::Server => Some("the client asked for that"),
            why => why,
        }
    }

    /// The ledger in which its calls are answered. Running a read-only one twice does no harm.
    #[inline]
    pub(crate) fn lease_to_write(&self) -> Option<&Lease> {
        self.lease.as_ref().filter(|_| !self.is_read_only)
    }

    /// What to send of a record: a large value only if it has not been sent before. A wrong guess
    /// costs the client a fetch, since it takes only a copy of that very version.
    #[inline]
    pub(crate) fn content<'a>(
        &self,
        record: RecordRef<'a>,
        key_hash: impl FnOnce() -> u64,
    ) -> Content<'a> {
        let fingerprint = || key_hash() ^ record.version().0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        if record.value().len() >= KEPT_VALUE_BYTES_MIN && self.peer.ship(fingerprint()) {
            return Content::Withheld;
        }
        self.whole_content(record)
    }

    /// A record's value and its expiry. That goes along even if this function cannot see it, since
    /// the client may keep the record for another that can.
    #[inline]
    pub(crate) fn whole_content<'a>(&self, record: RecordRef<'a>) -> Content<'a> {
        let (value, expiry_ms) = (record.value(), record.expiry_ms());
        if expiry_ms != NEVER && (self.abis.include(EXPIRY_ABI) || self.abis.has_modules) {
            return Content::Expiring { value, expiry_ms };
        }
        Content::Value(value)
    }
}
