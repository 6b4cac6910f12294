//! Why a request failed, in a form that both ends share.

use std::fmt;

use crate::{Malformed, Message, Put, Reader, Take};

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $code:literal, $name:literal;)*) => {
        /// The kind of an error. Its code and its name never change.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorKind {
            $($(#[$doc])* $kind = $code,)*
        }

        impl ErrorKind {
            /// The name used in JSON.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }

            fn from_code(code: u32) -> Self {
                match code {
                    $($code => Self::$kind,)*
                    _ => Self::Other,
                }
            }
        }
    };
}

kinds! {
    /// A fault in the server, or a kind of error from a later release.
    Other = 0, "other";
    /// The function returned an error of its own.
    Function = 1, "function";
    /// The function panicked.
    Panic = 2, "panic";
    /// The request, or the function that it ran, went past a limit.
    Limit = 3, "limit";
    /// The arguments do not fit the function's parameters.
    BadArguments = 4, "bad_arguments";
    /// There is no such function, extension, tenant, token or setting.
    NotFound = 5, "not_found";
    /// The request cannot be read, or a value in it makes no sense.
    Invalid = 6, "invalid";
    /// The server does not know this request, or the two ends have no version in common.
    Unsupported = 7, "unsupported";
    /// The token is missing, wrong or revoked.
    Unauthenticated = 8, "unauthenticated";
    /// The token lacks a right.
    Denied = 9, "denied";
    /// The server has no room for the request now; try again later.
    Overloaded = 10, "overloaded";
    /// The tenant's memory quota, or the server's memory limit, does not allow the write.
    Quota = 11, "quota";
    /// An extension's source does not compile.
    Compile = 12, "compile";
    /// What was to be created exists already.
    Exists = 13, "exists";
    /// The change would break callers or destroy data, and was not forced.
    NeedsForce = 14, "needs_force";
    /// The server's disk is full or has failed, and nothing was written.
    Storage = 15, "storage";
    /// The operation may or may not have taken effect: its time ran out, its session was lost, or
    /// the server's disk failed under it.
    OutcomeUnknown = 16, "outcome_unknown";
    /// The tenant is on another server of the cluster, and the request had no effect. A client
    /// follows it there, so applications rarely see this.
    Moved = 17, "moved";
    /// No server could be reached, and the request was not sent.
    Unreachable = 100, "unreachable";
    /// The connection was lost, and the operation had no effect.
    Disconnected = 101, "disconnected";
    /// The time allowed ran out, and the operation had no effect.
    Timeout = 102, "timeout";
    /// The call succeeded, but its result does not fit the type asked for.
    BadResult = 103, "bad_result";
    /// The caller took the operation back, and it had no effect.
    Cancelled = 104, "cancelled";
}

impl ErrorKind {
    /// The number used on the wire.
    pub const fn code(self) -> u32 {
        self as u32
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// A refusal or a failed call. As a reply it means that the request had no effect, unless its kind
/// is [`ErrorKind::OutcomeUnknown`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// What kind of failure it is.
    pub kind: ErrorKind,
    /// The application's own code, if its function gave one.
    pub code: Option<u32>,
    /// What happened, to what, and what to do about it.
    pub message: Box<str>,
}

impl Failure {
    /// A failure with no application code.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, code: None, message: message.to_string().into() }
    }
}

impl From<Malformed> for Failure {
    fn from(error: Malformed) -> Self {
        Self::new(ErrorKind::Invalid, error)
    }
}

impl Message for Failure {
    const KIND: u8 = 0;
}

impl Put for Failure {
    fn put(&self, out: &mut Vec<u8>) {
        self.kind.code().put(out);
        self.code.put(out);
        (&*self.message).put(out);
    }
}

impl Take<'_> for Failure {
    fn take(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let kind = ErrorKind::from_code(reader.field()?);
        Ok(Self { kind, code: reader.field()?, message: reader.field::<&str>()?.into() })
    }
}
