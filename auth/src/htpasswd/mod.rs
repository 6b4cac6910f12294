//! Apache's password files: `USER:HASH` on each line.

mod entry;
mod error;

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use splinter_text_file::{Line, Lines};

use self::entry::Entry;
pub use self::error::{BadLine, ReadError};

/// Reading stops at this many malformed lines, since this is then some other kind of file.
const BAD_LINES_MAX: usize = 20;

/// By user, the number of the line that first named them, and its hash.
type FirstSeen = BTreeMap<String, (u64, String)>;

/// What to do with a user whose hash is of another scheme than bcrypt, has too high a cost, or has
/// stray padding bits in its salt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unsupported {
    /// Refuse the whole file.
    #[default]
    Refuse,
    /// Leave the user out, and list the line in [`Htpasswd::skipped`].
    Skip,
}

/// The users of an htpasswd file, every one of whom [`Auth::import`](crate::Auth::import) takes.
///
/// ```
/// use splinter_auth::{Htpasswd, Unsupported};
///
/// let text = "# staff\nada:$2y$05$CCCCCCCCCCCCCCCCCCCCC.E5YPO9kmyuRGyh0XouQYb4YMJKvyOeW\n";
/// let file = Htpasswd::read(text.as_bytes(), Unsupported::Refuse)?;
/// assert!(file.hashes().contains_key("ada"));
/// # Ok::<(), splinter_auth::ReadError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Htpasswd {
    hashes: BTreeMap<String, String>,
    skipped: Vec<BadLine>,
}

impl Htpasswd {
    /// Reads a whole file, which may be gzipped, or have a byte-order mark or any line ending.
    pub fn read(source: impl Read, unsupported: Unsupported) -> Result<Self, ReadError> {
        let mut lines = Lines::open(source).map_err(ReadError::text)?;
        let mut file = Self { hashes: BTreeMap::new(), skipped: Vec::new() };
        let (mut first_seen, mut malformed) = (FirstSeen::new(), Vec::new());
        while malformed.len() < BAD_LINES_MAX
            && let Some(line) = lines.next_line().map_err(ReadError::text)?
        {
            if let Err(reason) = file.take(&line, &mut first_seen) {
                malformed.push(BadLine { line: line.number, reason });
            }
        }
        if !malformed.is_empty() {
            Err(ReadError::Malformed(malformed))
        } else if unsupported == Unsupported::Refuse && !file.skipped.is_empty() {
            Err(ReadError::Unsupported(file.skipped))
        } else {
            Ok(file)
        }
    }

    /// Takes in one line, or says how it is malformed.
    fn take(&mut self, line: &Line<'_>, first_seen: &mut FirstSeen) -> Result<(), String> {
        let Some(Entry { user, hash, obstacle }) = Entry::parse(line.content())? else {
            return Ok(());
        };
        match first_seen.get(user) {
            Some((_, first_hash)) if first_hash == hash => return Ok(()),
            // Apache takes the first, but whoever appended the second meant that one.
            Some((first, _)) => {
                return Err(format!("{user:?} has another hash on line {first}; remove one"));
            }
            None => first_seen.insert(user.into(), (line.number, hash.into())),
        };
        if let Some(reason) = obstacle {
            self.skipped.push(BadLine { line: line.number, reason });
        } else {
            self.hashes.insert(user.into(), hash.into());
        }
        Ok(())
    }

    /// The bcrypt hashes, by user.
    pub fn hashes(&self) -> &BTreeMap<String, String> {
        &self.hashes
    }

    /// The lines that [`Unsupported::Skip`] left out.
    pub fn skipped(&self) -> &[BadLine] {
        &self.skipped
    }

    /// Writes what [`Auth::export`](crate::Auth::export) gave as an htpasswd file.
    pub fn write(hashes: &BTreeMap<String, String>, mut out: impl Write) -> io::Result<()> {
        hashes.iter().try_for_each(|(user, hash)| writeln!(out, "{user}:{hash}"))?;
        out.flush()
    }
}
