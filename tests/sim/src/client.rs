//! How a simulated client connects, and what it is seen to do with its datagram channel.

use std::time::Duration;

use splinter_client::Polled;
use splinter_net::Link;
use splinter_net::memory::MemoryCarrier;
use splinter_txn::Clock;
use splinter_virtual::Streams;

use crate::plan::ClientPlan;
use crate::tap::{PathTap, Sent, Tap};
use crate::{Count, EXTENSION, Tally};
use splinter_wire::channel::Side;

/// Begins to connect to a server that is listening.
pub(crate) fn connect(
    plan: &ClientPlan,
    (network, clock, tally): (Streams, Clock, Tally),
    path: Option<&PathTap>,
    seed: u64,
) -> Polled {
    let (sent, path_tap) = (Sent::default(), path.cloned());
    let dial = move || {
        let tap = Tap::new(network.dial()?, path_tap.clone(), sent.clone(), tally.clone());
        Ok(Box::new(tap) as Box<dyn Link>)
    };
    let timeout = Duration::from_nanos(plan.timeout_ns);
    let mut builder = splinter_client::Builder::default().compute_threads(1).timeout(timeout);
    if plan.embeds_code {
        builder = builder.embed(EXTENSION);
    }
    if let Some(path) = path {
        builder = builder.datagrams(path.datagrams(Side::Client));
    }
    let polled = builder.polled_dialing(dial, Box::new(MemoryCarrier::default()), clock, seed);
    polled.expect("the server is listening")
}

/// What a client has been seen to do with the datagram channel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ChannelState {
    NeverOpen,
    Open,
    Lost,
    FallenBack,
}

impl ChannelState {
    /// Counts what a step has done to the channel, and tells whether it has just fallen back to TCP.
    pub(crate) fn update(
        &mut self,
        client: &Polled,
        is_answered_without_path: bool,
        tally: &Tally,
    ) -> bool {
        let before = *self;
        *self = match before {
            _ if client.transport() != "tcp" => Self::Open,
            Self::Open => Self::Lost,
            Self::Lost if is_answered_without_path => Self::FallenBack,
            _ => before,
        };
        let has_become = |state| *self == state && before != state;
        tally.note_if(Count::ChannelsOpened, has_become(Self::Open));
        tally.note_if(Count::Fallbacks, has_become(Self::FallenBack));
        tally.note_if(Count::Comebacks, has_become(Self::Open) && before == Self::FallenBack);
        has_become(Self::FallenBack)
    }
}
