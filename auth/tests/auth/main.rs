//! The extension as it is compiled, on a real server, and the reader of htpasswd files.

mod htpasswd;
mod passwords;
mod transfer;
mod vectors;

use std::collections::BTreeMap;
use std::fmt::Debug;

use pollster::block_on;
use splinter_auth::{Auth, CHECK, COST_MIN, Existing};
use splinter_client::{Client, Place, Placement, Result};
use splinter_suite::LiveServer;

/// Only a test that is about to fail waits this many rounds for its calls to be pushed back.
const ROUNDS_MAX: usize = 500;

/// A server with the extension, which sheds every call that it may.
struct Store {
    auth: Auth,
    client: Client,
    server: LiveServer,
}

/// A user, a password, and whether they match.
type Case = (String, Vec<u8>, bool);

impl Store {
    fn new() -> Self {
        Self::with(&[])
    }

    fn with(settings: &[(&str, &str)]) -> Self {
        let server = LiveServer::new(&[&[("workers", "1")], settings].concat());
        let client = block_on(Client::connect(server.address())).unwrap();
        let auth = Auth::new(client.clone()).with_cost(COST_MIN);
        assert!(block_on(auth.ensure_installed()).unwrap());
        Self { auth, client, server }
    }

    fn import(&self, user: &str, hash: &str) -> Result<()> {
        block_on(self.auth.import(&hashes(&[(user, hash)]), Existing::Replace, |_| {})).map(drop)
    }

    /// Checks each case on the server, on the client, and pushed back from one to the other.
    fn assert_everywhere(&self, cases: &[Case]) {
        for (placement, place) in [
            (Placement::Server, Place::Server),
            (Placement::Client, Place::Client),
            (Placement::Auto, Place::PushedBack),
        ] {
            let mut left: Vec<_> = cases.iter().collect();
            for _ in 0..ROUNDS_MAX {
                left.retain(|case| self.check(case, placement) != place);
            }
            assert!(left.is_empty(), "never ended in {place:?}: {left:?}");
        }
        for case in cases {
            self.check(case, Placement::Asfp);
        }
    }

    /// Tells where the check ended. A lone call is never pushed back, so it has company, and a
    /// client with a history would start it itself, so it has a new connection.
    fn check(&self, case @ (user, password, matches): &Case, placement: Placement) -> Place {
        let mut client = Client::builder().connect_polled(self.server.address()).unwrap();
        for (tag, placement) in [(0, placement), (1, Placement::Server)] {
            client.set_placement(placement);
            client.invoke(tag, CHECK, (user, &password[..]));
        }
        let mut place = None;
        while client.in_flight() > 0 {
            client.poll(None);
            while let Some(completion) = client.next_completion() {
                assert_eq!(completion.result(), Ok(*matches), "{case:?}, {:?}", completion.report);
                place = place.or((completion.tag == 0).then_some(completion.report.place));
            }
        }
        place.unwrap()
    }
}

fn case(user: &str, password: impl AsRef<[u8]>, matches: bool) -> Case {
    (user.into(), password.as_ref().into(), matches)
}

fn hashes(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(user, hash)| (user.into(), hash.into())).collect()
}

/// A hash from the `bcrypt` crate, which cuts a password at 72 bytes.
fn reference_hash(password: impl AsRef<[u8]>, cost: u32) -> String {
    bcrypt::hash_with_salt(password, cost, *b"sixteen \xff\0 bytes").unwrap().to_string()
}

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T>, code: u32, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.application_code(), Some(code), "{error}");
    assert!(error.message().contains(words), "{words:?} is not in: {error}");
}
