//! The catalog as files hold it: tenants, tokens, extensions and settings.
//!
//! These types are part of the file format, and so are kept apart from those of the wire.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use splinter_storage::entry::{Catalog, TenantId};
use splinter_wire::{HistoryId, Rights};

use crate::extension::Extension;
use crate::node::Node;
use crate::tenant::Tenant;

/// What is so from now on. Applying one twice does no harm.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "snake_case")]
pub(crate) enum Change {
    /// Adds a tenant, or changes its history or its quota.
    Tenant(TenantHead),
    RemoveTenant {
        tenant: u64,
    },
    Token(StoredToken),
    RevokeToken {
        id: String,
    },
    /// Installs the attached artifact.
    Extension {
        tenant: u64,
        name: String,
    },
    RemoveExtension {
        tenant: u64,
        name: String,
    },
    Setting {
        key: String,
        value: Option<String>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TenantHead {
    pub(crate) id: u64,
    pub(crate) name: String,
    pub(crate) history: u64,
    pub(crate) quota_bytes: Option<u64>,
}

impl TenantHead {
    pub(crate) fn new(id: TenantId, name: &str, history: HistoryId) -> Self {
        Self { id: id.0, name: name.into(), history: history.0, quota_bytes: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredToken {
    pub(crate) id: String,
    pub(crate) tenant: u64,
    pub(crate) rights: Rights,
    pub(crate) label: String,
    pub(crate) created_s: u64,
    /// The secret is 160 random bits, so a fast hash protects it as well as a slow one.
    pub(crate) secret_hash: [u8; 32],
}

/// Changes that take effect together, ready to be written.
pub(crate) struct Changes {
    json: Vec<u8>,
    extension: Option<Arc<Extension>>,
}

impl Changes {
    pub(crate) fn new(changes: &[Change], extension: Option<Arc<Extension>>) -> Self {
        Self { json: serde_json::to_vec(changes).expect("a change is plain data"), extension }
    }

    pub(crate) fn entry(&self) -> Catalog<'_> {
        let artifact = self.extension.as_ref().map(|extension| extension.library.artifact());
        Catalog { changes: &self.json, attachment: artifact.map_or(&[], |it| it.bytes()) }
    }
}

/// The changes that make the stored settings.
pub(crate) fn of_settings(node: &Node) -> Changes {
    let change = |(key, value): (&str, f64)| Change::Setting {
        key: key.into(),
        value: Some(value.to_string()),
    };
    Changes::new(&node.settings.lock().stored().map(change).collect::<Vec<_>>(), None)
}

/// The changes that make a tenant, its tokens and its extensions.
pub(crate) fn of_tenant(node: &Node, tenant: &Tenant) -> impl Iterator<Item = Changes> + use<> {
    let mut own = vec![Change::Tenant(tenant.head())];
    own.extend(node.registry.read().tokens(tenant).cloned().map(Change::Token));
    let id = tenant.id().0;
    let install = move |extension: Arc<Extension>| {
        let name = extension.manifest().name.clone();
        Changes::new(&[Change::Extension { tenant: id, name }], Some(extension))
    };
    std::iter::once(Changes::new(&own, None)).chain(tenant.extensions().into_iter().map(install))
}
