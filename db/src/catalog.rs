//! The catalog as files hold it: tenants, tokens, extensions and settings.
//!
//! These types are part of the file format, and so are kept apart from those of the wire.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use splinter_artifact::Artifact;
use splinter_log::entry::{Catalog, TenantId};
use splinter_sandbox::{Library, TARGET};
use splinter_wire::{ErrorKind, Failure, HistoryId, Rights, Version};

use crate::extension::Extension;
use crate::membership::{Membership, Reign};
use crate::ownership::LocalOwnership;
use crate::tenant::Unloadable;

/// What is so from now on. Applying one twice does no harm.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "snake_case")]
pub(crate) enum Change {
    /// Adds a tenant, or changes its history, its quota or its ownership.
    Tenant(TenantHead),
    RemoveTenant {
        tenant: u64,
    },
    Token(StoredToken),
    RevokeToken {
        id: String,
    },
    /// Adds to a tenant's [revoked tokens](Revoked).
    Revoked {
        tenant: u64,
        ids: Vec<String>,
    },
    /// Installs the attached artifact.
    Extension {
        tenant: u64,
        name: String,
        #[serde(default)]
        revision: RevisionHead,
    },
    RemoveExtension {
        tenant: u64,
        name: String,
    },
    Setting {
        key: String,
        value: Option<String>,
    },
    /// Adds the attached sessions, which another server has handed over.
    Sessions {
        tenant: u64,
    },
    Membership(Membership),
    Reign(Reign),
    /// Removes every tenant and setting. A copy of the primary's follows.
    Reset,
    /// These tables are ordered. It is in a snapshot, or from a move's source.
    Ordered {
        tenant: u64,
        tables: Vec<Vec<u8>>,
    },
}

impl Change {
    pub(crate) fn parse(json: &[u8]) -> Result<Vec<Self>, String> {
        let changes = serde_json::from_slice(json);
        changes.map_err(|error| format!("a change to the catalog is unreadable: {error}"))
    }

    pub(crate) fn ordering(tenant: TenantId, tables: Vec<Vec<u8>>) -> Option<Self> {
        (!tables.is_empty()).then_some(Self::Ordered { tenant: tenant.0, tables })
    }

    /// Whether it frees room or takes access away, and so must be logged even on a full disk.
    pub(crate) fn is_removal(&self) -> bool {
        match self {
            Self::RemoveTenant { .. } | Self::RevokeToken { .. } | Self::RemoveExtension { .. } => {
                true
            }
            Self::Membership(membership) => membership.ousted.is_some(),
            _ => false,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TenantHead {
    pub(crate) id: u64,
    pub(crate) name: String,
    pub(crate) history: u64,
    pub(crate) quota_bytes: Option<u64>,
    /// None outside a cluster.
    #[serde(rename = "custody", default, skip_serializing_if = "Option::is_none")]
    pub(crate) ownership: Option<LocalOwnership>,
}

impl TenantHead {
    /// Whether clients may have seen more of it than a crash has left. The seal made all of a tenant
    /// durable, and nobody has seen one that is only expected.
    pub(crate) fn may_have_been_seen(&self) -> bool {
        self.ownership.as_ref().is_none_or(LocalOwnership::is_served)
    }

    pub(crate) fn new(id: TenantId, name: &str, history: HistoryId) -> Self {
        Self { id: id.0, name: name.into(), history: history.0, quota_bytes: None, ownership: None }
    }
}

/// An artifact's place among the [revisions](crate::revisions) of its extension.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RevisionHead {
    pub(crate) number: u64,
    pub(crate) installed_s: Option<u64>,
    /// The numbers of the earlier revisions that stay.
    pub(crate) kept: Vec<u64>,
}

impl Default for RevisionHead {
    /// That of an extension which was stored without one.
    fn default() -> Self {
        Self { number: 1, installed_s: None, kept: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredToken {
    pub(crate) id: String,
    pub(crate) tenant: u64,
    pub(crate) rights: Rights,
    pub(crate) label: String,
    pub(crate) created_s: u64,
    /// The secret is 160 random bits, so a fast hash protects it as well as a slow one.
    pub(crate) secret_hash: [u8; 32],
}

/// The ids of the tokens that each tenant has last had revoked. An etcd that is restored from a
/// backup lists them again, and must not be believed.
#[derive(Default)]
pub(crate) struct Revoked(BTreeMap<u64, VecDeque<String>>);

impl Revoked {
    const PER_TENANT_MAX: usize = 1024;

    pub(crate) fn add(&mut self, tenant: u64, new: impl IntoIterator<Item = String>) {
        let ids = self.0.entry(tenant).or_default();
        for id in new {
            if !ids.contains(&id) {
                ids.push_back(id);
            }
        }
        ids.drain(..ids.len().saturating_sub(Self::PER_TENANT_MAX));
    }

    pub(crate) fn of(&self, tenant: u64) -> Vec<String> {
        self.0.get(&tenant).into_iter().flatten().cloned().collect()
    }

    pub(crate) fn forget(&mut self, tenant: u64) {
        self.0.remove(&tenant);
    }
}

/// What one of some changes needs beside its fields.
#[derive(Clone)]
pub(crate) enum Attachment {
    None,
    Extension(Arc<Extension>),
    /// An artifact that is not loaded, such as an earlier revision.
    Artifact(Arc<[u8]>),
    Unloadable(Unloadable),
    Sessions(Arc<[u8]>),
}

impl Attachment {
    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::None => &[],
            Self::Extension(extension) => extension.library.artifact().bytes(),
            Self::Artifact(bytes) | Self::Sessions(bytes) => bytes,
            Self::Unloadable(unloadable) => &unloadable.artifact,
        }
    }

    /// Loads an extension that has been installed already. If that fails, only its own calls do.
    pub(crate) fn loaded(name: &str, revision: u64, artifact: Arc<[u8]>, threads: usize) -> Self {
        let parsed = Artifact::parse(artifact.to_vec()).map_err(|error| error.to_string());
        let manifest = parsed.as_ref().ok().map(Artifact::manifest);
        let is_native = !manifest.is_some_and(|it| it.is_module());
        let is_foreign = is_native && manifest.is_some_and(|it| it.target != TARGET);
        let why = match parsed.and_then(|it| Library::load(it).map_err(|error| error.to_string())) {
            Ok(library) => return Self::Extension(Arc::new(Extension::new(library, threads))),
            Err(why) => why,
        };
        let mut message = format!("the server cannot load the extension {name:?}: {why}");
        if is_native {
            message += "; install it again from its source";
        }
        if is_foreign {
            let command = format!("splinter ext rollback {name} --to {revision}");
            message += &format!(", or have the stored source compiled with `{command}`");
        }
        let failure = Failure::new(ErrorKind::Unsupported, message);
        Self::Unloadable(Unloadable { artifact, failure })
    }
}

/// Changes that take effect together, ready to be written.
pub(crate) struct Changes {
    json: Vec<u8>,
    attachment: Attachment,
}

impl Changes {
    pub(crate) fn new(changes: &[Change], attachment: Attachment) -> Self {
        Self { json: serde_json::to_vec(changes).expect("a change is plain data"), attachment }
    }

    pub(crate) fn entry(&self) -> Catalog<'_> {
        Catalog { changes: &self.json, attachment: self.attachment.bytes() }
    }
}

/// Changes that have been checked, and take effect together.
pub(crate) struct Amendment {
    pub(crate) changes: Vec<Change>,
    pub(crate) attachment: Attachment,
    /// They are logged above this version, so all up to it is durable once they are.
    pub(crate) after: Version,
}

impl From<Vec<Change>> for Amendment {
    fn from(changes: Vec<Change>) -> Self {
        Self { changes, attachment: Attachment::None, after: Version(0) }
    }
}
