//! A client whose target is not its server's. A proxy changes the target in each end's greeting.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use splinter_artifact::Artifact;
use splinter_client::{Client, Place, Placement, Polled};
use splinter_wire::control::Placed;

use crate::harness::{Outcome, Server, assert_has, splinter};
use crate::proxy::{Flow, Proxy};

/// A server with `kv` and `chase`, and the way to it.
struct Apart {
    proxy: Proxy,
    own_target: String,
    other_target: String,
    targets_differ: Arc<AtomicBool>,
    was_code_sent: Arc<AtomicBool>,
    _server: Server,
}

fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window == part)
}

impl Apart {
    fn new() -> Self {
        let server = Server::start();
        ["kv", "chase"].iter().for_each(|name| _ = server.run(&["ext", "install", name]).text());
        let own_target =
            Artifact::parse(splinter_ext::KV.into()).unwrap().manifest().target.clone();
        let other_target = own_target.replace("linux", "other");
        let (targets_differ, was_code_sent) =
            (Arc::new(AtomicBool::new(true)), Arc::new(AtomicBool::new(false)));
        let (differ, was_sent) = (targets_differ.clone(), was_code_sent.clone());
        // With its length before it, it is a field of a greeting and no part of some JSON.
        let field = [&[own_target.len() as u8], own_target.as_bytes()].concat();
        let other = other_target.clone();
        let proxy = Proxy::editing(&server.address, move |_, bytes| {
            was_sent.fetch_or(find(bytes, b"\x7fELF").is_some(), SeqCst);
            if let Some(start) = find(bytes, &field).filter(|_| differ.load(SeqCst)) {
                bytes[start + 1..][..other.len()].copy_from_slice(other.as_bytes());
            }
        });
        Self { proxy, own_target, other_target, targets_differ, was_code_sent, _server: server }
    }

    fn reason(&self) -> String {
        format!(
            "the server's code is for {}, and the client runs on {}",
            self.other_target, self.own_target
        )
    }
}

fn increment(client: &mut Polled) -> (i64, Place) {
    client.invoke(0, "kv.increment", ("t", b"n", 1));
    loop {
        client.poll(None);
        if let Some(completion) = client.next_completion() {
            return (completion.result().unwrap(), completion.report.place);
        }
    }
}

#[test]
fn calls_stay_on_the_server_in_every_placement_and_explain_names_both_targets() {
    let apart = Apart::new();
    let invoke = |placement, option| {
        let words = [
            "invoke",
            "kv.increment",
            "t",
            "n",
            "1",
            "--explain",
            option,
            "--placement",
            placement,
        ];
        Outcome::of(splinter().args(words).arg(format!("--server={}", apart.proxy.address)))
    };
    for (count, placement) in (1..).zip(["client", "auto", "asfp"]) {
        for option in ["--dry-run", "--timeout=30"] {
            let outcome = invoke(placement, option);
            assert_eq!(outcome.text(), format!("{count}\n"));
            assert_has(&outcome.stderr, &["ran on the server", &apart.reason()]);
        }
    }
    let json = invoke("client", "--json").json();
    assert_eq!(json["ran_on"], "server");
    assert_has(&json["explanation"].to_string(), &[&apart.reason()]);
    assert_eq!(invoke("server", "--json").json()["result"], 5);
    assert!(!apart.was_code_sent.load(SeqCst));

    apart.targets_differ.store(false, SeqCst);
    assert_eq!(invoke("client", "--json").json()["ran_on"], "client");
    assert!(apart.was_code_sent.load(SeqCst));
}

#[test]
fn a_burst_of_heavy_calls_stays_on_the_server_though_their_code_is_embedded() {
    let apart = Apart::new();
    let builder = Client::builder().embed(splinter_ext::CHASE);
    let mut client = builder.connect_polled(apart.proxy.address).unwrap();
    for placement in [Placement::Auto, Placement::Asfp, Placement::Client] {
        client.set_placement(placement);
        for tag in 0..64 {
            client.trace_next(Some(tag));
            client.invoke(tag, "chase.run", (1, 0, 200_000, true));
        }
        while client.in_flight() > 0 {
            client.poll(None);
            while let Some(completion) = client.next_completion() {
                assert_eq!((completion.status(), completion.report.place), (Ok(()), Place::Server));
                let decision = client.take_decision(completion.tag).unwrap();
                assert_eq!((decision.verdict, decision.reason), (Placed::Kept, apart.reason()));
            }
        }
    }
    assert!(!apart.was_code_sent.load(SeqCst));
}

#[test]
fn a_client_follows_the_target_of_each_server_that_it_reconnects_to() {
    let apart = Apart::new();
    let builder = Client::builder().placement(Placement::Client);
    let mut client = builder.connect_polled(apart.proxy.address).unwrap();
    assert_eq!(increment(&mut client), (1, Place::Server));
    for (differ, count, place) in [(false, 2, Place::Client), (true, 4, Place::Server)] {
        apart.targets_differ.store(differ, SeqCst);
        apart.proxy.cut_next(Flow::Requests);
        // This call is under way while the connection is replaced.
        assert_eq!(increment(&mut client), (count, Place::Server));
        assert_eq!(increment(&mut client), (count + 1, place));
    }
    assert_eq!(apart.proxy.cuts(), 2);
}
