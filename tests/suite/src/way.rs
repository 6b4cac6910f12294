//! The three ways in which a call can run, and how each is brought about.

use serde::Serialize;
use splinter_client::{Place, Placement, Polled};

use crate::Said;
use crate::tap::COMPANY;

pub(crate) const COMPANY_TAG: u64 = u64::MAX;

/// Where a test wants its calls to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// On the server.
    Server,
    /// On the client from the start.
    Client,
    /// On the server up to the function's pause, and then on the client.
    PushedBack,
}

impl Way {
    /// Every way.
    pub const ALL: [Self; 3] = [Self::Server, Self::Client, Self::PushedBack];

    /// Where such a call ends, unless a conflict sends it to the server.
    pub fn place(self) -> Place {
        match self {
            Self::Server => Place::Server,
            Self::Client => Place::Client,
            Self::PushedBack => Place::PushedBack,
        }
    }

    /// Whether a call of which this was said made its first attempt in this way.
    pub fn began(self, said: &[Said]) -> bool {
        match self {
            Self::Server => matches!(said, [Said::Invoke] | [_, Said::Returned | Said::Failure]),
            Self::Client => matches!(said, [Said::Fetch { .. }, ..]),
            Self::PushedBack => matches!(said, [Said::Invoke, Said::Pushback { reads: 1.. }, ..]),
        }
    }

    /// Submits a call. A lone call is never pushed back, so one that should be shares its frame
    /// with `company` others that must stay on the server.
    pub(crate) fn submit(
        self,
        client: &mut Polled,
        company: usize,
        (tag, function, arguments): (u64, &str, impl Serialize),
    ) {
        client.set_placement(match self {
            Self::Server => Placement::Server,
            Self::Client => Placement::Client,
            Self::PushedBack => Placement::Auto,
        });
        client.invoke(tag, function, arguments);
        if self == Self::PushedBack {
            client.set_placement(Placement::Server);
            (0..company).for_each(|_| client.invoke(COMPANY_TAG, COMPANY, ()));
        }
    }
}

/// Makes three tests of each named function, which takes a [`Way`].
#[macro_export]
macro_rules! in_three_ways {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn on_the_server() {
                super::$test($crate::Way::Server);
            }

            #[test]
            fn on_the_client() {
                super::$test($crate::Way::Client);
            }

            #[test]
            fn pushed_back() {
                super::$test($crate::Way::PushedBack);
            }
        }
    )*};
}
