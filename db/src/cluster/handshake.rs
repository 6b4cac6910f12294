//! How two servers show each other that they have their cluster's secret, without sending it.
//!
//! Each sends a random challenge, and answers both with a keyed hash. The name of the server that
//! was dialled is part of that, so no third can stand in for it.

use rand::RngExt;
use splinter_wire::reply::Proof;
use splinter_wire::{ErrorKind, Failure, Rights};

use crate::node::Node;
use crate::registry::Identity;

/// The dialled server's proof, and the password with which the dialling one opens its session.
pub(super) fn answers(
    secret: &[u8; 32],
    dialled: &str,
    challenges: [[u8; 32]; 2],
) -> [blake3::Hash; 2] {
    [b"dialled", b"dialler"].map(|role| {
        blake3::keyed_hash(secret, &[role, challenges.as_flattened(), dialled.as_bytes()].concat())
    })
}

/// Answers another server's challenge, and gives the password that it must then present.
pub(crate) fn challenge(node: &Node, theirs: [u8; 32]) -> Result<(Proof, blake3::Hash), Failure> {
    let membership = node.cluster.as_ref().and_then(|cluster| cluster.membership());
    let membership =
        membership.ok_or_else(|| Failure::new(ErrorKind::Unsupported, "it is in no cluster"))?;
    let nonce = node.random.lock().random();
    let [proof, password] = answers(&membership.secret, &membership.name, [theirs, nonce]);
    Ok((Proof { nonce, proof: proof.into() }, password))
}

pub(crate) fn admit_peer(
    node: &Node,
    password: &blake3::Hash,
    token: &str,
) -> Result<Identity, Failure> {
    if blake3::Hash::from_hex(token).is_ok_and(|given| given == *password) {
        return Ok(node.registry.read().in_lobby(Rights::PEER));
    }
    Err(Failure::new(ErrorKind::Unauthenticated, "that is no proof of the cluster's secret"))
}
