//! The small values that messages are made of.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Malformed, Put, Reader, Take};

/// Names a call across every resend, pushback, retry and commit. The client counts them from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CallId(pub u64);

/// Names one of a connection's sessions, each of which belongs to one tenant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct SessionId(pub u32);

/// The version of a record. A key never has the same one twice within a history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u64);

/// A random number that changes whenever a tenant's past versions may have been forgotten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HistoryId(pub u64);

impl Put for CallId {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
    }
}

impl Take<'_> for CallId {
    #[inline]
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.field().map(Self)
    }
}

impl Put for Version {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        self.0.to_le_bytes().put(out);
    }
}

impl Take<'_> for Version {
    #[inline]
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.field().map(|bytes| Self(u64::from_le_bytes(bytes)))
    }
}

impl Put for HistoryId {
    fn put(&self, out: &mut Vec<u8>) {
        Version(self.0).put(out);
    }
}

impl Take<'_> for HistoryId {
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.field().map(|Version(number)| Self(number))
    }
}

/// Where calls run. It changes their cost, and never their results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Placement {
    /// A cheap call on the server, and a heavy one on the side that would finish it first.
    #[default]
    Auto = 0,
    /// On the server until the overload trigger of the ASFP paper fires.
    Asfp = 1,
    /// Always on the server.
    Server = 2,
    /// On the client, with remote gets, whenever the client may and can run the function.
    Client = 3,
}

impl Placement {
    /// Every placement.
    pub const ALL: &[Self] = &[Self::Server, Self::Client, Self::Asfp, Self::Auto];

    /// The name used on the command line and in JSON.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Asfp => "asfp",
            Self::Server => "server",
            Self::Client => "client",
        }
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Placement {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.iter().copied().find(|placement| placement.name() == name);
        let names = || Vec::from_iter(Self::ALL.iter().map(|it| it.name())).join(", ");
        known.ok_or_else(|| format!("{name:?} is no placement; use one of {}", names()))
    }
}

impl Put for Placement {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        out.push(*self as u8);
    }
}

impl Take<'_> for Placement {
    /// A policy that this release does not know leaves the call on the server, which is always
    /// correct.
    #[inline]
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let [number] = reader.field()?;
        let known = Self::ALL.iter().find(|it| **it as u8 == number && **it != Self::Client);
        Ok(known.copied().unwrap_or(Self::Server))
    }
}

/// What a session may do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Rights(u32);

impl Rights {
    /// Nothing.
    pub const NONE: Self = Self(0);
    /// Call functions.
    pub const INVOKE: Self = Self(1);
    /// Get and scan.
    pub const READ: Self = Self(1 << 1);
    /// Put and delete.
    pub const WRITE: Self = Self(1 << 2);
    /// Install and remove extensions.
    pub const INSTALL: Self = Self(1 << 3);
    /// Manage the tenant's tokens.
    pub const ADMINISTER: Self = Self(1 << 4);
    /// Manage the whole server. No tenant's token has this.
    pub const OPERATE: Self = Self(1 << 5);
    /// Pull tenants. Only another server of the cluster has this.
    pub const PEER: Self = Self(1 << 6);
    /// Install and remove WebAssembly extensions. [`Self::INSTALL`] includes it.
    pub const INSTALL_WASM: Self = Self(1 << 7);
    /// What an application needs.
    pub const APPLICATION: Self = Self::INVOKE.and(Self::READ).and(Self::WRITE);
    /// What the operator has.
    pub const ALL: Self =
        Self::APPLICATION.and(Self::INSTALL).and(Self::ADMINISTER).and(Self::OPERATE);

    const NAMES: [(Self, &str); 8] = [
        (Self::INVOKE, "invoke"),
        (Self::READ, "read"),
        (Self::WRITE, "write"),
        (Self::INSTALL, "install"),
        (Self::INSTALL_WASM, "install-wasm"),
        (Self::ADMINISTER, "administer"),
        (Self::OPERATE, "operate"),
        (Self::PEER, "act as a server"),
    ];

    /// Both sets of rights.
    pub const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether these include all of `needed`.
    #[inline]
    pub const fn allow(self, needed: Self) -> bool {
        let implied = if self.0 & Self::INSTALL.0 == 0 { 0 } else { Self::INSTALL_WASM.0 };
        (self.0 | implied) & needed.0 == needed.0
    }

    /// What it takes to run a function on a client, where its reads and writes are plain ones.
    pub const fn to_run_on_client(read_only: bool) -> Self {
        if read_only { Self::INVOKE.and(Self::READ) } else { Self::APPLICATION }
    }

    /// The name of each right in the set.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        Self::NAMES
            .into_iter()
            .filter(move |(right, _)| self.0 & right.0 != 0)
            .map(|(_, name)| name)
    }
}

impl fmt::Display for Rights {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.names().collect::<Vec<_>>().join(","))
    }
}

impl FromStr for Rights {
    type Err = String;

    /// Reads a list with commas of the rights that a tenant's token can have.
    fn from_str(list: &str) -> Result<Self, String> {
        list.split(',').map(str::trim).try_fold(Self::NONE, |rights, name| {
            match Self::NAMES.iter().find(|(_, known)| *known == name) {
                Some(&(right, _)) if right != Self::OPERATE && right != Self::PEER => {
                    Ok(rights.and(right))
                }
                _ => Err(format!(
                    "{name:?} is no right; use invoke, read, write, install, install-wasm or administer"
                )),
            }
        })
    }
}

impl Put for Rights {
    fn put(&self, out: &mut Vec<u8>) {
        self.0.put(out);
    }
}

impl Take<'_> for Rights {
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.field().map(Self)
    }
}
