//! The names that a user can have: those that an htpasswd file gives back unchanged.

use super::types::USER_BYTES_MAX;

/// Says what is wrong with a name, without repeating it.
pub(crate) fn validate(name: &str) -> Result<(), &'static str> {
    if name.is_empty() {
        Err("a user's name cannot be empty")
    } else if name.len() > USER_BYTES_MAX {
        Err("a user's name cannot be longer than 255 bytes")
    } else if name.contains(|c: char| c == ':' || c == '\u{feff}' || c.is_control()) {
        Err("a user's name cannot have a colon, a control character or a byte order mark")
    } else if name.contains(char::REPLACEMENT_CHARACTER) {
        Err("a user's name must be in UTF-8")
    } else if name.starts_with('#') || name.trim() != name {
        Err("a user's name cannot start with `#`, or start or end with a space")
    } else {
        Ok(())
    }
}
