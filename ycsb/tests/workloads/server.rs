//! The server that a test runs against.

use splinter_client::Client;
use splinter_server::{Config, Server};
use splinter_workloads::{Benchmark, Target};

pub(crate) fn serve() -> (Server, Target) {
    let server = Server::start(Config::new().listen("127.0.0.1:0")).unwrap();
    let target = Target::new(Client::builder(), server.address());
    (server, target)
}

/// A workload that has been set up on a new server.
pub(crate) fn ready<W: Benchmark>(mut workload: W) -> (W, Target, Server) {
    let (server, target) = serve();
    workload.set_up(&target).unwrap();
    (workload, target, server)
}
