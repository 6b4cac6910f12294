//! Why a call ran where it did, as data.

use serde::{Deserialize, Serialize};

/// The last decision about a call's place, and what it was based on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Decision {
    /// c, when the call was pushed back, or else when it ended.
    pub c_ns: Option<u64>,
    /// n, likewise.
    pub n: Option<u64>,
    /// D, if it had been measured.
    pub d_ns: Option<u64>,
    /// I, likewise.
    pub i_ns: Option<u64>,
    /// The overload parameter.
    pub k: Option<f64>,
    /// S.
    pub server_queue_ns: Option<u64>,
    /// C.
    pub client_queue_ns: Option<u64>,
    /// What was decided.
    pub verdict: Placed,
    /// Why, in words that can follow "because".
    pub reason: String,
    /// The call's whole compute on its client, if it ended there.
    pub client_c_ns: Option<u64>,
}

/// Where a decision put a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placed {
    /// The server ran it.
    #[default]
    Kept,
    /// The server began it, and sent it to its client.
    PushedBack,
    /// Its client never sent it.
    StartedOnClient,
}
