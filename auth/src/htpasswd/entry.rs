//! One line of an htpasswd file.

use crate::hash::{Hash, HashError};
use crate::name;

/// Schemes that are known by how their hashes start.
const SCHEMES: [(&str, &str); 13] = [
    ("$apr1$", "an Apache MD5 hash ($apr1$)"),
    ("$1$", "an MD5 crypt hash ($1$)"),
    ("$5$", "a SHA-256 crypt hash ($5$)"),
    ("$6$", "a SHA-512 crypt hash ($6$)"),
    ("$y$", "a yescrypt hash ($y$)"),
    ("$argon2", "an Argon2 hash"),
    ("$2x$", "a hash from a faulty bcrypt ($2x$)"),
    ("$2$", "a hash from the first bcrypt ($2$)"),
    ("{SHA}", "a SHA-1 hash ({SHA})"),
    ("{SSHA}", "a salted SHA-1 hash ({SSHA})"),
    ("{PLAIN}", "a password in plain text"),
    ("!", "a locked account or a password in plain text"),
    ("*", "a locked account or a password in plain text"),
];

const DES_CRYPT_LEN: usize = 13;
const MD5_HEX_LEN: usize = 32;

pub(super) struct Entry<'a> {
    pub(super) user: &'a str,
    pub(super) hash: &'a str,
    /// Why the hash cannot be imported, although the line is well formed.
    pub(super) obstacle: Option<String>,
}

impl<'a> Entry<'a> {
    /// Gives `None` for a comment or an empty line. No message shows more of a line than the
    /// user's name, since the rest may be a password.
    pub(super) fn parse(line: &'a str) -> Result<Option<Self>, String> {
        if line.is_empty() || line.starts_with('#') {
            return Ok(None);
        }
        let (user, rest) = line.split_once(':').ok_or("expected USER:HASH, and found no colon")?;
        // As in Apache and nginx, a second colon starts a comment.
        let (hash, comment) = rest.split_once(':').unwrap_or((rest, ""));
        let (user, hash) = (user.trim(), hash.trim());
        name::validate(user)?;
        let obstacle = match Hash::parse(hash.as_bytes()) {
            Ok(_) => None,
            Err(HashError::OtherScheme) => Some(format!("{user:?} has {}", scheme(hash, comment))),
            Err(error @ (HashError::Cost(_) | HashError::SaltPadding)) => {
                Some(format!("{user:?}: {error}"))
            }
            Err(error) => return Err(format!("{user:?}: {error}")),
        };
        Ok(Some(Self { user, hash, obstacle }))
    }
}

fn scheme(hash: &str, comment: &str) -> &'static str {
    if let Some((_, name)) = SCHEMES.iter().find(|(start, _)| hash.starts_with(start)) {
        name
    } else if hash.is_empty() {
        "no hash"
    } else if hash.starts_with("$$2") {
        "a bcrypt hash with each $ doubled, as for Docker Compose"
    } else if comment.len() == MD5_HEX_LEN && comment.bytes().all(|c| c.is_ascii_hexdigit()) {
        "an htdigest hash"
    } else if hash.len() == DES_CRYPT_LEN {
        "a DES crypt hash or a password in plain text"
    } else {
        "an unknown kind of hash or a password in plain text"
    }
}
