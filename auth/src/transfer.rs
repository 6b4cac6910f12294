//! Moves many ready-made hashes into the store, and out of it.

use std::collections::BTreeMap;

use splinter_client::Result;

use crate::record::{Record, USERS_TABLE};
use crate::{Auth, BATCH_LEN_MAX, Existing, Imported, name};

/// Why [`Auth::export`] failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ExportError {
    /// The store did not give the records.
    #[error(transparent)]
    Store(#[from] splinter_client::Error),
    /// The record with this key is not a user's name and a hash.
    #[error("the record {0:?} of {USERS_TABLE} is damaged")]
    Unreadable(String),
}

impl Auth {
    /// Stores bcrypt hashes as they are, by user, which takes no hashing.
    ///
    /// Each [`BATCH_LEN_MAX`] users are one transaction, after which `progress` gets the number
    /// that are behind. After an error the earlier batches stay, and the import can be repeated.
    pub async fn import(
        &self,
        hashes: &BTreeMap<String, String>,
        existing: Existing,
        mut progress: impl FnMut(u64),
    ) -> Result<Imported> {
        let (mut rest, mut total) = (hashes.iter(), Imported::default());
        while rest.len() > 0 {
            let batch: BTreeMap<_, _> = rest.by_ref().take(BATCH_LEN_MAX).collect();
            let permit = if existing == Existing::Keep { None } else { Some(self.permit().await?) };
            let done: Imported =
                self.client.invoke("auth.import", (batch, existing, permit)).await?;
            total.added += done.added;
            total.replaced += done.replaced;
            total.kept += done.kept;
            total.unchanged += done.unchanged;
            progress((hashes.len() - rest.len()) as u64);
        }
        Ok(total)
    }

    /// Every user's hash. This is a scan, so it takes the right to read, and is no snapshot.
    pub async fn export(&self) -> Result<BTreeMap<String, String>, ExportError> {
        let (mut scan, mut hashes) = (self.client.scan(USERS_TABLE), BTreeMap::new());
        while let Some((key, value)) = scan.next().await? {
            match (str::from_utf8(&key), Record::parse(&value)) {
                (Ok(user), Some(record)) if name::validate(user).is_ok() => {
                    hashes.insert(user.into(), record.hash.to_string())
                }
                _ => return Err(ExportError::Unreadable(String::from_utf8_lossy(&key).into())),
            };
        }
        Ok(hashes)
    }
}
