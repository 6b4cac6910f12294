//! The typed client: one method for each function of the extension.

use std::ops::RangeInclusive;

use splinter_client::{Client, ErrorKind, Replace, Result};

use crate::{Assoc, EXTENSION, NewAssoc, Object, Suggestion};

/// A tenant's social graph. Each method that is named after a function is one transaction.
///
/// ```no_run
/// # async fn example() -> splinter_client::Result<()> {
/// const FOLLOWS: u32 = 0;
/// let tao = splinter_tao::Tao::new(splinter_client::Client::connect("127.0.0.1:7450").await?);
/// tao.ensure_installed().await?;
/// tao.assoc_add(1, FOLLOWS, 2, None, b"").await?;
/// assert_eq!(tao.assoc_count(1, FOLLOWS).await?, 1);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Tao {
    client: Client,
}

impl Tao {
    /// The graph of `client`'s tenant. Calls have that handle's placement and timeout.
    pub fn new(client: Client) -> Self {
        Self { client }
    }

    /// Installs the extension if the tenant has none named `tao`, and tells whether it did.
    ///
    /// Only installing takes the right to install, and an installed version is never replaced.
    pub async fn ensure_installed(&self) -> Result<bool> {
        match self.get_inverse(0).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.client.install(EXTENSION, Replace::Never).await
            }
            probe => probe.map(|_| false),
        }
    }

    /// Stores an object under a new id, and returns the id.
    pub async fn obj_add(&self, otype: u32, data: &[u8]) -> Result<u64> {
        self.client.invoke("tao.obj_add", (otype, data)).await
    }

    /// Stores an object under `id`, in place of any that is there.
    pub async fn obj_put(&self, id: u64, otype: u32, data: &[u8]) -> Result<()> {
        self.client.invoke("tao.obj_put", (id, otype, data)).await
    }

    /// Reads an object.
    pub async fn obj_get(&self, id: u64) -> Result<Option<Object>> {
        self.client.invoke("tao.obj_get", id).await
    }

    /// Replaces an object's data, and tells whether there is such an object.
    pub async fn obj_update(&self, id: u64, data: &[u8]) -> Result<bool> {
        self.client.invoke("tao.obj_update", (id, data)).await
    }

    /// Removes an object, but not its associations, and tells whether it was there.
    pub async fn obj_delete(&self, id: u64) -> Result<bool> {
        self.client.invoke("tao.obj_delete", id).await
    }

    /// Makes two types each other's inverse, or a type its own. `None` ends the pairing.
    pub async fn set_inverse(&self, atype: u32, inverse: Option<u32>) -> Result<()> {
        self.client.invoke("tao.set_inverse", (atype, inverse)).await
    }

    /// The inverse of a type, if it has one.
    pub async fn get_inverse(&self, atype: u32) -> Result<Option<u32>> {
        self.client.invoke("tao.get_inverse", atype).await
    }

    /// Adds or overwrites an association and its inverse, and tells whether it is new.
    ///
    /// Without a time it gets the server's, in seconds since the Unix epoch.
    pub async fn assoc_add(
        &self,
        id1: u64,
        atype: u32,
        id2: u64,
        time: Option<u64>,
        data: &[u8],
    ) -> Result<bool> {
        self.client.invoke("tao.assoc_add", (id1, atype, id2, time, data)).await
    }

    /// Adds up to [`BATCH_LEN_MAX`](crate::BATCH_LEN_MAX) associations in order, and returns how
    /// many are new.
    pub async fn assoc_add_many(&self, atype: u32, assocs: &[NewAssoc]) -> Result<u64> {
        self.client.invoke("tao.assoc_add_many", (atype, assocs)).await
    }

    /// Removes an association and its inverse, and tells whether it was there.
    pub async fn assoc_delete(&self, id1: u64, atype: u32, id2: u64) -> Result<bool> {
        self.client.invoke("tao.assoc_delete", (id1, atype, id2)).await
    }

    /// Moves an association to another type, and tells whether it was there.
    pub async fn assoc_change_type(
        &self,
        id1: u64,
        atype: u32,
        id2: u64,
        new_type: u32,
    ) -> Result<bool> {
        self.client.invoke("tao.assoc_change_type", (id1, atype, id2, new_type)).await
    }

    /// The associations to any of `id2s`, newest first; with `times`, only those within it.
    pub async fn assoc_get(
        &self,
        id1: u64,
        atype: u32,
        id2s: &[u64],
        times: Option<RangeInclusive<u64>>,
    ) -> Result<Vec<Assoc>> {
        let (low, high) = times.map(RangeInclusive::into_inner).unzip();
        self.client.invoke("tao.assoc_get", (id1, atype, id2s, high, low)).await
    }

    /// The length of a list.
    pub async fn assoc_count(&self, id1: u64, atype: u32) -> Result<u64> {
        self.client.invoke("tao.assoc_count", (id1, atype)).await
    }

    /// Up to `limit` associations from position `pos` on, and no more than
    /// [`QUERY_LEN_MAX`](crate::QUERY_LEN_MAX). The newest is at position 0.
    pub async fn assoc_range(
        &self,
        id1: u64,
        atype: u32,
        pos: u64,
        limit: u64,
    ) -> Result<Vec<Assoc>> {
        self.client.invoke("tao.assoc_range", (id1, atype, pos, limit)).await
    }

    /// The newest `limit` associations within `times`, and no more than
    /// [`QUERY_LEN_MAX`](crate::QUERY_LEN_MAX).
    pub async fn assoc_time_range(
        &self,
        id1: u64,
        atype: u32,
        times: RangeInclusive<u64>,
        limit: u64,
    ) -> Result<Vec<Assoc>> {
        let (low, high) = times.into_inner();
        self.client.invoke("tao.assoc_time_range", (id1, atype, high, low, limit)).await
    }

    /// Up to `limit` friends of friends who are not friends yet: most mutual friends first, then
    /// smaller id first.
    pub async fn suggest_friends(
        &self,
        id: u64,
        atype: u32,
        limit: u64,
    ) -> Result<Vec<Suggestion>> {
        self.client.invoke("tao.suggest_friends", (id, atype, limit)).await
    }
}
