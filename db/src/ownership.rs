//! What one server holds of a tenant. It is in that server's log, and alone decides who serves.
//!
//! ```text
//! source:  held in view v ─▶ sealed ─────────────────────────────▶ nothing
//! target:  nothing ─▶ expected ─▶ arriving in view v + 1 ─▶ held
//! ```

use serde::{Deserialize, Serialize};
use splinter_wire::Version;

use splinter_store::Store;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LocalOwnership {
    /// Tells the tenant from others that have had its name.
    pub(crate) uid: u64,
    pub(crate) view: u64,
    #[serde(flatten)]
    pub(crate) stage: MoveStage,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "stage", rename_all = "snake_case")]
pub(crate) enum MoveStage {
    /// It is served, and all here.
    Held,
    /// It is served here no more, and no version that it has is above `floor`.
    Sealed { to: MovePeer, floor: u64 },
    /// Its extensions are here, and the source may have been asked to seal it.
    Expected,
    /// It is served, while records are still being pulled. It counted `bytes` at its source.
    Arriving {
        from: MovePeer,
        floor: u64,
        #[serde(default)]
        bytes: u64,
    },
}

/// The other server of a move, as it was then.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MovePeer {
    pub(crate) name: String,
    pub(crate) id: u64,
    pub(crate) address: String,
}

/// Where a tenant is, for a client that has come to the wrong server.
pub(crate) fn whereabouts(tenant: &str, server: &str, address: &str) -> String {
    format!("the tenant {tenant:?} is on the server {server:?}, at {address}")
}

impl LocalOwnership {
    pub(crate) fn is_served(&self) -> bool {
        matches!(self.stage, MoveStage::Held | MoveStage::Arriving { .. })
    }

    /// Whether this server lacks some of the tenant.
    pub(crate) fn is_partial(&self) -> bool {
        matches!(self.stage, MoveStage::Expected | MoveStage::Arriving { .. })
    }

    /// Tells a store whether an absent key may only not have come yet.
    pub(crate) fn prepare(ownership: Option<&Self>, store: &Store) {
        match ownership.map(|ownership| &ownership.stage) {
            Some(&MoveStage::Arriving { floor, bytes, .. }) => {
                store.begin_arrival(Version(floor), bytes)
            }
            _ => store.end_arrival(),
        }
    }

    /// Opens or fences the store of a tenant on a cluster's server. `service` counts the server's
    /// promotions, or says why it serves nothing.
    pub(crate) fn enforce(
        ownership: Option<&Self>,
        name: &str,
        store: &Store,
        service: Result<u64, String>,
    ) {
        Self::prepare(ownership, store);
        let promotions = match service {
            Ok(promotions) => promotions,
            Err(why) => return store.fence(why),
        };
        match ownership {
            // No session lasts through a time in which another server was the primary.
            Some(it) if it.is_served() => store.open(promotions << 48 | it.view),
            Some(Self { stage: MoveStage::Sealed { to, .. }, .. }) => {
                store.fence(whereabouts(name, &to.name, &to.address));
            }
            _ => store.fence(format!("the tenant {name:?} is not served here yet")),
        }
    }
}
