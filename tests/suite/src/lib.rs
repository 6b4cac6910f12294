//! The harness for tests of a server and its clients together. The tests are in `tests/suite`.
//!
//! | | server | time | for |
//! | --- | --- | --- | --- |
//! | [`LiveServer`] | threads, on a loopback port | real | races in whatever order they fall |
//! | [`Rig`] | stepped on the test's thread | virtual | one exact order, and policies |
//!
//! Both put a [`Tap`] on each client's link, so a test can check what was said as well as what
//! came of it. [`Raw`] is a client that says whatever a test wants.
//!
//! A rig's server can be ended in each way of [`Stop`], and a client's [`Cable`] can be cut. A
//! [`Relay`] does the same to real sockets.
//!
//! The same tests run on each [`Transport`], and `run-scripts/transports.sh` goes through them.
//! `run-scripts/wasm.sh` runs them with the test extensions as WebAssembly.
//! Taps, cables and relays act on a client's datagram channel as they do on its link.

mod admin;
mod cable;
mod live;
#[cfg(feature = "wasm")]
pub mod modules;
mod process;
mod raw;
mod raw_channel;
mod received;
mod relay;
mod rig;
mod tap;
mod transport;
#[cfg(feature = "dpdk")]
mod veth;
mod waiting;
mod way;

use std::fmt::Debug;

pub use admin::{Admin, Credential};
pub use cable::Cable;
pub use live::{Caller, Ended, LiveServer, race};
pub use process::{in_own_process, mapped_libraries, process_status};
pub use raw::{Raw, frame};
pub use received::Received;
pub use relay::Relay;
pub use rig::{ClientId, Rig, Stop, Tag};
use splinter_client::{ErrorKind, Result};
use splinter_server::Config;
pub use splinter_virtual::{Passing, intercept, sift};
pub use tap::{Said, Tap};
pub use transport::{OnTransport, Transport, builder, patient};
pub use waiting::{WAIT_MAX, wait_until};
pub use way::Way;

/// The extension `probe`, which every live server and rig has installed.
pub const PROBE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/probe.splinter"));

/// The extension `rogue`, whose functions misbehave.
pub const ROGUE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/rogue.splinter"));

/// The extension `sorted`, whose functions use ordered tables.
pub const SORTED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sorted.splinter"));

/// The extension `waiter`, whose functions wait, log and decode.
pub const WAITER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/waiter.splinter"));

/// The first version of the extension `edition`.
pub const FIRST_EDITION: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/first.splinter"));

/// Its replacement.
pub const SECOND_EDITION: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/second.splinter"));

/// Whether those extensions are WebAssembly.
pub const IS_WASM: bool = option_env!("SPLINTER_TEST_MODULES").is_some();

/// The table that the test extensions use.
pub const TABLE: &str = "t";

/// The yields of the probe's ordinary pause.
pub const PAUSE: u32 = 200;

/// The settings of [`tcp_config`], for a server that offers the chosen [`Transport`].
pub fn config(settings: &[(&str, &str)]) -> Config {
    transport::enrol_test();
    Transport::chosen().offer(tcp_config(settings))
}

/// Three workers, and a k so large that `auto` sheds every call that it may. `settings` go on top.
pub fn tcp_config(settings: &[(&str, &str)]) -> Config {
    #[cfg(feature = "wasm")]
    modules::compile_once();
    let all = [("workers", "3"), ("overload-k", "1e15")].iter().chain(settings);
    all.fold(Config::new().listen("127.0.0.1:0"), |config, (key, value)| {
        config.set(key, value).expect("the setting is valid")
    })
}

/// Checks that an operation was refused, with no effect, by an error that has `words` in it.
#[track_caller]
pub fn expect_error<T: Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert_eq!((error.kind(), error.may_have_taken_effect()), (kind, false), "{error}");
    assert!(error.message().contains(words), "{words:?} is not in: {error}");
}

/// Checks that an operation failed with the error which says that it may have taken effect.
#[track_caller]
pub fn expect_unknown<T: Debug>(result: Result<T>, words: &str) {
    let error = result.unwrap_err();
    let expected = (ErrorKind::OutcomeUnknown, true);
    assert_eq!((error.kind(), error.may_have_taken_effect()), expected, "{error}");
    assert!(error.message().contains(words), "{words:?} is not in: {error}");
}

/// The number in a value that the probe wrote.
pub fn decimal(value: &[u8]) -> i64 {
    str::from_utf8(value).expect("it is text").parse().expect("it is a number")
}
