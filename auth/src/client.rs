//! The typed client: one method for each function of the extension.

use std::time::Duration;

use splinter_client::{Client, ErrorKind, Replace, Result};

use crate::record::PERMITS_TABLE;
use crate::{CHECK, COST_DEFAULT, EXTENSION, SALT_BYTES};

/// How long the permit of a call that failed stays in the store.
const PERMIT_LIFETIME: Duration = Duration::from_secs(600);

/// A tenant's users. Each method that is named after a function is one transaction.
///
/// A new password has 1 to 72 bytes and no NUL; any other is refused with
/// [`CODE_BAD_PASSWORD`](crate::CODE_BAD_PASSWORD). Its salt comes from the operating system, and
/// the methods that set one panic if that has no randomness to give.
///
/// A token with only `invoke` can check, add and change. To replace or remove a user without their
/// password, it also needs `write`.
///
/// ```no_run
/// # async fn example() -> splinter_client::Result<()> {
/// let auth = splinter_auth::Auth::new(splinter_client::Client::connect("127.0.0.1:7450").await?);
/// auth.ensure_installed().await?;
/// auth.add("ada", "correct horse").await?;
/// assert!(auth.check("ada", "correct horse").await?);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Auth {
    pub(crate) client: Client,
    cost: u32,
}

impl Auth {
    /// The users of `client`'s tenant. Calls have that handle's placement and timeout.
    pub fn new(client: Client) -> Self {
        Self { client, cost: COST_DEFAULT }
    }

    /// A handle whose new hashes have another cost, from [`COST_MIN`](crate::COST_MIN) to
    /// [`COST_MAX`](crate::COST_MAX). Each step doubles the work.
    #[must_use]
    pub fn with_cost(&self, cost: u32) -> Self {
        Self { client: self.client.clone(), cost }
    }

    /// Installs the extension if the tenant has none named `auth`, and tells whether it did.
    ///
    /// Only installing takes the right to install, and an installed version is never replaced.
    pub async fn ensure_installed(&self) -> Result<bool> {
        match self.count().await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.client.install(EXTENSION, Replace::Never).await
            }
            probe => probe.map(|_| false),
        }
    }

    /// Whether this is the user's password. An unknown user gives `false`, after the same work as
    /// a wrong password.
    pub async fn check(&self, user: &str, password: impl AsRef<[u8]>) -> Result<bool> {
        self.client.invoke(CHECK, (user, password.as_ref())).await
    }

    /// Adds a user, and tells whether the name was free. If it was not, nothing changes.
    pub async fn add(&self, user: &str, password: impl AsRef<[u8]>) -> Result<bool> {
        self.client.invoke("auth.add", (user, password.as_ref(), &salt()[..], self.cost)).await
    }

    /// Sets a new password if `current` is the user's, and tells whether it was.
    pub async fn change(
        &self,
        user: &str,
        current: impl AsRef<[u8]>,
        password: impl AsRef<[u8]>,
    ) -> Result<bool> {
        let arguments = (user, current.as_ref(), password.as_ref(), &salt()[..], self.cost);
        self.client.invoke("auth.change", arguments).await
    }

    /// Sets a new password without the current one, and tells whether there is such a user.
    pub async fn reset(&self, user: &str, password: impl AsRef<[u8]>) -> Result<bool> {
        let arguments = (user, password.as_ref(), &salt()[..], self.cost, self.permit().await?);
        self.client.invoke("auth.reset", arguments).await
    }

    /// Removes a user, and tells whether there was one.
    pub async fn remove(&self, user: &str) -> Result<bool> {
        self.client.invoke("auth.remove", (user, self.permit().await?)).await
    }

    /// The number of users.
    pub async fn count(&self) -> Result<u64> {
        self.client.invoke("auth.count", ()).await
    }

    /// Shows one call that this token may write. Nobody else can guess the key.
    pub(crate) async fn permit(&self) -> Result<String> {
        let key = format!("{:032x}", u128::from_le_bytes(salt()));
        self.client.put_for(PERMITS_TABLE, key.as_str(), [], PERMIT_LIFETIME).await?;
        Ok(key)
    }
}

fn salt() -> [u8; SALT_BYTES] {
    let mut salt = [0; SALT_BYTES];
    getrandom::fill(&mut salt).expect("the operating system gives random bytes");
    salt
}
