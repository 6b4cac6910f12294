//! The tenants and their tokens, and who a new session is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use slab::Slab;
use splinter_storage::entry::TenantId;
use splinter_wire::{DEFAULT_TENANT, ErrorKind, Failure, Rights};

use crate::catalog::StoredToken;
use crate::tenant::Tenant;

/// A secret is `spl_ID_RANDOM`. The prefix lets scanners recognise one that has leaked.
const SECRET_PREFIX: &str = "spl_";

const TOKENS_PER_TENANT_MAX: usize = 256;

pub(crate) struct Token {
    stored: StoredToken,
    is_revoked: AtomicBool,
}

impl Token {
    #[inline]
    pub(crate) fn is_revoked(&self) -> bool {
        self.is_revoked.load(Acquire)
    }
}

/// Who a session is, and what it may do.
#[derive(Clone)]
pub(crate) struct Identity {
    pub(crate) tenant: Arc<Tenant>,
    pub(crate) rights: Rights,
    token: Option<Arc<Token>>,
}

impl Identity {
    /// Whether its tenant and its token still exist.
    #[inline]
    pub(crate) fn is_valid(&self) -> bool {
        !self.tenant.is_removed() && !self.token.as_deref().is_some_and(Token::is_revoked)
    }

    /// Passes if the session is still valid, and has the rights.
    #[inline]
    pub(crate) fn require(&self, needed: Rights) -> Result<(), Failure> {
        if self.is_valid() && self.rights.allow(needed) {
            Ok(())
        } else {
            Err(self.refusal(needed))
        }
    }

    #[cold]
    fn refusal(&self, needed: Rights) -> Failure {
        if !self.is_valid() {
            return ended_session();
        }
        let message = match needed {
            Rights::OPERATE => "only the operator may do this, with the admin token".into(),
            _ => {
                format!("this needs the right to {needed}, and the token has only {}", self.rights)
            }
        };
        Failure::new(ErrorKind::Denied, message)
    }
}

/// The answer to a request in a session that is not open, or no longer.
pub(crate) fn ended_session() -> Failure {
    let message = "the session is not open: its token was revoked, or its tenant removed";
    Failure::new(ErrorKind::Unauthenticated, message)
}

#[derive(Default)]
pub(crate) struct Registry {
    admin_token: Option<blake3::Hash>,
    tenants: BTreeMap<Box<str>, Arc<Tenant>>,
    by_id: BTreeMap<u64, Arc<Tenant>>,
    highest_id: u64,
    indexes: Slab<()>,
    tokens: BTreeMap<String, Arc<Token>>,
}

impl Registry {
    pub(crate) fn new(admin_token: Option<blake3::Hash>) -> Self {
        Self { admin_token, ..Self::default() }
    }

    /// Finds out who presents `secret`. Comparing BLAKE3 hashes takes constant time.
    pub(crate) fn authenticate(&self, tenant: &str, secret: &str) -> Result<Identity, Failure> {
        let hash = blake3::hash(secret.as_bytes());
        if self.admin_token.map_or(secret.is_empty(), |admin| admin == hash) {
            let tenant = self.tenant(if tenant.is_empty() { DEFAULT_TENANT } else { tenant })?;
            return Ok(Identity { tenant, rights: Rights::ALL, token: None });
        }
        let id = secret.strip_prefix(SECRET_PREFIX).and_then(|rest| rest.split_once('_'));
        let token = id.and_then(|(id, _)| self.tokens.get(id));
        let token = token.filter(|token| hash == token.stored.secret_hash);
        let Some((token, owner)) =
            token.and_then(|it| Some((it, self.by_id.get(&it.stored.tenant)?)))
        else {
            let message = match secret {
                "" => "this server needs a token",
                _ => "the token is not one of this server's, or it was revoked",
            };
            return Err(Failure::new(ErrorKind::Unauthenticated, message));
        };
        if !tenant.is_empty() && tenant != &*owner.name {
            let message =
                format!("the token belongs to the tenant {:?}, not {tenant:?}", owner.name);
            return Err(Failure::new(ErrorKind::Denied, message));
        }
        Ok(Identity {
            tenant: owner.clone(),
            rights: token.stored.rights,
            token: Some(token.clone()),
        })
    }

    pub(crate) fn tenant(&self, name: &str) -> Result<Arc<Tenant>, Failure> {
        self.tenants.get(name).cloned().ok_or_else(|| {
            let message = format!("there is no tenant {name:?}; `splinter tenant add` makes one");
            Failure::new(ErrorKind::NotFound, message)
        })
    }

    pub(crate) fn tenants(&self) -> impl ExactSizeIterator<Item = &Arc<Tenant>> {
        self.tenants.values()
    }

    pub(crate) fn oldest_first(&self) -> impl Iterator<Item = &Arc<Tenant>> {
        self.by_id.values()
    }

    pub(crate) fn tenant_by_id(&self, id: u64) -> Option<&Arc<Tenant>> {
        self.by_id.get(&id)
    }

    /// Passes if there can be a new tenant of this name.
    pub(crate) fn check_new_tenant(&self, name: &str) -> Result<(), Failure> {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if !name.starts_with(|first: char| first.is_ascii_alphanumeric())
            || name.len() > 64
            || !name.bytes().all(is_allowed)
        {
            let message = "a tenant's name has 1 to 64 letters, digits, '-', '_' or '.', and begins with a letter or a digit";
            return Err(Failure::new(ErrorKind::Invalid, message));
        }
        if self.tenants.contains_key(name) {
            let message = format!("the tenant {name:?} exists already");
            return Err(Failure::new(ErrorKind::Exists, message));
        }
        Ok(())
    }

    /// An id that no tenant has had since the server started.
    pub(crate) fn unused_id(&self) -> TenantId {
        TenantId(self.highest_id + 1)
    }

    /// Adds the tenant that `make` builds around a free index.
    pub(crate) fn add_tenant(&mut self, make: impl FnOnce(usize) -> Tenant) -> Arc<Tenant> {
        let tenant = Arc::new(make(self.indexes.insert(())));
        self.highest_id = self.highest_id.max(tenant.id().0);
        self.tenants.insert(tenant.name.clone(), tenant.clone());
        self.by_id.insert(tenant.id().0, tenant.clone());
        tenant
    }

    pub(crate) fn remove_tenant(&mut self, id: u64) -> Option<Arc<Tenant>> {
        let tenant = self.by_id.remove(&id)?;
        tenant.mark_removed();
        self.tenants.remove(&tenant.name);
        self.indexes.remove(tenant.index);
        self.tokens.retain(|_, token| token.stored.tenant != id);
        Some(tenant)
    }

    pub(crate) fn tokens(&self, tenant: &Tenant) -> impl Iterator<Item = &StoredToken> + use<'_> {
        let id = tenant.id().0;
        self.tokens.values().map(|token| &token.stored).filter(move |token| token.tenant == id)
    }

    /// Passes if the tenant can have another token.
    pub(crate) fn check_new_token(&self, tenant: &Tenant) -> Result<(), Failure> {
        if self.tokens(tenant).count() < TOKENS_PER_TENANT_MAX {
            return Ok(());
        }
        let message =
            format!("a tenant can have at most {TOKENS_PER_TENANT_MAX} tokens; revoke one");
        Err(Failure::new(ErrorKind::Limit, message))
    }

    pub(crate) fn add_token(&mut self, stored: StoredToken) {
        let token = Token { stored, is_revoked: AtomicBool::new(false) };
        self.tokens.insert(token.stored.id.clone(), Arc::new(token));
    }

    /// Passes if `identity` may manage the token. Another tenant's looks like none at all.
    pub(crate) fn check_token(&self, identity: &Identity, id: &str) -> Result<(), Failure> {
        let is_theirs = |token: &Arc<Token>| {
            identity.rights.allow(Rights::OPERATE) || token.stored.tenant == identity.tenant.id().0
        };
        if self.tokens.get(id).is_some_and(is_theirs) {
            return Ok(());
        }
        let message = "there is no token with that id; `splinter token list` shows the ids";
        Err(Failure::new(ErrorKind::NotFound, message))
    }

    pub(crate) fn revoke_token(&mut self, id: &str) {
        self.tokens.remove(id).inspect(|token| token.is_revoked.store(true, Release));
    }
}

/// The id and the secret of a new token.
pub(crate) fn mint(random: [u8; 28]) -> (String, String) {
    let digits: String = random.iter().map(|byte| format!("{byte:02x}")).collect();
    let (id, rest) = digits.split_at(16);
    (id.into(), format!("{SECRET_PREFIX}{id}_{rest}"))
}
