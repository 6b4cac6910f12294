//! The tenants and their tokens, and who a new session is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use slab::Slab;
use splinter_log::entry::TenantId;
use splinter_wire::{DEFAULT_TENANT, ErrorKind, Failure, NO_TENANT, Rights};

use crate::catalog::{Revoked, StoredToken};
use crate::tenant::Tenant;

/// A secret is `spl_ID_RANDOM`. The prefix lets scanners recognise one that has leaked.
const SECRET_PREFIX: &str = "spl_";

const TOKENS_PER_TENANT_MAX: usize = 256;

/// What an open server tells another local user who has no token.
pub(crate) const OTHER_USER: &str = "without a token this server lets in only the user who runs it, and root; \
     one of them can make you a token with `splinter token add`, to give in SPLINTER_TOKEN or as a \
     Redis password";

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
    /// The view in which the session was opened.
    view: u64,
}

impl Identity {
    fn new(tenant: Arc<Tenant>, rights: Rights, token: Option<Arc<Token>>) -> Self {
        // Nobody is valid in the view of a store that is fenced.
        Self { view: tenant.store.view().max(1), tenant, rights, token }
    }

    /// Whether its tenant is still served here, and its token still exists.
    #[inline]
    pub(crate) fn is_valid(&self) -> bool {
        self.tenant.store.view() == self.view && !self.has_ended()
    }

    #[inline]
    fn has_ended(&self) -> bool {
        self.tenant.is_removed() || self.token.as_deref().is_some_and(Token::is_revoked)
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
        if self.has_ended() && self.tenant.store.is_open() {
            return ended_session();
        }
        if self.rights.allow(needed) || !self.is_valid() {
            return self.tenant.store.moved();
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
    pub(crate) revoked: Revoked,
    /// In a cluster, stands for a tenant in the sessions that have none. It holds nothing.
    lobby: Option<Arc<Tenant>>,
}

impl Registry {
    pub(crate) fn new(admin_token: Option<blake3::Hash>) -> Self {
        Self { admin_token, ..Self::default() }
    }

    /// Finds out who presents `secret`. Comparing BLAKE3 hashes takes constant time.
    pub(crate) fn authenticate(&self, tenant: &str, secret: &str) -> Result<Identity, Failure> {
        let (hash, is_operator) = (blake3::hash(secret.as_bytes()), self.is_operator(secret));
        if is_operator && tenant == NO_TENANT && self.lobby.is_some() {
            return Ok(self.in_lobby(Rights::OPERATE.and(Rights::ADMINISTER)));
        }
        let tenant = if tenant == NO_TENANT { "" } else { tenant };
        if is_operator {
            let tenant = self.tenant(if tenant.is_empty() { DEFAULT_TENANT } else { tenant })?;
            return Ok(Identity::new(tenant, Rights::ALL, None));
        }
        let token = id_in(secret).and_then(|id| self.tokens.get(id));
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
            return Err(wrong_tenant(&owner.name, tenant));
        }
        Ok(Identity::new(owner.clone(), token.stored.rights, Some(token.clone())))
    }

    pub(crate) fn is_operator(&self, secret: &str) -> bool {
        self.admin_token.map_or(secret.is_empty(), |admin| admin == blake3::hash(secret.as_bytes()))
    }

    pub(crate) fn is_open(&self) -> bool {
        self.admin_token.is_none()
    }

    pub(crate) fn add_lobby(&mut self, make: impl FnOnce(usize) -> Tenant) {
        self.lobby = Some(Arc::new(make(self.indexes.insert(()))));
    }

    pub(crate) fn in_lobby(&self, rights: Rights) -> Identity {
        Identity::new(self.lobby.clone().expect("a cluster's server has one"), rights, None)
    }

    pub(crate) fn tenant(&self, name: &str) -> Result<Arc<Tenant>, Failure> {
        self.tenants.get(name).cloned().ok_or_else(|| no_tenant(name))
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
        check_name("tenant", name)?;
        if self.tenants.contains_key(name) { Err(tenant_exists(name)) } else { Ok(()) }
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
        self.revoked.forget(id);
        Some(tenant)
    }

    pub(crate) fn tokens(&self, tenant: &Tenant) -> impl Iterator<Item = &StoredToken> + use<'_> {
        let id = tenant.id().0;
        self.tokens.values().map(|token| &token.stored).filter(move |token| token.tenant == id)
    }

    /// How many tokens all tenants have.
    pub(crate) fn token_count(&self) -> usize {
        self.tokens.len()
    }

    /// Passes if the tenant can have another token.
    pub(crate) fn check_new_token(&self, tenant: &Tenant) -> Result<(), Failure> {
        check_room_for_token(self.tokens(tenant).count())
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
        if self.tokens.get(id).is_some_and(is_theirs) { Ok(()) } else { Err(no_token()) }
    }

    pub(crate) fn revoke_token(&mut self, id: &str) {
        if let Some(token) = self.tokens.remove(id) {
            token.is_revoked.store(true, Release);
            self.revoked.add(token.stored.tenant, [id.into()]);
        }
    }
}

/// Passes if a tenant or a server can have this name.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Failure> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    let begins_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
    if begins_well && name.len() <= 64 && name.bytes().all(is_allowed) {
        return Ok(());
    }
    let message = format!(
        "a {what}'s name has 1 to 64 letters, digits, '-', '_' or '.', and begins with a letter or a digit"
    );
    Err(Failure::new(ErrorKind::Invalid, message))
}

/// Passes if a tenant with this many tokens can have another.
pub(crate) fn check_room_for_token(tokens: usize) -> Result<(), Failure> {
    if tokens < TOKENS_PER_TENANT_MAX {
        return Ok(());
    }
    let message = format!("a tenant can have at most {TOKENS_PER_TENANT_MAX} tokens; revoke one");
    Err(Failure::new(ErrorKind::Limit, message))
}

pub(crate) fn no_tenant(name: &str) -> Failure {
    let message = format!("there is no tenant {name:?}; `splinter tenant add` makes one");
    Failure::new(ErrorKind::NotFound, message)
}

pub(crate) fn tenant_exists(name: &str) -> Failure {
    Failure::new(ErrorKind::Exists, format!("the tenant {name:?} exists already"))
}

pub(crate) fn no_token() -> Failure {
    let message = "there is no token with that id; `splinter token list` shows the ids";
    Failure::new(ErrorKind::NotFound, message)
}

pub(crate) fn wrong_tenant(owner: &str, asked: &str) -> Failure {
    let message = format!("the token belongs to the tenant {owner:?}, not {asked:?}");
    Failure::new(ErrorKind::Denied, message)
}

/// The id of the token that a secret claims to be.
pub(crate) fn id_in(secret: &str) -> Option<&str> {
    Some(secret.strip_prefix(SECRET_PREFIX)?.split_once('_')?.0)
}

/// The id and the secret of a new token.
pub(crate) fn mint(random: [u8; 28]) -> (String, String) {
    let digits: String = random.iter().map(|byte| format!("{byte:02x}")).collect();
    let (id, rest) = digits.split_at(16);
    (id.into(), format!("{SECRET_PREFIX}{id}_{rest}"))
}
