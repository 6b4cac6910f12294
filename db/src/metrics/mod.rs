//! Metrics and health checks over HTTP, on a thread of their own.
//!
//! It starts before recovery, so that a server which reads a large log is seen to be alive.

mod access;
mod exposition;
mod http;
mod response;

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

pub(crate) use self::access::Access;
use self::access::Detail;
pub(crate) use self::http::serve;
use self::response::Response;
use crate::node::Node;

/// The node, once it has recovered and serves.
pub(crate) type Subject = Arc<OnceLock<Arc<Node>>>;

const UNAVAILABLE: &str = "503 Service Unavailable";

fn respond(path: &str, detail: Result<Detail, Response>, node: Option<&Node>) -> Response {
    let verdict = |trouble: Option<&str>| match trouble {
        Some(trouble) => Response::line(UNAVAILABLE, trouble),
        None => Response::line("200 OK", "ok"),
    };
    match (path, detail) {
        ("/metrics", Err(refusal)) => refusal,
        ("/metrics", Ok(detail)) => Response {
            status: "200 OK",
            content_type: "text/plain; version=0.0.4; charset=utf-8",
            body: exposition::render(node, why_unready(node).is_none(), detail),
        },
        ("/healthz", _) => verdict(node.and_then(why_unhealthy)),
        ("/readyz", _) => verdict(why_unready(node)),
        _ => Response::line("404 Not Found", "there are /metrics, /healthz and /readyz"),
    }
}

/// What only a restart would mend.
fn why_unhealthy(node: &Node) -> Option<&'static str> {
    let has_failed = node.journal.as_ref().is_some_and(|journal| journal.has_failed());
    has_failed.then_some("the disk has failed")
}

fn why_unready(node: Option<&Node>) -> Option<&'static str> {
    let Some(node) = node else { return Some("recovering") };
    let is_full = node.journal.as_ref().is_some_and(|journal| journal.stats().trouble.is_some());
    why_unhealthy(node)
        .or(node.is_draining.load(SeqCst).then_some("stopping"))
        .or(node.cluster.as_ref().and_then(|cluster| cluster.why_unready()))
        .or(is_full.then_some("the disk is full"))
}
