//! What a command asks for.

use splinter_artifact::Signature;
use splinter_wire::{ErrorKind, Failure, Rights};

use crate::call::{Notation, encode_arguments};
use crate::keys::KeyCommand;
use crate::local::Local;

/// A command, or the error to answer with.
pub(crate) type Parsed<'a> = Result<Command<'a>, String>;

/// What a client asks for.
pub(crate) enum Command<'a> {
    Operation(Operation<'a>),
    Local(Local<'a>),
    Multi,
    Exec,
    Discard,
    Unwatch,
    Flush,
    /// Each of these two has a pattern.
    ListKeys(&'a [u8]),
    ListExtensions(&'a [u8]),
    RemoveExtension(&'a [u8]),
    RemoveAllExtensions,
}

/// A command that a worker can serve as one request.
#[derive(Clone, Copy, Debug)]
pub enum Operation<'a> {
    /// Reads and writes keys, in one transaction.
    Keys(KeyCommand<'a>),
    /// Calls a function.
    Call(Call<'a>),
    /// Gives the adapter the versions of these keys, with [`put_watched`](crate::put_watched).
    Watch(&'a [&'a [u8]]),
    /// Lists keys.
    Scan(Scan<'a>),
    /// Counts the table's records.
    Size,
    /// Describes the server, in these sections or all.
    Info(&'a [&'a [u8]]),
}

/// An `FCALL` of any kind.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// `EXTENSION.FUNCTION`.
    pub function: &'a [u8],
    /// Its arguments.
    pub words: &'a [&'a [u8]],
    /// How those and its result are written.
    pub notation: Notation,
    /// The function must be marked as read-only.
    pub is_read_only: bool,
}

impl Call<'_> {
    /// Appends the encoded arguments, unless the function cannot be called in this way.
    pub fn encode(&self, signature: &Signature, out: &mut Vec<u8>) -> Result<(), Failure> {
        if self.is_read_only && !signature.read_only {
            let message = "Can not execute a script with write flag using *_ro command: the \
                           function is not marked #[read_only]";
            return Err(Failure::new(ErrorKind::Invalid, message));
        }
        encode_arguments(signature, self.words, self.notation, out)
    }
}

/// The options of a `SCAN`.
#[derive(Clone, Copy, Debug)]
pub struct Scan<'a> {
    /// 0 at first, then what the last page gave. None is a random place.
    pub cursor: Option<u64>,
    /// About how many keys to look at.
    pub count: usize,
    /// What they must match.
    pub pattern: Option<&'a [u8]>,
    /// Whether strings are wanted, which all values are.
    pub wants_strings: bool,
}

impl Scan<'_> {
    /// The first request of a `RANDOMKEY`.
    pub(crate) const ANY_KEY: Self =
        Self { cursor: None, count: 1, pattern: None, wants_strings: true };
}

impl<'a> From<Operation<'a>> for Command<'a> {
    #[inline]
    fn from(operation: Operation<'a>) -> Self {
        Self::Operation(operation)
    }
}

impl<'a> From<KeyCommand<'a>> for Command<'a> {
    #[inline]
    fn from(command: KeyCommand<'a>) -> Self {
        Operation::Keys(command).into()
    }
}

impl Operation<'_> {
    /// The rights that it takes.
    #[inline]
    pub fn rights(&self) -> Rights {
        match self {
            Self::Keys(command) => command.rights(),
            Self::Watch(_) | Self::Scan(_) => Rights::READ,
            Self::Call(_) => Rights::INVOKE,
            // Every session sees the counts of its own tenant.
            Self::Size | Self::Info(_) => Rights::NONE,
        }
    }
}
