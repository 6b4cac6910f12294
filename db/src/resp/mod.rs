//! The Redis port. Each connection's link translates its commands into the wire's own requests, so
//! a worker serves it like any other. What no such request can express travels as a private one.

mod commands;
mod exec;
mod keyspace;
mod link;

use splinter_artifact::Signature;
use splinter_net::{Link, Stream};
use splinter_resp::{Notation, ServerInfo, Writer};
use splinter_wire::{Failure, Limits, Route};

pub(crate) use self::commands::Commands;
use self::commands::REPLY_BYTES;
use self::link::RespLink;
use crate::node::Node;
use crate::session::Protocol;

const PROTOCOL: Protocol = Protocol {
    has_handshake: false,
    is_ordered: true,
    has_private_requests: true,
    // A Redis client may write a whole pipeline before it reads any reply.
    congested_bytes: 128 << 20,
    timeout_ns: u64::MAX,
    why_fixed: Some("it came through the Redis port"),
    encode_result: Some(encode_result),
};

/// Takes a new Redis client. Its link keeps its requests short until it has authenticated.
pub(crate) fn admit(node: &Node, link: Box<dyn Link>, id: i64) {
    let (frame_bytes, is_durable) = (node.limits.frame_bytes(), node.files().is_some());
    let link = RespLink::new(link, ServerInfo { id, frame_bytes, is_durable });
    node.admit_stream(Stream::new(Box::new(link), frame_bytes), PROTOCOL);
}

/// A call's result as the reply to its `FCALL`.
fn encode_result(
    result: &[u8],
    signature: &Signature,
    route: Route,
    limits: &Limits,
) -> Result<Vec<u8>, Failure> {
    let (mut out, notation) = (Vec::with_capacity(REPLY_BYTES), Notation::of_step(route.step));
    let reply = &mut Writer::new(&mut out, splinter_resp::Protocol::of_step(route.step));
    splinter_resp::write_result(result, &signature.result, notation, limits, reply).map(|()| out)
}
