//! What etcd holds of a cluster, as this server last heard it. `docs/files.md` has the format.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::etcd::{Item, Swap};
use super::group::Roster;
use crate::catalog::StoredToken;

const FORMAT: u32 = 1;

const INFO_KEY: &str = "charter";
const GROUPS: &str = "servers/";
const REMOVED: &str = "removed/";
const TENANTS: &str = "tenants/";

/// What the first server lays down.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ClusterInfo {
    pub(super) cluster: u64,
    pub(super) secret: [u8; 32],
    /// Its servers have no admin token.
    pub(super) is_open: bool,
    /// They have data directories. A move to one without would lose what had been promised.
    pub(super) is_durable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Group {
    pub(super) id: u64,
    /// Its primary's.
    pub(super) address: String,
    pub(super) is_draining: bool,
    /// None if it has only ever had one server, of its own name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) roster: Option<Roster>,
}

impl Group {
    pub(super) fn roster(&self, name: &str) -> Roster {
        self.roster.clone().unwrap_or_else(|| Roster::of(name, &self.address, 0))
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = &String> {
        let seats = self.roster.iter().flat_map(|roster| roster.servers.values());
        seats.map(|seat| &seat.address).chain(self.roster.is_none().then_some(&self.address))
    }
}

/// Who owns a tenant, and who may use it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Assignment {
    pub(super) uid: u64,
    pub(super) view: u64,
    pub(super) owner: String,
    pub(super) moving: Option<Move>,
    /// In the order of their ids. Each has 0 for its tenant, whose id differs from server to server.
    pub(super) tokens: Vec<StoredToken>,
    /// The owner has yet to make it.
    pub(super) is_new: bool,
    /// The assignment stays until no server has a copy.
    pub(super) is_removed: bool,
    /// Why the last move was called off.
    pub(super) failure: Option<String>,
}

/// How far a move has come, and the server in it that is not the owner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Move {
    OfferedTo(String),
    PullingFrom(String),
    /// That has yet to drop its copy.
    PulledFrom(String),
}

impl Assignment {
    /// The server in its move that is not the owner.
    pub(super) fn other(&self) -> Option<&str> {
        let (Move::OfferedTo(other) | Move::PullingFrom(other) | Move::PulledFrom(other)) =
            self.moving.as_ref()?;
        Some(other)
    }

    /// The source and the target of its move.
    pub(super) fn parties(&self) -> Option<(&str, &str)> {
        Some(match self.moving.as_ref()? {
            Move::OfferedTo(target) => (&self.owner, target),
            Move::PullingFrom(source) | Move::PulledFrom(source) => (source, &self.owner),
        })
    }

    /// The server that has it once no move is under way.
    pub(super) fn destination(&self) -> &str {
        self.parties().map_or(&self.owner, |(_, target)| target)
    }

    pub(super) fn involves(&self, server: &str) -> bool {
        self.owner == server || self.other() == Some(server)
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Default)]
pub(super) struct Directory {
    /// 0 until it has been loaded.
    pub(super) revision: i64,
    /// The last revision that concerned the cluster. Another server's watch may never get further.
    pub(super) last_change: i64,
    /// Why it is not being kept up to date.
    pub(super) trouble: Option<String>,
    pub(super) info: Option<ClusterInfo>,
    pub(super) groups: BTreeMap<String, Group>,
    pub(super) tenants: BTreeMap<String, Assignment>,
    /// The tenant of each token's id.
    holders: BTreeMap<String, String>,
    revisions: BTreeMap<String, i64>,
    /// Nothing is concluded while there are any: what seems missing may be one of these.
    unreadable: BTreeSet<String>,
}

impl Directory {
    pub(super) fn is_whole(&self) -> bool {
        self.revision > 0 && self.unreadable.is_empty()
    }

    /// Why nothing in etcd can be changed from here just now.
    pub(super) fn obstacle(&self) -> Option<String> {
        let unreadable =
            |key| format!("etcd's key {key:?} is damaged, or from a later release of Splinter");
        let silent = || (self.revision == 0).then(|| "etcd has not answered yet".into());
        self.trouble.clone().or(self.unreadable.first().map(unreadable)).or_else(silent)
    }

    pub(super) fn revision_of(&self, key: &str) -> i64 {
        self.revisions.get(key).copied().unwrap_or(0)
    }

    /// Whether the server with this id has been removed from the cluster.
    pub(super) fn has_removed(&self, id: u64) -> bool {
        self.revision_of(&format!("{REMOVED}{id}")) > 0
    }

    pub(super) fn revision_of_group(&self, name: &str) -> i64 {
        self.revision_of(&format!("{GROUPS}{name}"))
    }

    pub(super) fn revision_of_assignment(&self, tenant: &str) -> i64 {
        self.revision_of(&format!("{TENANTS}{tenant}"))
    }

    /// The assignment of a tenant that has not been removed.
    pub(super) fn living(&self, tenant: &str) -> Option<&Assignment> {
        self.tenants.get(tenant).filter(|assignment| !assignment.is_removed)
    }

    /// A token, and its tenant's name.
    pub(super) fn token(&self, id: &str) -> Option<(&str, &StoredToken)> {
        let tenant = self.holders.get(id)?;
        Some((tenant, self.living(tenant)?.tokens.iter().find(|token| token.id == id)?))
    }

    /// Takes a change, and gives the name of the tenant that it concerns.
    pub(super) fn apply(&mut self, Item { key, value, revision }: Item) -> Option<String> {
        (self.revision, self.last_change) =
            (self.revision.max(revision), self.last_change.max(revision));
        self.revisions.remove(&key);
        self.revisions.extend(value.as_ref().map(|_| (key.clone(), revision)));
        if key == INFO_KEY {
            self.info = self.parse(&key, value);
        } else if let Some(name) = key.strip_prefix(GROUPS) {
            self.groups.remove(name);
            let group = self.parse(&key, value);
            self.groups.extend(group.map(|group| (name.into(), group)));
        } else if let Some(name) = key.strip_prefix(TENANTS) {
            for token in
                self.tenants.remove(name).into_iter().flat_map(|assignment| assignment.tokens)
            {
                self.holders.remove(&token.id);
            }
            if let Some(assignment) = self.parse::<Assignment>(&key, value) {
                self.holders
                    .extend(assignment.tokens.iter().map(|token| (token.id.clone(), name.into())));
                self.tenants.insert(name.into(), assignment);
            }
            return Some(name.into());
        }
        None
    }

    fn parse<T: DeserializeOwned>(&mut self, key: &str, value: Option<Vec<u8>>) -> Option<T> {
        self.unreadable.remove(key);
        let parsed =
            serde_json::from_slice::<Versioned<T>>(&value?).ok().filter(|it| it.format == FORMAT);
        self.unreadable.extend(parsed.is_none().then(|| key.into()));
        Some(parsed?.content)
    }
}

/// Changes to the directory, which hold only if what they replace is as it was read.
pub(super) struct Draft<'a> {
    pub(super) directory: &'a Directory,
    pub(super) swap: Swap,
}

impl<'a> Draft<'a> {
    pub(super) fn of(directory: &'a Directory) -> Self {
        let mut draft = Self { directory, swap: Swap::default() };
        draft.rely_on(INFO_KEY.into());
        draft
    }

    fn rely_on(&mut self, key: String) {
        let revision = self.directory.revision_of(&key);
        self.swap.conditions.push((key, revision));
    }

    fn set(&mut self, key: String, content: Option<impl Serialize>) {
        let encode = |content| {
            serde_json::to_vec(&Versioned { format: FORMAT, content }).expect("it is plain data")
        };
        self.rely_on(key.clone());
        self.swap.writes.push((key, content.map(encode)));
    }

    pub(super) fn rely_on_group(&mut self, name: &str) {
        self.rely_on(format!("{GROUPS}{name}"));
    }

    pub(super) fn set_charter(&mut self, info: ClusterInfo) {
        self.set(INFO_KEY.into(), Some(info));
    }

    pub(super) fn set_group(&mut self, name: &str, group: Option<Group>) {
        if self.directory.groups.get(name) != group.as_ref() {
            self.rewrite_group(name, group);
        }
    }

    /// The same, even if that changes only its revision.
    pub(super) fn rewrite_group(&mut self, name: &str, group: Option<Group>) {
        self.set(format!("{GROUPS}{name}"), group);
    }

    /// Its id is kept, so that it cannot come back and claim what it had.
    pub(super) fn remove_group(&mut self, name: &str) {
        if let Some(group) = self.directory.groups.get(name) {
            self.set(format!("{REMOVED}{}", group.id), Some(group));
            self.set_group(name, None);
        }
    }

    pub(super) fn set_assignment(&mut self, tenant: &str, assignment: Option<Assignment>) {
        if self.directory.tenants.get(tenant) != assignment.as_ref() {
            self.set(format!("{TENANTS}{tenant}"), assignment);
        }
    }
}
