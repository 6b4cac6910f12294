//! How a command that fails ends: what it prints, and its exit status.

use std::io;
use std::process::ExitCode;

use serde::Serialize;
use splinter_console::{Usage, output};
use splinter_wire::{ErrorKind, Failure};

/// The exit statuses other than success. Scripts depend on their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    No = 1,
    Usage = 2,
    NoServer = 3,
    OutcomeUnknown = 4,
}

/// An error as `--json` shows it.
#[derive(Serialize)]
struct Described {
    kind: &'static str,
    message: String,
    code: Option<u32>,
    may_have_taken_effect: bool,
}

/// Tells the user of `error`, and returns the status that goes with it.
pub(crate) fn report(error: &anyhow::Error, json: bool) -> ExitCode {
    // A reader that has seen enough, as `head` does, is no failure.
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let (status, kind) = classify(error);
    let is_partly_done = error.is::<splinter_transfer::Incomplete>();
    let status = if is_partly_done { Status::OutcomeUnknown } else { status };
    let from_client = error.downcast_ref::<splinter_client::Error>();
    let described = Described {
        kind,
        message: format!("{error:#}"),
        code: from_client.and_then(splinter_client::Error::application_code),
        may_have_taken_effect: status == Status::OutcomeUnknown,
    };
    let code = described.code.map(|code| format!(" (code {code})")).unwrap_or_default();
    output::note(format_args!("error: {}{code}", described.message));
    if json {
        // If standard output is gone too, the status and the line above still tell.
        let _ = output::json(&serde_json::json!({ "error": described }));
    }
    ExitCode::from(status as u8)
}

fn classify(error: &anyhow::Error) -> (Status, &'static str) {
    let by_kind = |kind: ErrorKind| (status_of(kind), kind.name());
    if let Some(error) = error.downcast_ref::<splinter_client::Error>() {
        if error.may_have_taken_effect() {
            return (Status::OutcomeUnknown, error.kind().name());
        }
        by_kind(error.kind())
    } else if let Some(failure) = error.downcast_ref::<Failure>() {
        by_kind(failure.kind)
    } else if error.is::<Usage>() {
        (Status::Usage, "usage")
    } else if error.is::<splinter_tao::ReadError>()
        || error.is::<splinter_ml::ReadError>()
        || error.is::<splinter_auth::ReadError>()
        || error.is::<splinter_log::Error>()
        || error.is::<splinter_build::Error>()
        || error.is::<splinter_artifact::Error>()
    {
        (Status::Usage, "bad_input")
    } else {
        #[cfg(target_os = "linux")]
        if error.downcast_ref().is_some_and(is_bad_option) {
            return (Status::Usage, "usage");
        } else if error.is::<splinter_plots::Error>() {
            return (Status::Usage, "bad_input");
        }
        by_kind(ErrorKind::Other)
    }
}

#[cfg(target_os = "linux")]
fn is_bad_option(error: &splinter_server::StartError) -> bool {
    use splinter_server::StartError;

    match error {
        StartError::Listen { cause, .. } => match cause.kind() {
            // The refusal is the server's own: it has no admin token.
            io::ErrorKind::PermissionDenied => cause.raw_os_error().is_none(),
            kind => kind == io::ErrorKind::InvalidInput,
        },
        _ => matches!(error, StartError::Setting(_)),
    }
}

/// The status for an operation that is known to have had no effect.
fn status_of(kind: ErrorKind) -> Status {
    match kind {
        ErrorKind::Unreachable | ErrorKind::Disconnected | ErrorKind::Timeout => Status::NoServer,
        ErrorKind::BadArguments | ErrorKind::Invalid | ErrorKind::Compile => Status::Usage,
        _ => Status::No,
    }
}
