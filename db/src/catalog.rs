//! The catalog as files hold it: tenants, tokens, extensions and settings.
//!
//! These types are part of the file format, and so are kept apart from those of the wire.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use splinter_storage::entry::{Catalog, TenantId};
use splinter_wire::{HistoryId, Rights};

use crate::cluster::{Custody, Membership};
use crate::extension::Extension;
use crate::node::Node;
use crate::tenant::Tenant;

/// What is so from now on. Applying one twice does no harm.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "snake_case")]
pub(crate) enum Change {
    /// Adds a tenant, or changes its history, its quota or its custody.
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
    /// Adds the attached sessions, which another server has handed over.
    Sessions {
        tenant: u64,
    },
    Membership(Membership),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TenantHead {
    pub(crate) id: u64,
    pub(crate) name: String,
    pub(crate) history: u64,
    pub(crate) quota_bytes: Option<u64>,
    /// None outside a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) custody: Option<Custody>,
}

impl TenantHead {
    pub(crate) fn new(id: TenantId, name: &str, history: HistoryId) -> Self {
        Self { id: id.0, name: name.into(), history: history.0, quota_bytes: None, custody: None }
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

/// What one of some changes needs beside its fields.
#[derive(Clone)]
pub(crate) enum Attachment {
    None,
    Extension(Arc<Extension>),
    Sessions(Arc<[u8]>),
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
        let attachment = match &self.attachment {
            Attachment::None => &[],
            Attachment::Extension(extension) => extension.library.artifact().bytes(),
            Attachment::Sessions(entries) => entries,
        };
        Catalog { changes: &self.json, attachment }
    }
}

/// The changes that make the stored settings, and the server's place in a cluster.
pub(crate) fn of_server(node: &Node) -> Changes {
    let change = |(key, value): (&str, f64)| Change::Setting {
        key: key.into(),
        value: Some(value.to_string()),
    };
    let mut changes: Vec<_> = node.settings.lock().stored().map(change).collect();
    changes.extend(node.cluster.as_ref().and_then(|it| it.membership()).map(Change::Membership));
    Changes::new(&changes, Attachment::None)
}

/// The changes that make a tenant, its tokens and its extensions.
pub(crate) fn of_tenant(node: &Node, tenant: &Tenant) -> impl Iterator<Item = Changes> + use<> {
    let mut own = vec![Change::Tenant(tenant.head())];
    own.extend(node.registry.read().tokens(tenant).cloned().map(Change::Token));
    let id = tenant.id().0;
    let install = move |extension: Arc<Extension>| {
        let name = extension.manifest().name.clone();
        Changes::new(&[Change::Extension { tenant: id, name }], Attachment::Extension(extension))
    };
    std::iter::once(Changes::new(&own, Attachment::None))
        .chain(tenant.extensions().into_iter().map(install))
}
