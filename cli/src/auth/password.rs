//! Reads passwords from standard input, or from a terminal without showing them.

use std::io::{self, IsTerminal, Read};

use splinter_console::Usage;

/// Far more than any password, and an end to a device that has none.
const INPUT_BYTES_MAX: u64 = 64 << 10;

/// A password that a command needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wanted {
    Current,
    /// On a terminal it is asked for twice, since a slip cannot be seen.
    New,
}

/// One password for each of `wanted`: a line each, of which only the ending is dropped.
pub(super) fn read<const N: usize>(wanted: [Wanted; N]) -> Result<[Vec<u8>; N], Usage> {
    let passwords = if io::stdin().is_terminal() {
        wanted.into_iter().map(ask).collect::<Result<_, _>>()?
    } else {
        lines_of_input()?
    };
    passwords.try_into().map_err(|lines: Vec<_>| {
        let expected = match N {
            1 => "the password on one line",
            _ => "the current password on one line and the new one on the next",
        };
        let found = splinter_console::text::counted(lines.len() as u64, "line");
        Usage(format!("standard input must have {expected}, and has {found}"))
    })
}

fn ask(wanted: Wanted) -> Result<Vec<u8>, Usage> {
    let prompt = |text| rpassword::prompt_password(text).map_err(unreadable);
    let password = prompt(if wanted == Wanted::New { "New password: " } else { "Password: " })?;
    if wanted == Wanted::New && prompt("New password again: ")? != password {
        return Err(Usage("the two passwords differ".into()));
    }
    Ok(password.into_bytes())
}

fn lines_of_input() -> Result<Vec<Vec<u8>>, Usage> {
    let mut input = Vec::new();
    io::stdin().take(INPUT_BYTES_MAX + 1).read_to_end(&mut input).map_err(unreadable)?;
    if input.len() as u64 > INPUT_BYTES_MAX {
        let limit = INPUT_BYTES_MAX >> 10;
        return Err(Usage(format!("standard input is over the limit of {limit} KiB")));
    }
    if input.is_empty() {
        return Ok(vec![Vec::new()]);
    }
    let lines = input.split_inclusive(|&byte| byte == b'\n');
    let without_ending = |line: &[u8]| {
        line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line).to_vec()
    };
    Ok(lines.map(without_ending).collect())
}

fn unreadable(error: io::Error) -> Usage {
    Usage(format!("cannot read the password: {error}"))
}
